"""Shrinkage of proportions and rates, with exact binomial and Poisson likelihoods."""

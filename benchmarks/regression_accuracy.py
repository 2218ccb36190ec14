"""The normal model of mw.regress on small training sets, against least squares and BayesianRidge,
and the uniform prior against NIST's certified coefficients.
"""

import sys

import numpy as np
from common import print_header, print_row, read_public_table
from scipy import linalg, stats
from sklearn.linear_model import BayesianRidge

import meanwise as mw

# Table, response, excluded columns, and training sizes.
TABLES = [
    ("prostate", "lpsa", ["train"], (20, 25, 40)),
    ("diabetes", "y", [], (25, 40, 60)),
    ("bodyfat", "brozek", [], (25, 40, 60)),
    ("tecator", "fat", ["water", "protein"], (40, 80, 120, 150)),
    ("tecator", "protein", ["water", "fat"], (150,)),
]


def iter_real_problems(name, response, excluded, size, split_count, rng):
    table = read_public_table(f"reg_{name}").drop(columns=excluded)
    X, y = table.drop(columns=response).to_numpy(float), table[response].to_numpy(float)
    for _ in range(split_count):
        train, test = np.split(rng.permutation(len(y)), [size])
        yield X[train], y[train], X[test], y[test]


def iter_synthetic_problems(kind, size, column_count, split_count, rng):
    """The signal has twice the variance of the noise, or a fifth of it if "weak"."""
    lags = np.abs(np.subtract.outer(np.arange(column_count), np.arange(column_count)))
    root = np.linalg.cholesky((0.95 if kind == "collinear" else 0.0) ** lags)
    for _ in range(split_count):
        slopes = rng.normal(size=column_count) * (
            np.arange(column_count) < (2 if kind == "sparse" else column_count)
        )
        slopes *= np.sqrt(0.2 if kind == "weak" else 2) / np.linalg.norm(slopes @ root)
        X = rng.normal(size=(size + 100, column_count)) @ root.T
        y = X @ slopes + rng.normal(size=len(X))
        yield X[:size], y[:size], X[size:], y[size:]


def score_regress(X, y, X_new, y_new, **options):
    predictive = mw.regress(X, y, noise="normal", **options).predictive(X_new)
    return predictive.marginal_logpdf(y_new).mean(), np.mean(
        np.abs(predictive.cdf(y_new) - 0.5) < 0.45
    )


def score_least_squares(X, y, X_new, y_new):
    return (
        score_regress(X, y, X_new, y_new, prior=mw.Uniform())
        if len(X) > X.shape[1] + 1
        else (np.nan,) * 2
    )


def score_bayesian_ridge(X, y, X_new, y_new):
    center, scale = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    model = BayesianRidge().fit((X - center) / scale, y)
    distribution = stats.norm(*model.predict((X_new - center) / scale, return_std=True))
    return distribution.logpdf(y_new).mean(), np.mean(np.abs(distribution.cdf(y_new) - 0.5) < 0.45)


def iter_cases(split_count, rng):
    for name, response, excluded, sizes in TABLES:
        for size in sizes:
            yield (
                f"{name} ({response}), {size}",
                list(iter_real_problems(name, response, excluded, size, split_count, rng)),
            )
    for size, column_count in ((30, 10), (20, 50)):
        for kind in ("dense", "sparse", "collinear", "weak"):
            yield (
                f"{kind}, {size} x {column_count}",
                list(iter_synthetic_problems(kind, size, column_count, split_count, rng)),
            )


def print_held_out_scores(split_count):
    print_header(
        "Data, training rows", "log score over least squares", "over BayesianRidge",
        "coverage of 90%", "least squares'", "BayesianRidge's",
    )  # fmt: skip
    for name, problems in iter_cases(split_count, np.random.default_rng(0)):
        own, uniform, ridge = (
            np.mean([method(*problem) for problem in problems], axis=0)
            for method in (score_regress, score_least_squares, score_bayesian_ridge)
        )
        figures = own[0] - uniform[0], own[0] - ridge[0], own[1], uniform[1], ridge[1]
        print_row(name, *("-" if np.isnan(value) else f"{value:.3f}" for value in figures))


def print_nist_digits():
    print_header("NIST problem", "correct digits in the worst coefficient", "with Householder QR")
    answers = read_public_table("answers_nist_certified").query("term.str.startswith('B')")
    for name, terms in answers.groupby("dataset"):
        table, certified = (
            read_public_table(f"reg_nist_{name}").to_numpy(float),
            terms.value.to_numpy(),
        )
        y, X, intercept_count = table[:, 0], table[:, 1:], int("B0" in set(terms.term))
        if X.shape[1] == 1:
            X = X ** np.arange(1, len(certified) + 1 - intercept_count)
        fit = mw.regress(X, y, prior=mw.Uniform(), intercept=bool(intercept_count))
        basis, r_factor = np.linalg.qr(np.c_[np.ones((len(X), intercept_count)), X])
        solutions = (
            np.r_[[fit.intercept] * intercept_count, fit.coef],
            linalg.solve_triangular(r_factor, y @ basis),
        )
        errors = np.abs(solutions / certified - 1).max(axis=1).clip(1e-15)
        print_row(name, *(f"{digits:.1f}" for digits in -np.log10(errors)))


if __name__ == "__main__":
    print_nist_digits()
    print_held_out_scores(int(sys.argv[1]) if sys.argv[1:] else 400)

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import meanwise as mw
from meanwise._shrinkage.nested.posterior import Tree, fit_nested_posterior

BY = ["district", "school"]


def simulate_schools(rng, district_count):
    districts = np.arange(district_count).repeat(6)
    truth = 50 + rng.normal(0, 4, district_count)[districts] + rng.normal(0, 1.5, len(districts))
    schools = np.arange(len(truth)).repeat(rng.integers(3, 20, len(truth)))
    scores = rng.normal(truth[schools], 10)
    return truth, pd.DataFrame({"district": districts[schools], "school": schools, "score": scores})


def test_posterior_matches_dense_gaussian_algebra(rng):
    parents, noise = np.repeat([0, 1, 2, 3], [1, 2, 3, 4]), rng.uniform(0.5, 2, 10)
    means = rng.normal(parents, 1)

    posterior = fit_nested_posterior(Tree(means, noise, parents))

    log_weights, log_densities, covariances, point = [], [], [], rng.normal(parents, 1)
    for index, (child, parent) in enumerate(np.hstack(posterior.nodes[:2])):
        prior = child * np.eye(10) + parent * (parents == parents[:, None]) + 1e7
        total = prior + np.diag(noise)
        mean = means - noise * np.linalg.solve(total, means)
        covariance = np.diag(noise) - np.outer(noise, noise) * np.linalg.inv(total)
        assert_allclose(posterior.centers[index], mean, atol=1e-4)
        assert_allclose(posterior.squared_scales[index], covariance.diagonal(), rtol=1e-3)
        deviance = means @ np.linalg.solve(total, means) + np.linalg.slogdet(total)[1]
        log_weights.append(0.5 * (np.log(child * parent) - deviance))
        symmetric = (covariance + covariance.T) / 2
        log_densities.append(stats.multivariate_normal(mean, symmetric).logpdf(point))
        covariances.append(covariance + np.outer(mean, mean))
    assert_allclose(posterior.weights, special.softmax(log_weights), rtol=1e-3)
    expected = special.logsumexp(log_densities, b=posterior.weights)
    assert posterior.compute_joint_log_density(point[None]) == pytest.approx(expected, abs=1e-3)
    draws = posterior.draw_samples(20_000, rng)
    mean = posterior.compute_moments()[0]
    expected = np.tensordot(posterior.weights, covariances, 1) - np.outer(mean, mean)
    assert_allclose(np.cov(draws.T), expected, atol=0.05)


def test_nested_shrinkage_gains_covers_and_balances(rng):
    truth, frame = simulate_schools(rng, 60)
    means = mw.group_means(frame, by=BY)

    shrunk = means.shrink(nested=True)

    flat_error = np.linalg.norm(means.shrink().estimate - truth)
    assert np.linalg.norm(shrunk.estimate - truth) < 0.8 * flat_error
    low, high = shrunk.interval()
    assert 0.9 < np.mean((low < truth) & (truth < high)) < 0.99
    assert shrunk.exposure @ shrunk.estimate == pytest.approx(frame.score.sum(), rel=1e-10)
    assert shrunk.estimate.index.names == BY
    assert shrunk.predict_new_unit().sd == pytest.approx(np.hypot(4, 1.5), rel=0.25)
    assert "parents" in repr(shrunk)


@pytest.mark.parametrize("district_count", [1, 2, 8])
def test_non_negative_rows_give_non_negative_limits(rng, district_count):
    frame = simulate_schools(rng, district_count)[1]
    frame["score"] = rng.lognormal(0, 2, len(frame)) * (rng.random(len(frame)) < 0.2)
    low, high = mw.group_means(frame, by=BY).shrink(nested=True).interval()
    assert ((low >= 0) & (high > low)).all()


@pytest.mark.parametrize("container", ["pandas", "dask", "csv"])
def test_child_under_two_parents_names_row(rng, container, tmp_path):
    frame = simulate_schools(rng, 4)[1]
    frame.loc[[200, 210], "school"] = 0
    frame.to_csv(tmp_path / "schools.csv", index=False)
    x = {"pandas": frame, "dask": dd.from_pandas(frame, 3), "csv": tmp_path / "schools.csv"}
    message = f"school 0 is in district 0, but at index 200 it is in {frame.district[200]}"
    with pytest.raises(ValueError, match=message):
        mw.group_means(x[container], by=BY).shrink(nested=True)

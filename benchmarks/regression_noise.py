"""`mw.regress` and its peers on skewed tables, outlying responses and confounded effects."""

import sys
import warnings

import numpy as np
import regression_tables as tables
import statsmodels.api as sm
from common import print_header, print_row, read_public_table
from scipy import stats
from sklearn.linear_model import BayesianRidge, HuberRegressor

import meanwise as mw

MAX_TEST_ROWS = 4000
ERRORS = {
    "+10 sd": lambda y, sd, rng: y + 10 * sd,
    "+ N(0, 20 sd)": lambda y, sd, rng: y + 20 * sd * rng.normal(size=len(y)),
    "times 10": lambda y, sd, rng: 10 * y,
    "times 100": lambda y, sd, rng: 100 * y,
}


def standardize_columns(X, X_new):
    center, scale = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    return (X - center) / scale, (X_new - center) / scale


def predict_with_peers(X, y, X_new):
    """Return the predictions of HuberRegressor and of statsmodels' RLM."""
    X, X_new = standardize_columns(X, X_new)
    huber = HuberRegressor().fit(X, y / y.std()).predict(X_new) * y.std()
    rlm = sm.RLM(y, np.c_[np.ones(len(X)), X]).fit()
    return huber, rlm.predict(np.c_[np.ones(len(X_new)), X_new])


def evaluate_split(frame, matrix, y, train, test):
    fit, observed = mw.regress(frame.iloc[train], y[train]), y[test]
    predictive = fit.predictive(frame.iloc[test])
    X, X_new = standardize_columns(matrix[train], matrix[test])
    ridge = stats.norm(*BayesianRidge().fit(X, y[train]).predict(X_new, return_std=True))
    predictions = [
        np.asarray(fit.predict(frame.iloc[test])),
        *predict_with_peers(matrix[train], y[train], matrix[test]),
        mw.regress(matrix[train], y[train], noise="normal").predict(matrix[test]),
    ]
    errors = np.array(predictions) - observed
    intervals = [predictive.interval(0.5), predictive.interval(0.9), ridge.interval(0.5)]
    return [
        np.mean(predictive.marginal_logpdf(observed) - ridge.logpdf(observed)),
        *(np.mean((low <= observed) & (observed <= high)) for low, high in intervals),
        *errors[:3].mean(axis=1) / y.std(),
        *np.square(errors).mean(axis=1),
    ]


def print_tables(loaders, rng, split_count=20, has_small_size=True):
    print_header(
        "Table, training rows", "log score gain", "50%", "90%", "BayesianRidge's 50%",
        "bias", "Huber's", "RLM's", "MSE", "Huber's", "RLM's",
    )  # fmt: skip
    for name, load_table in loaders.items():
        frame, y = load_table()
        matrix = tables.encode_indicators(frame)
        limits = [150] * has_small_size + [1000] * (len(y) > 400)
        for size in (min(limit, len(y) * 7 // 10) for limit in limits):
            splits = (np.split(rng.permutation(len(y)), [size]) for _ in range(split_count))
            results = np.array(
                [evaluate_split(frame, matrix, y, a, b[:MAX_TEST_ROWS]) for a, b in splits]
            )
            means = results.mean(axis=0)
            figures = [np.median(results[:, 0]), *means[1:7], *means[7:10] / means[10]]
            print_row(f"{name}, {size:,}", *(f"{figure:.2f}" for figure in figures))


def build_sampler(name, response, excluded, size):
    table = read_public_table(name).drop(columns=excluded)
    X, y = table.drop(columns=response).to_numpy(float), table[response].to_numpy(float)
    return lambda rng: (X[order := rng.permutation(len(y))], y[order], size)


def draw_linear(draw_noise, size, rng):
    X = rng.normal(size=(size + 1000, 8))
    return X, 3 + X @ rng.normal(0, 0.5, 8) + draw_noise(rng, len(X)), size


def print_outlier_errors(rng, replicate_count=20):
    samplers = {
        "normal noise, 200": lambda rng: draw_linear(lambda r, n: r.normal(size=n), 200, rng),
        "t(5) noise, 200": lambda rng: draw_linear(lambda r, n: r.standard_t(5, n), 200, rng),
        "lognormal noise, 200": lambda rng: draw_linear(lambda r, n: r.lognormal(size=n), 200, rng),
        "prostate, 67": build_sampler("reg_prostate", "lpsa", ["train"], 67),
        "diabetes, 300": build_sampler("reg_diabetes", "y", [], 300),
        "bodyfat, 150": build_sampler("reg_bodyfat", "brozek", [], 150),
    }
    print_header("MSE over the clean fit's: ours / Huber / RLM", *ERRORS)
    for name, draw_rows in samplers.items():
        cells = []
        for corrupt in ERRORS.values():
            totals = np.zeros(4)
            for _ in range(replicate_count):
                X, y, size = draw_rows(rng)
                corrupted, count = y[:size].copy(), round(0.05 * size)
                corrupted[:count] = corrupt(corrupted[:count], corrupted.std(), rng)
                clean, own = (
                    mw.regress(X[:size], z).predict(X[size:]) for z in (y[:size], corrupted)
                )
                peers = predict_with_peers(X[:size], corrupted, X[size:])
                totals += np.square(np.array([clean, own, *peers]) - y[size:]).mean(axis=1)
            cells.append(" / ".join(f"{ratio:.2f}" for ratio in totals[1:] / totals[0]))
        print_row(name, *cells)


def print_gaussian_loss(rng, replicate_count=300):
    print_header("Normal noise", "fits that are not normal", "log score lost")
    for size in (20, 50, 200):
        losses = []
        for _ in range(replicate_count):
            X, y, _ = draw_linear(lambda r, n: r.normal(size=n), size, rng)
            if (fit := mw.regress(X[:size], y[:size])).noise != "normal":
                fits = mw.regress(X[:size], y[:size], noise="normal"), fit
                scores = [
                    each.predictive(X[size:]).marginal_logpdf(y[size:]).mean() for each in fits
                ]
                losses.append(scores[0] - scores[1])
        print_row(
            f"{size} x 8", len(losses) / replicate_count, f"{sum(losses) / replicate_count:.4f}"
        )


def print_false_positives(rng, replicate_count=300):
    noises = {
        "normal": lambda treated: rng.normal(size=len(treated)),
        "4 times as large if treated": lambda treated: (
            (1 + 3 * treated) * rng.normal(size=len(treated))
        ),
        "lognormal, 2 times if treated": lambda treated: (
            (1 + treated) * (rng.lognormal(size=len(treated)) - np.exp(0.5))
        ),
    }
    print_header("Noise, rows x columns", "default", 'noise="normal"', "least squares", "RLM")
    for name, draw_noise in noises.items():
        for shape in ((60, 20), (300, 20)):
            rejections = np.zeros(4)
            for _ in range(replicate_count):
                X = rng.normal(size=shape)
                treated = X[:, 0] + 0.5 * rng.normal(size=len(X)) > 0.7
                X, y = np.c_[treated, X], 1.5 * X[:, 0] + draw_noise(treated)
                fits = (mw.regress(X, y, unshrunk=0, noise=noise) for noise in ("auto", "normal"))
                peers = (model(y, sm.add_constant(X)).fit() for model in (sm.OLS, sm.RLM))
                bounds = [*(np.array(fit.interval())[:, 0] for fit in fits)]
                bounds += [peer.conf_int()[1] for peer in peers]
                rejections += np.prod(bounds, axis=1) > 0
            rates = (f"{count / replicate_count:.3f}" for count in rejections)
            print_row(f"{name}, {shape[0]} x {shape[1]}", *rates)


PARTS = {
    "development": lambda rng: print_tables(tables.DEVELOPMENT, rng),
    "held-out": lambda rng: print_tables(tables.HELD_OUT, rng),
    "point-masses": lambda rng: print_tables(tables.POINT_MASSES, rng, 10, has_small_size=False),
    "outliers": print_outlier_errors,
    "normal": print_gaussian_loss,
    "effects": print_false_positives,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part](np.random.default_rng(0))

"""`contamination=` beside byzfl's and Flower's aggregators: accuracy, speed and a training run.

Usage: contamination.py [accuracy] [speed] [training]. The first two need byzfl and flwr.
"""

import signal
import sys
import time

import numpy as np
from common import measure_best_times, print_header, print_row
from sklearn.datasets import load_digits

import meanwise as mw


def limit_time(function):
    """Return NaN once `function` exceeds its CPU time. byzfl's CAF stalls on very distant rows."""

    def raise_timeout(*_):
        raise TimeoutError

    def call_function(x):
        signal.signal(signal.SIGPROF, raise_timeout)
        signal.setitimer(signal.ITIMER_PROF, 0.2 + 2e-6 * x.size)
        try:
            return function(x)
        except TimeoutError:
            return np.full(x.shape[1], np.nan)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    return call_function


def build_aggregators(corrupt_count, fraction):
    import byzfl

    return {
        "meanwise": lambda x: mw.mean(x, contamination=fraction).estimate,
        "byzfl CAF": limit_time(byzfl.CAF(corrupt_count)),
        "byzfl geometric median": byzfl.GeometricMedian(T=30),
        "byzfl median": byzfl.Median(),
        "byzfl trimmed mean": byzfl.TrMean(corrupt_count),
        "byzfl Krum": byzfl.Krum(corrupt_count),
        "byzfl Multi-Krum": byzfl.MultiKrum(corrupt_count),
    }


def build_flower_aggregators(corrupt_count):
    """Flower's Krum loops over pairs of rows in Python, so these run only on few rows."""
    from flwr.server.strategy import aggregate as flower

    def to_results(x):
        return [([row], 1) for row in x]

    def compute_multi_krum(x):
        return flower.aggregate_krum(to_results(x), corrupt_count, len(x) - corrupt_count)[0]

    return {
        "Flower median": lambda x: flower.aggregate_median(to_results(x))[0],
        "Flower Multi-Krum": compute_multi_krum,
    }


def iter_attacks(inliers, count, rng):
    """Yield blocks of `count` corrupt rows, built with full knowledge of `inliers`."""
    center, sd = inliers.mean(axis=0), inliers.std(axis=0)
    radius, noise = np.linalg.norm(sd), inliers[:count] - center
    direction = rng.standard_normal(len(center))
    direction /= np.linalg.norm(direction)
    yield 1e6 * radius * rng.standard_normal(noise.shape)
    yield center + 5 * noise * rng.choice([-1, 1], (count, 1))
    yield -5 * inliers[:count]
    for distance in (0.25, 0.35, 0.5, 1, 2, 1e3):
        yield np.tile(center + distance * radius * direction, (count, 1))
    for distance in (0.3, 0.6):
        yield center + noise + distance * radius * direction
    for z in (0.5, 1, 2):
        yield np.tile(center + z * sd, (count, 1))


def format_ratios(ratios):
    timeouts = f", {np.isnan(ratios).sum()} timeouts" if np.isnan(ratios).any() else ""
    return f"{np.nanmax(ratios[1:]):.3g} ({ratios[0]:.3g}){timeouts}"


def measure_accuracy(fraction=0.1, replicate_count=4):
    np.random.seed(0)  # noqa: NPY002  byzfl's CAF draws from the global generator.
    rng, digits = np.random.default_rng(1), load_digits().data

    def draw_student():
        return rng.standard_normal((500, 100)) / np.sqrt(rng.chisquare(3, (500, 1)) / 3)

    families = {
        "Gaussian, 500 x 100": (lambda: rng.standard_normal((500, 100)), 0.0),
        "Gaussian, 64 x 2,000": (lambda: rng.standard_normal((64, 2000)), 0.0),
        "Gaussian, 1,000 x 10": (lambda: rng.standard_normal((1000, 10)), 0.0),
        "t(3), 500 x 100": (draw_student, 0.0),
        "Digits, 500 x 64": (lambda: rng.choice(digits, 500), digits.mean(axis=0)),
        "Lognormal, 1,000 x 5": (lambda: rng.lognormal(size=(1000, 5)), np.exp(0.5)),
    }
    print_header("Worst attack (no attack)", *build_aggregators(1, fraction))
    for family, (draw_sample, true_mean) in families.items():
        errors, oracle_error = 0.0, 0.0
        for _ in range(replicate_count):
            clean = draw_sample()
            count = int(fraction * len(clean))
            inliers = clean[count:]
            attacked = [np.vstack([inliers, rows]) for rows in iter_attacks(inliers, count, rng)]
            aggregators = build_aggregators(count, fraction).values()
            estimates = [[function(x) for x in (clean, *attacked)] for function in aggregators]
            errors += np.square(np.array(estimates) - true_mean).sum(axis=-1)
            oracle_error += np.square(inliers.mean(axis=0) - true_mean).sum()
        ratios = np.sqrt(errors / oracle_error)
        print_row(family, *map(format_ratios, ratios))


def measure_speed(fraction=0.1):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((64, 1_000_000), np.float32)
    x[:6] = x[6:].mean(axis=0) + 0.7 + 0.5 * x[:6]
    oracle_error = np.linalg.norm(x[6:].mean(axis=0))
    trees = [np.array_split(row, 20) for row in x]
    functions = {
        "tree_mean": lambda _: np.concatenate(mw.tree_mean(trees, contamination=fraction).estimate),
        **build_aggregators(6, fraction),
        **build_flower_aggregators(6),
    }
    (own_seconds,) = measure_best_times(lambda: functions["meanwise"](x))
    print_header("64 x 1e6 float32", "Error over the good rows' mean", "Seconds", "Over meanwise")
    for name, function in functions.items():
        start = time.perf_counter()
        error = float(np.linalg.norm(function(x)) / oracle_error)
        seconds = own_seconds if name == "meanwise" else time.perf_counter() - start
        print_row(name, error, seconds, seconds / own_seconds)


def compute_scores(model, images):
    hidden = np.maximum(images @ model["hidden"][0] + model["hidden"][1], 0)
    return hidden, hidden @ model["output"][0] + model["output"][1]


def compute_update(model, images, labels, learning_rate=0.5):
    """Return one gradient step of a two-layer network on the cross-entropy."""
    hidden, scores = compute_scores(model, images)
    errors = np.exp(scores - scores.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(len(labels)), labels] -= 1
    errors *= -learning_rate / len(labels)
    hidden_errors = errors @ model["output"][0].T * (hidden > 0)
    return {
        "hidden": [images.T @ hidden_errors, hidden_errors.sum(axis=0)],
        "output": [hidden.T @ errors, errors.sum(axis=0)],
    }


def map_leaves(function, trees):
    """Apply `function` to the stack of each leaf of `trees`."""
    return {
        layer: [function(np.array([tree[layer][k] for tree in trees])) for k in range(2)]
        for layer in trees[0]
    }


def train_model(aggregate, attack, seed, *, concentration, round_count=150):
    """Return the test accuracy after training with 16 honest clients and 4 that run `attack`."""
    rng, (images, labels) = np.random.default_rng(seed), load_digits(return_X_y=True)
    images, (test, train) = images / 16, np.split(rng.permutation(len(labels)), [600])
    shares = rng.dirichlet(np.full(16, concentration), 10)
    owners = np.array([rng.choice(16, p=shares[label]) for label in labels[train]])
    clients = [train[owners == client] for client in range(16)]
    model = {
        "hidden": [rng.normal(0, 0.15, (64, 32)), np.zeros(32)],
        "output": [rng.normal(0, 0.15, (32, 10)), np.zeros(10)],
    }
    for _ in range(round_count):
        updates = [compute_update(model, images[rows], labels[rows]) for rows in clients]
        sizes = [*map(len, clients)]
        if attack == "flipped labels":
            updates += [
                compute_update(model, images[rows], 9 - labels[rows]) for rows in clients[:4]
            ]
        elif attack == "shift of 1 sd, no copies":
            shift = map_leaves(ATTACKS["shift of 1 sd"], updates)
            updates += [
                map_leaves(add_honest_noise, [shift, *updates[k : k + 2]]) for k in range(4)
            ]
        elif attack:
            updates += [map_leaves(ATTACKS[attack], updates)] * 4
        sizes += [max(sizes)] * (len(updates) - len(sizes))
        model = map_leaves(lambda stack: stack.sum(axis=0), [model, aggregate(updates, sizes)])
    return 100 * np.mean(compute_scores(model, images[test])[1].argmax(axis=1) == labels[test])


def add_honest_noise(stack):
    return stack[0] + (stack[1] - stack[2]) / np.sqrt(2)


ATTACKS = {
    "garbage": lambda stack: np.random.default_rng(0).normal(0, 1e5, stack.shape[1:]),
    "reversed update": lambda stack: -5 * stack.mean(axis=0),
    "shift of 1 sd": lambda stack: stack.mean(axis=0) + stack.std(axis=0),
    "shift of 1 sd, no copies": None,
    "flipped labels": None,
}


def measure_training(seeds=range(3)):
    def compute_average(updates, sizes):
        return map_leaves(lambda stack: np.average(stack, 0, sizes), updates)

    def compute_tree_mean(updates, sizes):
        return mw.tree_mean(updates, weights=sizes, contamination=0.2).estimate

    print_header("Test accuracy, %", "No malicious client", *ATTACKS)
    for data, concentration in (("similar clients", 100.0), ("skewed labels", 1.0)):
        for name, aggregate in (("Average", compute_average), ("tree_mean", compute_tree_mean)):
            with np.errstate(all="ignore"):  # The average diverges under attack.
                accuracies = [
                    [train_model(aggregate, attack, s, concentration=concentration) for s in seeds]
                    for attack in (None, *ATTACKS)
                ]
            print_row(f"{name}, {data}", *np.mean(accuracies, axis=1).tolist())


if __name__ == "__main__":
    sections = {"accuracy": measure_accuracy, "speed": measure_speed, "training": measure_training}
    for section in sys.argv[1:] or sections:
        sections[section]()

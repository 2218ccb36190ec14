"""Fit a linear model on 64 workers, one of which sends a corrupt gradient at each step."""

import numpy as np

import meanwise as mw

WORKER_COUNT, BATCH_SIZE, PARAMETER_COUNT = 64, 16, 200


def train_model(aggregate):
    rng = np.random.default_rng(0)
    true_weights, weights = rng.normal(size=PARAMETER_COUNT), np.zeros(PARAMETER_COUNT)
    for _ in range(50):
        x = rng.normal(size=(WORKER_COUNT, BATCH_SIZE, PARAMETER_COUNT))
        y = x @ true_weights + rng.standard_t(2.5, (WORKER_COUNT, BATCH_SIZE))
        gradients = np.einsum("wbp,wb->wp", x, x @ weights - y) / BATCH_SIZE
        gradients[rng.integers(WORKER_COUNT)] = 1000 * rng.normal(size=PARAMETER_COUNT)
        weights -= 0.2 * aggregate(gradients)
    return np.linalg.norm(weights - true_weights)


def compute_final_errors():
    return {
        "np.mean": train_model(lambda gradients: gradients.mean(axis=0)),
        "meanwise": train_model(lambda gradients: mw.mean(gradients).estimate),
    }


if __name__ == "__main__":
    for name, error in compute_final_errors().items():
        print(f"{name:>8}: {error:.2f} from the true weights")

"""The hierarchical model by brute force: dense Gaussian conditioning on a fine grid of log s."""

import math

import numpy as np
from scipy import special, stats


class DenseReference:
    """``x ~ N(design @ theta, sigma^2 cov)``, with theta flat along `flat` and otherwise
    ``N(0, s sigma^2 metric)``. The density of s is ``(1 + s) ** (a - 2)``.

    Without `df`, sigma is 1. With it, `df` further observations have a mean square of 1, and the
    prior is ``sigma ** (2 a - 3)``.
    """

    def __init__(self, x, cov, metric, flat, *, design=None, a=2.0, df=None):
        design = np.eye(len(x)) if design is None else design
        self.model = x, cov, metric, flat, design, a, df
        scale = np.exp(np.arange(-30, 22 if a < 1 else 50, 0.1))
        shrunk = np.linalg.svd(flat)[0][:, flat.shape[1] :]
        weighted = np.linalg.solve(cov, design).T
        # In the basis of flat and shrunk directions, a huge prior precision rounds nothing away.
        basis = np.hstack([flat, shrunk])
        total = np.tile(basis.T @ weighted @ design @ basis, (len(scale), 1, 1))
        inner = np.linalg.inv(shrunk.T @ metric @ shrunk)
        total[:, flat.shape[1] :, flat.shape[1] :] += inner / scale[:, None, None]
        self.covariances = basis @ np.linalg.inv(total) @ basis.T
        self.means = self.covariances @ weighted @ x
        squares = x @ np.linalg.solve(cov, x) - self.means @ weighted @ x
        logs = (a - 2) * np.log1p(scale) + (1 - shrunk.shape[1] / 2) * np.log(scale)
        logs -= (np.linalg.slogdet(total)[1] + np.linalg.slogdet(cov)[1]) / 2
        size = len(x) - flat.shape[1]
        logs -= size / 2 * math.log(2 * math.pi)
        if df is None:
            self.df_posterior, self.noise = math.inf, np.ones(len(scale))
            logs -= squares / 2
        else:
            self.df_posterior = size + df - 2 * (a - 1)
            self.noise = (df + squares) / self.df_posterior
            logs += math.lgamma(self.df_posterior / 2) - self.df_posterior / 2 * np.log(
                (df + squares) / 2
            )
        self.log_marginal, self.weights = special.logsumexp(logs), special.softmax(logs)

    def _condition_on_scale(self, rows, variances):
        rows = np.eye(self.means.shape[1]) if rows is None else rows
        within = np.einsum("ij,kjl,il->ki", rows, self.covariances, rows) + variances
        return self.means @ rows.T, np.sqrt(within * self.noise[:, None])

    def compute_moments(self, rows=None, variances=0.0):
        center, scale = self._condition_on_scale(rows, variances)
        mean = self.weights @ center
        return mean, np.sqrt(
            self.weights @ (scale**2 / (1 - 2 / self.df_posterior) + (center - mean) ** 2)
        )

    def cdf(self, y, rows=None, variances=0.0):
        return self.weights @ stats.t.cdf(
            y, self.df_posterior, *self._condition_on_scale(rows, variances)
        )

    def pdf(self, y, rows=None, variances=0.0):
        return self.weights @ stats.t.pdf(
            y, self.df_posterior, *self._condition_on_scale(rows, variances)
        )

    def logpdf(self, y, future_cov, rows=None):
        """The joint density of y, as that of x and y together over that of x."""
        x, cov, metric, flat, design, a, df = self.model
        zeros = np.zeros((len(x), len(y)))
        both = np.block([[cov, zeros], [zeros.T, future_cov]])
        design = np.vstack([design, np.eye(len(y)) if rows is None else rows])
        joint = DenseReference(np.r_[x, y], both, metric, flat, design=design, a=a, df=df)
        return joint.log_marginal - self.log_marginal

"""Small Gaussian-linear models, each with its moments written out as dense matrices."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, stats


def ring(n):
    adjacency = np.eye(n, k=1, dtype=int) + np.eye(n, k=1 - n, dtype=int)
    adjacency[0, n // 2] = 1
    return adjacency + adjacency.T


def _lagged(n, rho, sd, first):
    root = np.linalg.inv(np.eye(n) - rho * np.eye(n, k=-1)) * np.r_[first, np.full(n - 1, sd)]
    return root @ root.T


def _icar(n):
    adjacency = ring(n)
    return np.linalg.inv(np.diag(adjacency.sum(0)) - adjacency + 1 / (0.001 * n) ** 2)


def _matern(n, length):
    r = np.sqrt(3) * linalg.toeplitz(np.arange(n)) / length
    return (1 + r) * np.exp(-r)


def _pairs(n, tau, rho):
    root = tau * pt.stack([[1.0, 0.0], [rho, 2.0]])
    return pm.MvNormal("u", np.zeros(2), chol=root, shape=(n // 2, 2)).ravel()


START = pm.Normal.dist(0, 3)
# name: (the effects in PyMC, their covariance), given a size, a scale and a number in (0, 1)
PRIORS = {
    "independent": (
        lambda n, t, r: pm.Normal("u", 0, t, shape=n),
        lambda n, t, r: t**2 * np.eye(n),
    ),
    "nested": (
        lambda n, t, r: pm.Normal("u", pm.Normal("v", 0, r, shape=n // 2)[np.arange(n) // 2], t),
        lambda n, t, r: t**2 * np.eye(n) + r**2 * np.kron(np.eye(n // 2), np.ones((2, 2))),
    ),
    "crossed": (
        lambda n, t, r: (
            pm.Normal("u", 0, t, shape=(n // 2, 1)) + r * pm.Normal("v", shape=2)
        ).ravel(),
        lambda n, t, r: (
            t**2 * np.kron(np.eye(n // 2), np.ones((2, 2)))
            + r**2 * np.kron(np.ones((n // 2, n // 2)), np.eye(2))
        ),
    ),
    "correlated": (_pairs, lambda n, t, r: t**2 * np.kron(np.eye(n // 2), [[1, r], [r, r**2 + 4]])),
    "zero_sum": (
        lambda n, t, r: pm.ZeroSumNormal("u", t, shape=n),
        lambda n, t, r: t**2 * (np.eye(n) - 1 / n),
    ),
    "walk": (
        lambda n, t, r: pm.GaussianRandomWalk("u", 0, t, init_dist=START, steps=n - 1),
        lambda n, t, r: _lagged(n, 1.0, t, 3.0),
    ),
    "cumulative": (
        lambda n, t, r: pt.cumsum(pm.Normal("u", 0, t, shape=n)),
        lambda n, t, r: _lagged(n, 1.0, t, t),
    ),
    "autoregression": (
        lambda n, t, r: pm.AR("u", r[None], t, init_dist=START, ar_order=1, steps=n - 1),
        lambda n, t, r: _lagged(n, r, t, 3.0),
    ),
    "car": (
        lambda n, t, r: pm.CAR("u", np.zeros(n), ring(n), alpha=r, tau=t**-2),
        lambda n, t, r: t**2 * np.linalg.inv(np.diag(ring(n).sum(0)) - r * ring(n)),
    ),
    "icar": (lambda n, t, r: t * pm.ICAR("u", ring(n)), lambda n, t, r: t**2 * _icar(n)),
    "process": (
        lambda n, t, r: pm.gp.Latent(cov_func=t**2 * pm.gp.cov.Matern32(1, 5 * r)).prior(
            "u", np.arange(n, dtype=float)[:, None], jitter=1e-3
        ),
        lambda n, t, r: t**2 * _matern(n, 5 * r) + 1e-3 * np.eye(n),
    ),
}
# name: the rows' mean and sd, given a module with exp and sqrt, a covariate and three numbers
ROWS = {
    "plain": lambda m, x, a, b, s: (a + b * x, s + 0 * x if m is np else s),
    "known": lambda m, x, a, b, s: (a + b * x, 0.5 + x**2),
    "weighted": lambda m, x, a, b, s: (a + b * x, s * (0.5 + x**2)),
    "two_scales": lambda m, x, a, b, s: (a + b * x, m.stack([s, s**2])[(x > 0).astype(int)]),
    "added": lambda m, x, a, b, s: (a + b * x, m.sqrt(s**2 + x**2)),
    "curved": lambda m, x, a, b, s: (a * m.exp(b * x), s * m.exp(b * x / 2)),
}


@dataclass
class Case:
    """A model whose Deterministic "level" is `design @ effects`, beside `mean` in the rows."""

    model: pm.Model
    y: np.ndarray
    design: np.ndarray
    moments: Callable  # values -> the rows' mean and sd, and the covariance of the effects

    def answer(self, values):
        """Return the log marginal, and the conditional mean and covariance of "level"."""
        mean, sd, covariance = self.moments(values)
        level = self.design @ covariance @ self.design.T
        total = level + np.diag(sd**2)
        gain = np.linalg.solve(total, level).T
        log_marginal = stats.multivariate_normal.logpdf(self.y, mean, total)
        return log_marginal, gain @ (self.y - mean), level - gain @ level


def case(prior, rows="plain", n=12, length=30, seed=0, dense=False):
    rng = np.random.default_rng(seed)
    x, index = rng.normal(size=length), rng.integers(n, size=length)
    design = rng.normal(size=(length, n)) / np.sqrt(n) if dense else np.eye(n)[index]
    y = 1 + x / 2 + design @ np.sin(np.arange(n) / 2) * 1.5 + rng.normal(size=length) / 2
    build, covariance = PRIORS[prior]
    with pm.Model() as model:
        effects = build(n, pm.HalfNormal("tau", 2), pm.Uniform("rho", 0, 1))
        level = pm.Deterministic("level", design @ effects if dense else effects[index])
        mean, sd = ROWS[rows](pt, x, pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.HalfNormal("s"))
        pm.Normal("y", mean + level, sd, observed=y)

    def moments(values):
        a, b, s, tau, rho = (values.get(name, 0.5) for name in ("a", "b", "s", "tau", "rho"))
        return *ROWS[rows](np, x, a, b, s), covariance(n, tau, rho)

    return Case(model, y, design, moments)


def differences(function, point, step=1e-5):
    """Return the gradient of a function by central differences."""
    moves = step * np.eye(len(point))
    return np.array([function(point + x) - function(point - x) for x in moves]) / (2 * step)

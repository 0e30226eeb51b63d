"""A distribution that is close to the posterior of the hyperparameters, and easy to draw from.

Each coordinate is a regression on those before it, with scales first. The scales may be skewed,
and the spread of what follows may depend on them, which is the shape of a hierarchical posterior.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from ..hierarchy.operations import Array

_WIDE_FREEDOM, _WIDE_SCALE = 4, 1.3  # Of the Student-t part that guards the tails.


@dataclass(frozen=True)
class _Conditional:
    mean: Array
    log_sd: Array
    skew: float = 0.0
    tail: float = 1.0


@dataclass(frozen=True)
class Proposal:
    """A law for whitened points, whose first `scales` coordinates are scales.

    With no `conditionals` it is close to a standard normal.
    """

    size: int
    scales: int
    conditionals: tuple[_Conditional, ...] = ()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return draws in rows, and the log density of each."""
        share = 0.2 if self.conditionals else 0.06
        z = rng.standard_normal((count, self.size))
        stretch = _WIDE_SCALE * np.sqrt(_WIDE_FREEDOM / rng.chisquare(_WIDE_FREEDOM, count))
        z *= np.where(rng.random(count) < share, stretch, 1.0)[:, None]
        wide = stats.multivariate_t(shape=_WIDE_SCALE**2 * np.eye(self.size), df=_WIDE_FREEDOM)
        narrow = -(z**2).sum(1) / 2 - self.size * np.log(2 * np.pi) / 2
        density = np.logaddexp(np.log(share) + wide.logpdf(z), np.log1p(-share) + narrow)
        for k, part in enumerate(self.conditionals):
            for_mean, for_sd = self._features(z, k)
            angle, log_sd = (np.arcsinh(z[:, k]) + part.skew) / part.tail, for_sd @ part.log_sd
            density -= log_sd + np.log(np.cosh(angle) / part.tail / np.hypot(1, z[:, k]))
            z[:, k] = for_mean @ part.mean + np.exp(log_sd) * np.sinh(angle)
        return z, density

    def fitted(self, x: Array, log_weights: Array) -> "Proposal":
        """Return the proposal that is likeliest for weighted draws."""
        weights = special.softmax(log_weights)
        x, weights = x[weights > 1e-9], weights[weights > 1e-9]
        parts = []
        for k in range(self.size):
            for_mean, for_sd = self._features(x, k)
            log_sd = np.zeros(for_sd.shape[1])
            for _ in range(6):
                precision = weights * np.exp(-2 * for_sd @ log_sd)
                mean = _regression(for_mean, x[:, k], precision)
                residual = (x[:, k] - for_mean @ mean) * np.exp(-for_sd @ log_sd)
                log_sd += np.clip(_regression(for_sd, (residual**2 - 1) / 2, weights), -0.5, 0.5)
            skew, tail = 0.0, 1.0
            if k < self.scales:
                shift, stretch, skew, tail = _sinh_arcsinh(
                    (x[:, k] - for_mean @ mean) * np.exp(-for_sd @ log_sd), weights
                )
                mean = mean + shift * _regression(for_mean, np.exp(for_sd @ log_sd), weights)
                log_sd[0] += stretch
            parts.append(_Conditional(mean, log_sd, skew, tail))
        return Proposal(self.size, self.scales, tuple(parts))

    def _features(self, x: Array, k: int) -> tuple[Array, Array]:
        # Levelling off keeps a far-out scale from throwing the others further still.
        scales = 3 * np.tanh(x[:, : min(k, self.scales)] / 3)
        for_sd = np.column_stack([np.ones(len(x)), scales, scales**2])
        return np.column_stack([for_sd, x[:, min(k, self.scales) : k]]), for_sd


def _regression(features: Array, response: Array, weights: Array) -> Array:
    # LAPACK's least squares may never return from a number that is not finite.
    rows = np.column_stack([features, response]) * np.sqrt(weights)[:, None]
    rows = rows[np.isfinite(rows).all(1)]
    return np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]


def _sinh_arcsinh(x: Array, weights: Array) -> Array:
    """Fit the location, log scale, skew and tail weight of Jones and Pewsey's family."""

    def loss(parameters: Array) -> float:
        shift, stretch, skew, tail = parameters
        r = (x - shift) * np.exp(-stretch)
        angle = tail * np.arcsinh(r) - skew
        return (
            weights @ (np.sinh(angle) ** 2 / 2 - np.log(tail * np.cosh(angle) / np.hypot(1, r)))
            + stretch
        )

    bounds = [(-3, 3), (-2, 2), (-1, 1), (0.5, 1.1)]
    return optimize.minimize(loss, [0, 0, 0, 1], bounds=bounds, options={"ftol": 1e-5}).x

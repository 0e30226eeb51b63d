"""Coordinates z in which the effects are nearly standard normal, whatever the hyperparameters.

Each row is replaced by the parabola that touches it at one mode. At any coefficients c that makes
a Gaussian model, with mean m and precision R R', and ``θ = m + R⁻ᵀ z``. The parabolas shape the
coordinates only: densities in z are exact.
"""

from typing import Any

import numpy as np

from ...errors import ConvergenceError
from ...hierarchy.operations import Array
from .blocks import Block, TermBlock, TermLocal, absolute, weighted
from .integrand import Integrand, Mode


class _Parabola(TermBlock):
    """A placed block whose kernel is replaced by ``slope'x - x' weights x / 2``."""

    def __init__(self, block: TermBlock, slope: Array, weights: Array):
        self.__dict__.update(block.__dict__)
        self.slope, self.weights, self.quadratic = slope, weights, True
        self.knowns, self.bending, self.curving = [], [], self.position

    def at(self, c: Array) -> TermLocal:
        return _ParabolaLocal(self, c)


class _ParabolaLocal(TermLocal):
    block: _Parabola

    def move(self, theta: Array, curved: bool = True) -> tuple[float, Array]:
        block = self.block
        self._predict(theta)
        self.weights = block.weights
        self.slope = block.slope - weighted(block.weights, self.predictors)
        self._in_atoms = block.transpose.dot(self.slope)
        value = 0.5 * self.predictors.ravel().dot(block.slope + self.slope)
        return value, self._in_theta(self._in_atoms)


class Coordinates:
    """The map from z to θ that a `mode` gives."""

    def __init__(self, mode: Mode):
        self.integrand = mode.integrand
        blocks: list[Block] = []
        for index, part in enumerate(mode.parts):
            if part.block.quadratic:
                blocks.append(part.block)
                continue
            weights = absolute(part.weights)
            if index >= len(self.integrand.likelihood) and len(weights) == 1:
                # A prior's heavy tail has no curvature, yet the effect's sd is finite.
                weights = np.maximum(weights, 0.25 * weights.mean())
            slope = part.slope + weighted(weights, part.predictors)
            blocks.append(_Parabola(part.block, slope, weights))
        self.surrogate = self.integrand.with_blocks(blocks)

    def at(self, c: Array) -> "Frame | None":
        """Return the map at c, or None if it has none."""
        peak = self.surrogate.peak(c)
        return None if peak is None else Frame(self.integrand, c, peak)

    def require(self, c: Array) -> "Frame":
        """Return the map at c, where there must be one."""
        if (frame := self.at(c)) is None:
            raise ConvergenceError(
                "The conditional of the effects is too flat to draw from near the estimate. Use "
                "integration='laplace' for the approximation as it is, or ebhb.hb.fit."
            )
        return frame


class Frame:
    """The map at given coefficients, and the log density φ(z) of z and the data."""

    def __init__(self, integrand: Integrand, c: Array, peak: Mode):
        self.integrand, self.peak, self.factor = integrand, peak, peak.factor
        self._parts: list[Any] = integrand.at(c)

    def effects(self, z: Array) -> Array:
        """Return θ for one z, or for rows of them."""
        return self.peak.theta + self.factor.colour(z)

    def height(self, z: Array) -> float:
        """Return φ."""
        value = self.integrand.move(self._parts, self.effects(z), curved=False)[0]
        return value - 0.5 * self.factor.log_det

    def density(self, z: Array) -> tuple[float, Array]:
        """Return φ and its gradient in z."""
        value, gradient = self.integrand.move(self._parts, self.effects(z), curved=False)
        return value - 0.5 * self.factor.log_det, self.factor.whiten(gradient)

    def gradients(self, z: Array) -> tuple[float, Array, Array]:
        """Return φ and its gradients in c and in z."""
        away = self.factor.colour(z)
        value, in_theta = self.integrand.move(self._parts, self.peak.theta + away, False)
        in_z = self.factor.whiten(in_theta)
        in_map = self._through(self.factor.colour_pullback(away[None], in_z[None]), in_z)
        in_c = sum((part.pullback() for part in self._parts), in_map)
        return value - 0.5 * self.factor.log_det, in_c, in_z

    def densities(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """For rows of z, return φ, ``θ - m``, the gradient in z, and that in c at fixed θ."""
        away = self.factor.colour(z)
        values, in_theta, in_c = np.empty(len(z)), np.empty(z.shape), []
        for k, x in enumerate(away):
            values[k], in_theta[k] = self.integrand.move(self._parts, self.peak.theta + x, False)
            in_c.append(sum(part.pullback() for part in self._parts))
        whitened = self.factor.whiten(in_theta)
        return values - 0.5 * self.factor.log_det, away, whitened, np.array(in_c)

    def through_map(self, away: Array, in_z: Array) -> Array:
        """Return the share of φ's gradient in c that moves the map.

        The rows of `in_z` carry weights that sum to 1, and the result is their average.
        """
        return self._through(self.factor.colour_pullback(away, in_z), in_z.sum(0))

    def score(self, z: Array) -> Array:
        """Estimate the gradient of log m in c from conditional draws, by Fisher's identity.

        Moving the draws with the map changes no expectation, and removes all the noise when the
        conditional is normal.
        """
        _, away, in_z, in_c = self.densities(z)
        return in_c.mean(0) + self.through_map(away, in_z / len(z))

    def _through(self, slope: Array, in_z: Array) -> Array:
        peak, direction = self.peak, self.factor.colour(in_z)
        in_c = peak.integrand.curvature(peak.parts, slope)[0]
        return sum((part.mixed(direction) for part in peak.parts), in_c)

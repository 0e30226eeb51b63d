"""Shares the posterior out among its modes, so that each part can have coordinates of its own.

The parts are then laid on top of each other, which leaves a sampler one mode. This is the Warp-U
transformation of Wang, Jones and Meng (2022), J. Comput. Graph. Stat. 31:835-848.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ..hierarchy.hyper import HyperSpace
from ..hierarchy.operations import Array
from ..marginal.contract import Marginal
from ..marginal.tilted import Tilted
from .mode import Mode
from .target import Target

_ONE = np.ones(1)
_PROBES = 30


class Region:
    """The log hyperprior, plus the log of the share of each point that belongs to one mode.

    Over the modes and their exact images the shares sum to 1, so the parts sum to the posterior.
    """

    def __init__(self, hyper: HyperSpace, best: Mode, number: int = 0):
        self._prior, self._sides, self._number = hyper.log_prior, best.sides, number
        self._modes = (best, *best.rivals) if best.rivals else ()
        self._roots = [np.linalg.inv(x.axes) for x in self._modes]
        mode = (best, *best.rivals)[number]
        # Triangular axes of two images differ only in their signs.
        self.mode = (
            replace(mode, axes=np.linalg.qr(mode.axes.T, mode="r").T) if best.rivals else mode
        )

    def __call__(self, points: Array) -> Array:
        """Return the value at a point, or at points in rows."""
        total = self._prior(points)[..., 0]
        if self._sides is not None:
            total = total + special.log_expit(points @ self._sides.T).sum(-1)
        if self._modes:
            heights = self._heights(points)[0]
            total = total + heights[self._number] - np.logaddexp.reduce(heights)
        return total

    def slope(self, point: Array) -> Array:
        """Return the gradient."""
        total = self._prior.pullback(point, _ONE)
        if self._sides is not None:
            total += special.expit(-self._sides @ point) @ self._sides
        if self._modes:
            heights, slopes = self._heights(point)
            total += slopes[self._number] - np.exp(heights - np.logaddexp.reduce(heights)) @ slopes
        return total

    def posterior(self, marginal: Marginal) -> Tilted:
        """Return this part of the posterior of the hyperparameters."""
        return Tilted(marginal, self, self.slope)

    def _heights(self, points: Array) -> tuple[Array, Array]:
        """Return the log densities of the modes' normal laws, and their gradients."""
        heights, slopes = [], []
        for mode, root in zip(self._modes, self._roots, strict=True):
            z = (points - mode.point) @ root.T
            heights.append(mode.height - (z * z).sum(-1) / 2)
            slopes.append(-z @ root)
        return np.array(heights), np.array(slopes)


def regions(hyper: HyperSpace, best: Mode) -> list[Region]:
    """Return a region for the best mode, and for each of its rivals."""
    return [Region(hyper, best, k) for k in range(1 + len(best.rivals))]


def united(parts: Sequence[Target]) -> Target:
    """Return the sum of targets."""
    if len(parts) == 1:
        return parts[0]
    # Over many coordinates, parts that lean different ways would hardly overlap.
    z = np.random.default_rng(0).standard_normal((_PROBES, parts[0].size))
    leans = np.array([np.sum([x.density(y)[1] for y in (*z, *-z)], axis=0) for x in parts])
    return _Union(parts, np.where(leans * leans[0] < 0, -1.0, 1.0))


class _Union(Target):
    """A first coordinate, standard normal, says which part a draw is from."""

    def __init__(self, parts: Sequence[Target], signs: Array):
        self._parts, self._signs, first = parts, signs, parts[0]
        self.size, self.leading, self.modes = first.size + 1, first.leading + 1, len(parts)

    def density(self, x: Array) -> tuple[float, Array]:
        value, shares, gradients = self._shares(x[1:])
        gradient = shares[shares > 0] @ gradients[shares > 0]
        return value - x[0] ** 2 / 2, np.append(-x[0], gradient)

    def expand(self, x: Array) -> Array:
        shares = self._shares(x[1:])[1]
        k = np.searchsorted(shares.cumsum()[:-1], special.ndtr(x[0]))
        return self._parts[k].expand(self._signs[k] * x[1:])

    def fork(self) -> "_Union":
        return _Union([x.fork() for x in self._parts], self._signs)

    def _shares(self, x: Array) -> tuple[float, Array, Array]:
        found = (part.density(y) for part, y in zip(self._parts, self._signs * x, strict=True))
        values, gradients = map(np.array, zip(*found, strict=True))
        values[np.isnan(values)] = -np.inf
        total = np.logaddexp.reduce(values)
        return total, np.exp(values - total), self._signs * gradients

"""Coordinates in which the posterior of the hyperparameters is close to a standard normal.

The posterior of a log scale has a long tail towards a scale of 0, which NUTS crosses slowly. So
each scale is stretched until its profile is normal, and the result is then decorrelated.
"""

import numpy as np
from scipy import interpolate, optimize, special

from ..hierarchy.operations import Array
from ..marginal.newton import Objective
from .mode import Mode

_KNOTS = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
_SHARPNESS = 2.5
_DEEPEST = 9.0  # The drop in log density to which a profile is followed.
_MOST_PROFILES = 12


class Warp:
    """The map ``u = f(L v)``, where f bends each coordinate alone and L is a correlation's root.

    The slope of f moves smoothly from one positive value to the next at each knot.
    """

    def __init__(self, mode: Mode):
        self._mode, self._straight = mode, True
        self.centre, self.slope = mode.point.copy(), np.linalg.norm(mode.axes, axis=1)
        self.root = mode.axes / self.slope[:, None]
        self.bends = np.zeros((len(self.centre), len(_KNOTS)))

    def fitted(self, target: Objective, bounded: Array) -> "Warp":
        """Return a map that is bent to the profiles of `target`. A new one is straight."""
        mode, sds, other = self._mode, self.slope, Warp(self._mode)
        # A narrow posterior is normal already.
        wide = np.flatnonzero(bounded & (sds > 0.12) & mode.firm)
        for k in wide[np.argsort(-sds[wide])][:_MOST_PROFILES]:
            grid, heights = _profile(target, mode.point, mode.axes @ mode.axes.T, k)
            if len(grid) >= 5:
                other.centre[k], other.slope[k], other.bends[k] = _fit(grid, heights, sds[k])
                other._straight = False
        return other

    def point(self, v: Array) -> Array:
        """Return u."""
        return self(v)[0]

    def __call__(self, v: Array) -> tuple[Array, Array, Array | float, float]:
        """Return u and, for `pullback`, f' and f''/f'; then the log Jacobian, less a constant."""
        w = self.root.dot(v)
        if self._straight:
            return self.centre + self.slope * w, self.slope, 0.0, 0.0
        x = _SHARPNESS * (w[:, None] - _KNOTS)
        steps = special.expit(x)
        rises = self.bends * steps
        slope = self.slope + rises.sum(1)
        bent = np.vecdot(self.bends, np.logaddexp(x, 0.0)) / _SHARPNESS
        curve = _SHARPNESS * np.vecdot(rises, 1.0 - steps) / slope
        return self.centre + self.slope * w + bent, slope, curve, np.log(slope).sum()

    def pullback(self, gradient: Array, slope: Array, curve: Array | float) -> Array:
        """Turn a gradient in u into one in v, adding that of the log Jacobian."""
        return (gradient * slope + curve).dot(self.root)


def _profile(target: Objective, mode: Array, covariance: Array, k: int) -> tuple[Array, Array]:
    """Return values of coordinate k, and the log density there with the rest near their best."""
    line = covariance[k] / covariance[k, k]
    rest = covariance - np.outer(line, covariance[k])
    top = target.value(mode)
    found = {mode[k]: 0.0}
    for sign in (1.0, -1.0):
        point, height, step = mode, 0.0, sign * 0.7 * np.sqrt(covariance[k, k])
        direction = line
        for _ in range(14):
            moved, value = _best_across(target, point + step * direction, rest)
            drop = height - (value - top)
            if not drop < 4.0:
                step /= 2
                continue
            direction, point, height = (moved - point) / step, moved, value - top
            found[point[k]] = height
            if height < -_DEEPEST:
                break
            step *= 1.5 if drop < 1.0 else 1.0
    grid = np.array(sorted(found))
    return grid, np.array([found[x] for x in grid])


def _best_across(target: Objective, point: Array, metric: Array) -> tuple[Array, float]:
    value, gradient = target.value_and_gradient(point)
    length = 1.0
    for _ in range(6):
        step = length * (metric @ gradient)
        if not gradient @ step > 0.05:
            break
        reached, its_gradient = target.value_and_gradient(point + step)
        if reached > value:
            point, value, gradient = point + step, reached, its_gradient
        else:
            length /= 4
    return point, value


def _fit(grid: Array, heights: Array, sd: float) -> tuple[float, float, Array]:
    """Return the intercept, first slope and changes of slope that give normal scores."""
    fine = np.linspace(grid[0], grid[-1], 600)
    density = np.exp(interpolate.PchipInterpolator(grid, heights)(fine))
    scores = special.ndtri((np.cumsum(density) - density / 2) / density.sum())
    w = np.linspace(-3.3, 3.3, 45)
    ramps = np.logaddexp(_SHARPNESS * (w[:, None] - _KNOTS), 0.0) / _SHARPNESS
    # Each column rises over one stretch between knots, so its coefficient is the slope there.
    stretches = -np.diff(np.column_stack([w, ramps, np.zeros(len(w))]), axis=1)
    design = np.column_stack([np.ones(len(w)), stretches])
    lower = np.append(-np.inf, np.full(stretches.shape[1], 0.2 * sd))
    found = optimize.lsq_linear(design, np.interp(w, scores, fine), (lower, np.inf), "bvls").x
    return found[0], found[1], np.diff(found[1:])

"""Coordinates in which the posterior of the hyperparameters is close to a standard normal.

Two shapes slow a sampler down. A log scale has a long tail towards a scale of 0, so each is
stretched until its profile is normal. Two scales that share one variance make a thin ridge with a
right angle in it, which is straightened first.
"""

from bisect import bisect
from collections.abc import Callable

import numpy as np
from scipy import interpolate, optimize, special

from ..hierarchy.operations import Array
from .mode import Mode
from .target import Density

type Pullback = Callable[[Array], Array]

_KNOTS = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
_SHARPNESS = 2.5
_DEEPEST = 9.0  # The drop in log density to which a profile is followed.
_MOST_PROFILES = 12
_NARROW = 0.12  # The sd of a log scale below which its posterior is normal enough.


class Warp:
    """The map ``u = ridge(f(L v))``: L is a correlation's root, and f bends each coordinate alone.

    The slope of f moves smoothly from one positive value to the next at each knot. Without a firm
    mode, the map is the linear one that whitens the mode.
    """

    def __init__(self, mode: Mode, bounded: Array, density: Density):
        self.size, centre, covariance = len(mode.point), mode.point, mode.axes @ mode.axes.T
        self._ridge = _Ridge.of(density, centre, covariance, bounded) if mode.firm else None
        axes = mode.axes
        if self._ridge is not None:
            density, centre = self._ridge.density, self._ridge.centre
            axes = np.linalg.cholesky(covariance := self._ridge.covariance)
        sds = np.linalg.norm(axes, axis=1)
        self.root, self._centre, self._slope = axes / sds[:, None], centre.copy(), sds.copy()
        self._bends = np.zeros((self.size, len(_KNOTS)))
        wide = np.flatnonzero(bounded & (sds > _NARROW) & mode.firm)
        for k in wide[np.argsort(-sds[wide])][:_MOST_PROFILES]:
            path, heights = _profile(density, centre, covariance, np.eye(self.size)[k])
            if len(path) >= 5:
                self._centre[k], self._slope[k], self._bends[k] = _fit(path[:, k], heights, sds[k])
        self._straight = not self._bends.any()
        self._volume = np.linalg.slogdet(self.root)[1] + self._straight * np.log(self._slope).sum()

    def point(self, v: Array) -> Array:
        """Return u."""
        return self(v)[0]

    def __call__(self, v: Array) -> tuple[Array, float, Pullback]:
        """Return u, the log Jacobian, and a function.

        The function turns a gradient in u into one in v, adding that of the log Jacobian.
        """
        w = self.root.dot(v)
        point, slope = self._centre + self._slope * w, self._slope
        jacobian, curve = self._volume, 0.0
        if not self._straight:
            x = _SHARPNESS * (w[:, None] - _KNOTS)
            steps = special.expit(x)
            rises = self._bends * steps
            slope = slope + rises.sum(1)
            point += np.vecdot(self._bends, np.logaddexp(x, 0.0)) / _SHARPNESS
            jacobian += np.log(slope).sum()
            curve = _SHARPNESS * np.vecdot(rises, 1 - steps) / slope
        if self._ridge is None:
            return point, jacobian, lambda g: (g * slope + curve).dot(self.root)
        point, pullback = self._ridge(point)
        return point, jacobian, lambda g: (pullback(g) * slope + curve).dot(self.root)


class _Ridge:
    """Coordinates q with unit Jacobian: ``q[i] = u[i] - u[j]`` runs along a ridge of scales i, j.

    The other coordinates are departures from its crest.
    """

    def __init__(
        self, density: Density, path: Array, mode: Array, covariance: Array, i: int, j: int
    ):
        self._density, self._i, self._j = density, i, j
        along = path[:, i] - path[:, j]
        self._knots = along.tolist()
        # Each piece's cubic, highest power first. SciPy would take ten times as long over one.
        self._pieces = interpolate.CubicSpline(along, path, bc_type="natural").c.swapaxes(0, 1)
        self.centre = np.zeros(len(mode))
        self.centre[i] = mode[i] - mode[j]
        cross = covariance[i] - covariance[j]
        self.covariance = covariance - np.outer(cross, cross) / (cross[i] - cross[j])
        self.covariance[i], self.covariance[:, i] = 0.0, 0.0
        self.covariance[i, i] = cross[i] - cross[j]

    @classmethod
    def of(
        cls, density: Density, mode: Array, covariance: Array, bounded: Array
    ) -> "_Ridge | None":
        """Follow the pair of scales that trade off most against each other, if any do."""
        sds = np.sqrt(np.diag(covariance))
        wide = np.outer(bounded, bounded) & (np.add.outer(sds, sds) > 2 * _NARROW)
        correlations = np.where(wide, covariance / np.outer(sds, sds), 0.0)
        if not correlations.min(initial=0.0) < -0.4:
            return None
        i, j = divmod(int(correlations.argmin()), len(mode))
        difference = np.eye(len(mode))[i] - np.eye(len(mode))[j]
        path = _profile(density, mode, covariance, difference)[0]
        return cls(density, path, mode, covariance, i, j) if len(path) >= 5 else None

    def __call__(self, q: Array) -> tuple[Array, Pullback]:
        i, j = self._i, self._j
        inside = min(max(float(q[i]), self._knots[0]), self._knots[-1])
        piece = bisect(self._knots, inside, hi=len(self._pieces)) - 1
        t = inside - self._knots[piece]
        powers = np.array([[t**3, t * t, t, 1.0], [3 * t * t, 2 * t, 1.0, 0.0]])
        crest, tangent = powers.dot(self._pieces[piece])
        point = crest + (q[i] - inside) * tangent + q
        point[i] += q[j] - q[i]

        def pullback(gradient: Array) -> Array:
            result = gradient.copy()
            result[i], result[j] = gradient.dot(tangent), gradient[i] + gradient[j]
            return result

        return point, pullback

    def density(self, q: Array) -> tuple[float, Array]:
        point, pullback = self(q)
        value, gradient = self._density(point)
        return value, pullback(gradient)


def _profile(density: Density, mode: Array, covariance: Array, held: Array) -> tuple[Array, Array]:
    """Return the best points for rising values of ``held @ point``, and their log densities."""
    cross = covariance @ held
    line = cross / (cross @ held)
    rest, top = covariance - np.outer(line, cross), density(mode)[0]
    found = [(mode, 0.0)]
    for sign in (1.0, -1.0):
        point, height, direction = mode, 0.0, line
        step = sign * 0.6 * min(np.sqrt(cross @ held), 1.0)
        for _ in range(30):
            moved, value, gain = _best_across(density, point + step * direction, rest)
            drop = height - (value - top)
            # A large gain means that the path has turned within the step.
            if not (drop < 4.0 and gain < 2.0):
                step /= 2
                continue
            direction, point, height = (moved - point) / step, moved, value - top
            found.append((point, height))
            if height < -_DEEPEST:
                break
            step *= 1.5 if drop < 1.0 and gain < 0.3 else 1.0
    found.sort(key=lambda x: held @ x[0])
    return np.array([x for x, _ in found]), np.array([x for _, x in found])


def _best_across(density: Density, point: Array, metric: Array) -> tuple[Array, float, float]:
    """Climb within the range of `metric`. Return the point, its value and what was gained."""
    value, gradient = density(point)
    first, length = value, 1.0
    for _ in range(10):
        step = length * (metric @ gradient)
        if not gradient @ step > 0.005:
            break
        reached, its_gradient = density(point + step)
        if reached > value:
            point, value, gradient = point + step, reached, its_gradient
        else:
            length /= 3
    return point, value, value - first


def _fit(grid: Array, heights: Array, sd: float) -> tuple[float, float, Array]:
    """Return the intercept, first slope and changes of slope that give normal scores."""
    fine = np.linspace(grid[0], grid[-1], 600)
    density = np.exp(interpolate.PchipInterpolator(grid, heights - heights.max())(fine))
    scores = special.ndtri((np.cumsum(density) - density / 2) / density.sum())
    w = np.linspace(-3.3, 3.3, 45)
    ramps = np.logaddexp(_SHARPNESS * (w[:, None] - _KNOTS), 0.0) / _SHARPNESS
    # Each column rises over one stretch between knots, so its coefficient is the slope there.
    stretches = -np.diff(np.column_stack([w, ramps, np.zeros(len(w))]), axis=1)
    design = np.column_stack([np.ones(len(w)), stretches])
    lower = np.append(-np.inf, np.full(stretches.shape[1], 0.2 * sd))
    found = optimize.lsq_linear(design, np.interp(w, scores, fine), (lower, np.inf), "bvls").x
    return found[0], found[1], np.diff(found[1:])

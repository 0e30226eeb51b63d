"""Profile likelihoods, and the intervals that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

from ..errors import ModelError
from ..hierarchy.hyper import HyperFunction
from ..hierarchy.operations import Array
from ..marginal.boundary import FAR
from ..marginal.newton import Objective, climb
from ..marginal.optimise import Optimum
from .limits import flushed

_MOST_STEPS = 40
_UNSEEN = 4.5  # A fall that leaves a likelihood too low to see in a plot.


@dataclass(frozen=True, eq=False)
class Profile:
    """The log marginal likelihood of one hyperparameter, maximised over the others.

    Attributes
    ----------
    values, log_marginal : the curve, in increasing order of the hyperparameter.
    interval : the values at which the curve is within half a χ² quantile of its maximum. It ends
        on the boundary, which may be infinite, if the curve does not fall that far.
    """

    name: str
    values: Array
    log_marginal: Array
    estimate: float
    interval: tuple[float, float]
    ci_prob: float

    @property
    def lower(self) -> float:
        return self.interval[0]

    @property
    def upper(self) -> float:
        return self.interval[1]

    @property
    def curve(self) -> pd.Series:
        """The curve, indexed by the hyperparameter."""
        return pd.Series(
            self.log_marginal, pd.Index(self.values, name=self.name), name="log_marginal"
        )

    def __repr__(self) -> str:
        return (
            f"{self.name} = {self.estimate:.6g}, {100 * self.ci_prob:g}% profile interval "
            f"({self.lower:.6g}, {self.upper:.6g})"
        )


class _Stop(NamedTuple):
    """A point of a profile, with the other coordinates there and the curvature across them."""

    value: float
    height: float
    rest: Array
    information: Array | None


class _Level:
    """The objective where `quantity` takes one value, in all coordinates but a pivot."""

    def __init__(
        self, objective: Objective, quantity: HyperFunction, pivot: int, anchor: Array, alone: bool
    ):
        self.objective, self.quantity, self.pivot, self.cost = (
            objective,
            quantity,
            pivot,
            objective.cost,
        )
        self.anchor, self.alone, self.level = anchor, alone, quantity(anchor)[0]

    def full(self, rest: Array) -> Array:
        point = np.insert(rest, self.pivot, self.anchor[self.pivot])
        for _ in range(0 if self.alone else 50):
            step = (self.level - self.quantity(point)[0]) / self._normal(point)[self.pivot]
            point[self.pivot] += (
                np.clip(step, -2, 2) if self.quantity.space.bounded[self.pivot] else step
            )
            if not abs(step) > 1e-12 * (1 + abs(point[self.pivot])):
                break
        else:
            return point if self.alone else point * np.nan
        return point

    def _normal(self, point: Array) -> Array:
        return self.quantity.pullback(point, np.ones(1))

    def value(self, point: Array) -> float:
        return self.value_and_gradient(point)[0]

    def values(self, points: Array) -> Array:
        return np.array([self.value(point) for point in points])

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        full = self.full(point)
        if not np.isfinite(full).all():
            return -np.inf, np.zeros(len(point))
        value, gradient = self.objective.value_and_gradient(full)
        if not self.alone:
            normal = self._normal(full)
            gradient = gradient - gradient[self.pivot] * normal / normal[self.pivot]
        return value, np.delete(gradient, self.pivot)

    def information(self, point: Array) -> Array | None:
        own = self.objective.information(self.full(point)) if self.alone else None
        return None if own is None else np.delete(np.delete(own, self.pivot, 0), self.pivot, 1)


def _is_angle(quantity: HyperFunction, pivot: int, name: str) -> bool:
    space = quantity.space
    (variable,) = (x for x in space.variables if x.name == space.owners[pivot])
    circular = getattr(variable.transform, "name", None) == "circular"
    return circular and name.partition("[")[0] == variable.name


class Walk:
    """Walks away from the maximum both ways, along the coordinate that moves `quantity` most."""

    def __init__(self, optimum: Optimum, objective: Objective, quantity: HyperFunction, name: str):
        self.objective, self.optimum, self.quantity, self.name = objective, optimum, quantity, name
        bounded, top = quantity.space.bounded, optimum.near
        generic = quantity.pullback(top + 0.1 * np.cos(np.arange(len(top)) + 1.0), np.ones(1))
        if not generic.any():
            raise ModelError(f"{name!r} is fixed, so it has no profile likelihood.")
        sd = np.sqrt(np.diag(optimum.covariance))
        influence = np.abs(quantity.pullback(top, np.ones(1))) * np.where(sd > 0, sd, 1.0)
        self.pivot = pivot = int(influence.argmax())
        self.alone, self.bounded = np.count_nonzero(generic) == 1, bounded[pivot]
        self.origin, self.rest, self.sd = top[pivot], np.delete(top, pivot), sd[pivot]
        information = None
        if self.alone and (sd > 0).all() and not (len(optimum.rays) or len(optimum.flat)):
            whole = np.linalg.pinv(optimum.covariance / np.outer(sd, sd)) / np.outer(sd, sd)
            information = np.delete(np.delete(whole, pivot, 0), pivot, 1)
        self.seen = {self.origin: _Stop(quantity(top)[0], optimum.value, self.rest, information)}

    def profile(self, estimate: float, ci_prob: float) -> Profile:
        """Return the curve with its interval."""
        drop = stats.chi2.ppf(ci_prob, 1) / 2
        ends = sorted(self._end(sign, drop, estimate) for sign in (-1, 1))
        return Profile(self.name, *self._curve(), estimate, (ends[0], ends[1]), ci_prob)

    def between(self, low: float, high: float) -> tuple[Array, Array]:
        """Return the curve alone, and go no further than covers a range of the quantity."""
        for sign in (-1, 1):
            for x in self._steps(sign, _UNSEEN):
                # The estimate itself may lie outside, with the range still ahead.
                start, value = self.seen[self.origin].value, self.seen[x].value
                if value < min(low, start) or value > max(high, start):
                    break
        return self._curve()

    def _curve(self) -> tuple[Array, Array]:
        pairs = sorted((x.value, x.height) for x in self.seen.values() if np.isfinite(x.height))
        values, heights = np.array(pairs).T
        return values, heights

    def _fall(self, x: float) -> float:
        """Return how far below the maximum the profile is where the pivot is at x."""
        if x not in self.seen:
            anchor = np.insert(self.rest, self.pivot, x)
            level = _Level(self.objective, self.quantity, self.pivot, anchor, self.alone)
            nearest = sorted(self.seen, key=lambda other: abs(other - x))[:2]
            starts = self._starts(x, nearest)
            start = starts[np.nan_to_num(level.values(starts), nan=-np.inf).argmax()]
            if len(others := np.delete(self.quantity.space.bounded, self.pivot)):
                # A neighbour's curvature saves a gradient for each coordinate.
                known = self.seen[nearest[0]].information
                best = climb(level, start, others, 100, known, 1e-8, trusted=known is not None)
                self.seen[x] = _Stop(level.level, best.value, best.point, best.information)
            else:
                self.seen[x] = _Stop(level.level, level.value(start), start, None)
        return self.optimum.value - self.seen[x].height

    def _starts(self, x: float, nearest: list[float]) -> Array:
        pivot, rays, start = self.pivot, self.optimum.rays, self.seen[nearest[0]].rest
        if len(nearest) > 1:
            a, b = nearest
            onward = [start + (x - a) / (b - a) * (self.seen[b].rest - start)]
        else:
            along = (ray / ray[pivot] for ray in rays if ray[pivot])
            onward = [self.rest + (x - self.origin) * np.delete(ray, pivot) for ray in along]
        # Another scale that rests on its plateau could never leave it, so it gets more starts.
        bounded = self.quantity.space.bounded
        lifts = [np.delete(ray, pivot) for ray in rays if ray[bounded].any() and not ray[pivot]]
        return np.array([start, *onward, *(start - t * y for y in lifts for t in range(2, 30, 2))])

    def _steps(self, sign: int, depth: float) -> Iterator[float]:
        """Yield values of the pivot, until the profile has fallen by `depth` or levels off."""
        x, step = self.origin, 0.5 * self.sd if self.sd > 0 else 1.0
        on_plateau = any(sign * ray[self.pivot] < 0 for ray in self.optimum.rays)
        for _ in range(_MOST_STEPS):
            gone = sign * (x - self.origin)
            step = min(step, 1.5 if gone < 24 else 6.0) if self.bounded else step
            before, x = self._fall(x), x + sign * step
            fall = self._fall(x)
            yield x
            change = abs(np.sqrt(max(fall, 0.0)) - np.sqrt(max(before, 0.0)))
            # Far out, an integral is slow and its error is all that changes.
            level = self.bounded and not on_plateau and change < (1e-5 if gone < 6 else 3e-3)
            if not fall < depth or level:
                return
            step *= np.clip(0.35 / max(change, 1e-9), 0.4, 2.0)

    def _end(self, sign: int, drop: float, estimate: float) -> float:
        """Return the quantity where the profile has fallen by `drop` for good, or its limit."""
        inside, crossing = self.origin, None
        for x in self._steps(sign, drop + 2):
            if self._fall(x) < drop:
                inside, crossing = x, None
            elif crossing is None:
                crossing = x
        # The interval of an angle runs on past ±π, and stops at a full turn.
        angle = _is_angle(self.quantity, self.pivot, self.name)
        if crossing is None:
            far = np.insert(self.rest, self.pivot, x + sign * (FAR if self.bounded else 1e60))
            return float(estimate + sign * np.pi if angle else flushed(self.quantity(far))[0])

        def gap(x: float) -> float:
            return np.sqrt(np.clip(self._fall(x), 0.0, 1e6)) - np.sqrt(drop)

        root = optimize.brentq(gap, inside, crossing, xtol=1e-7 * abs(crossing - inside))
        self._fall(root)
        turn = np.clip(root - self.origin, -np.pi, np.pi)
        return float(estimate + turn if angle else self.seen[root].value)

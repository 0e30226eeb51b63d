"""Profile likelihoods, and the intervals that they give."""

from dataclasses import dataclass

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


def profile(
    objective: Objective,
    optimum: Optimum,
    quantity: HyperFunction,
    name: str,
    estimate: float,
    ci_prob: float,
) -> Profile:
    """Walk away from the maximum both ways along the coordinate that moves `quantity` most."""
    bounded, top = quantity.space.bounded, optimum.near
    generic = quantity.pullback(top + 0.1 * np.cos(np.arange(len(top)) + 1.0), np.ones(1))
    if not generic.any():
        raise ModelError(f"{name!r} is fixed, so it has no profile likelihood.")
    sd = np.sqrt(np.diag(optimum.covariance))
    influence = np.abs(quantity.pullback(top, np.ones(1))) * np.where(sd > 0, sd, 1.0)
    pivot, alone = int(influence.argmax()), np.count_nonzero(generic) == 1
    others, drop = np.delete(bounded, pivot), stats.chi2.ppf(ci_prob, 1) / 2
    # Another scale that rests on its plateau could never leave it, so it gets a second start.
    lifts = [np.delete(ray, pivot) for ray in optimum.rays if ray[bounded].any() and not ray[pivot]]
    curve: dict[float, tuple[float, float, Array]] = {
        top[pivot]: (quantity(top)[0], optimum.value, np.delete(top, pivot))
    }
    # Each climb starts from its neighbour's curvature, which would cost a gradient a coordinate.
    informations: dict[float, Array] = {}
    if alone and (sd > 0).all() and not (len(optimum.rays) or len(optimum.flat)):
        whole = np.linalg.pinv(optimum.covariance / np.outer(sd, sd)) / np.outer(sd, sd)
        informations[top[pivot]] = np.delete(np.delete(whole, pivot, 0), pivot, 1)

    def height(x: float) -> float:
        if x not in curve:
            nearest = sorted(curve, key=lambda other: abs(other - x))[:2]
            starts = [curve[nearest[0]][2]]
            level = _Level(
                objective, quantity, pivot, np.insert(np.delete(top, pivot), pivot, x), alone
            )
            if len(nearest) > 1:
                a, b = nearest
                starts.append(starts[0] + (x - a) / (b - a) * (curve[b][2] - starts[0]))
            else:
                starts += [
                    np.delete(top + (x - top[pivot]) / ray[pivot] * ray, pivot)
                    for ray in optimum.rays
                    if ray[pivot]
                ]
            starts += [starts[0] - t * lift for lift in lifts for t in range(2, 30, 2)]
            start = starts[np.nan_to_num(level.values(np.array(starts)), nan=-np.inf).argmax()]
            if len(others):
                known = informations.get(nearest[0])
                best = climb(level, start, others, 100, known, 1e-8, trusted=known is not None)
                curve[x], informations[x] = (level.level, best.value, best.point), best.information
            else:
                curve[x] = level.level, level.value(start), start
        return curve[x][1]

    ends, angle = [], _is_angle(quantity, pivot, name)
    for sign in (-1, 1):
        x, inside, crossing = top[pivot], top[pivot], None
        step = 0.5 * sd[pivot] if sd[pivot] > 0 else 1.0
        for _ in range(_MOST_STEPS):
            step = (
                min(step, 1.5 if sign * (x - top[pivot]) < 24 else 6.0) if bounded[pivot] else step
            )
            before, x = height(x), x + sign * step
            fall = optimum.value - height(x)
            if fall < drop:
                inside, crossing = x, None
            elif crossing is None:
                crossing = x
            change = abs(np.sqrt(max(fall, 0.0)) - np.sqrt(max(optimum.value - before, 0.0)))
            settled = (
                bounded[pivot]
                and change < 1e-5
                and not any(sign * ray[pivot] < 0 for ray in optimum.rays)
            )
            if not fall < drop + 2 or settled:
                break
            step *= np.clip(0.35 / max(change, 1e-9), 0.4, 2.0)
        if crossing is None:
            far = np.delete(top, pivot)
            value = flushed(
                quantity(np.insert(far, pivot, x + sign * (FAR if bounded[pivot] else 1e60)))
            )[0]
        else:

            def gap(x: float) -> float:
                return np.sqrt(np.clip(optimum.value - height(x), 0.0, 1e6)) - np.sqrt(drop)

            root = optimize.brentq(gap, inside, crossing, xtol=1e-7 * abs(crossing - inside))
            height(root)
            value = curve[root][0]
        if angle:
            # The interval of an angle runs on past ±π, and stops at a full turn.
            turn = sign * np.pi if crossing is None else root - top[pivot]
            value = estimate + np.clip(turn, -np.pi, np.pi)
        ends.append(float(value))
    values, heights = np.array(
        sorted(entry[:2] for entry in curve.values() if np.isfinite(entry[1]))
    ).T
    return Profile(name, values, heights, estimate, (min(ends), max(ends)), ci_prob)

"""A rule with very few nodes, for the thousands of values that sampling asks for near one point.

Its error is a smooth function of the point. With many groups the posterior is narrow, so that a
quadratic describes the error, which is then taken off.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...hierarchy.operations import Array
from .integrals import Integrals
from .tuning import POSTERIOR_ERROR

_STEP, _CHECKS, _MOST_CROSSED = 2.5, 10, 12
_MARGIN = 3.5  # How far past a typical draw, in standard deviations, the shortcut is used.


def total(integrals: Sequence[Integrals], points: Array) -> Array:
    """Return the sum of all groups' log integrals at each point."""
    step = max(1, 500_000 // sum(x.block.size for x in integrals))
    runs = [points[start : start + step] for start in range(0, len(points), step)]
    totals = [sum((x.logs(run) * x.block.counts).sum(1) for x in integrals) for run in runs]
    return np.concatenate([np.zeros(0), *totals])


@dataclass(frozen=True)
class Shortcut:
    """Unchecked `integrals`, and their error in u = inverse @ (point - centre)."""

    integrals: list[Integrals]
    centre: Array
    inverse: Array
    correction: Array

    @classmethod
    def of(cls, exact: Sequence[Integrals], centre: Array, axes: Array) -> "Shortcut | None":
        """Return the cheapest shortcut that agrees with `exact` at points it was not fitted to."""
        open_ended = [x for x in exact if not x.closed]
        if not open_ended or any(
            not x.anchor or x.plan.search or x.plan.kinked for x in open_ended
        ):
            return None
        size, unit = len(centre), np.eye(len(centre))
        left, right = _pairs(size)
        # One point for each term of the quadratic.
        design = _STEP * np.vstack([np.zeros(size), -unit, (unit[left] + unit[right]) / 2])
        checks = np.random.default_rng(0).standard_normal((_CHECKS, size))
        checks *= (np.sqrt(size) + 1.5) / np.linalg.norm(checks, axis=1, keepdims=True)
        u = np.vstack([design, checks])
        truth = total(exact, centre + u @ axes.T)
        for order in range(3, int(0.75 * min(x.plan.order for x in open_ended)) + 1):
            quick = [x if x.closed else x.planned(order=order, tolerance=np.inf) for x in exact]
            misses = truth - total(quick, centre + u @ axes.T)
            correction = np.linalg.solve(_powers(design), misses[: len(design)])
            if np.abs(misses - _powers(u) @ correction).max() < POSTERIOR_ERROR / 2:
                return cls(quick, centre, np.linalg.inv(axes), correction)
        return None

    def values(self, points: Array, exact: Callable[[Array], Array]) -> Array:
        """Return the values, by `exact` for points that are far from the centre."""
        u, values = (points - self.centre) @ self.inverse.T, np.empty(len(points))
        near = np.linalg.norm(u, axis=1) < np.sqrt(len(self.centre)) + _MARGIN
        values[near] = total(self.integrals, points[near]) + _powers(u[near]) @ self.correction
        values[~near] = exact(points[~near])
        return values


def _pairs(size: int) -> tuple[Array, ...]:
    """Return the coordinates in each product; with many coordinates, only in the squares."""
    return np.triu_indices(size) if size <= _MOST_CROSSED else np.diag_indices(size)


def _powers(u: Array) -> Array:
    left, right = _pairs(u.shape[1])
    return np.column_stack([np.ones(len(u)), u, u[:, left] * u[:, right]])

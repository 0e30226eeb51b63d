"""A polynomial, for the thousands of values that sampling asks for near one point.

With many groups the posterior is narrow and the log marginal is smooth across it, so a polynomial
through a few values gives all the others. Where that would take too many terms, a rule with very
few nodes is used, and a quadratic takes its error off.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from ...hierarchy.operations import Array
from .anchor import Region
from .integrals import Integrals
from .tuning import POSTERIOR_ERROR

_CHECKS, _MOST_CROSSED, _MOST_TERMS, _MOST_DEGREE = 16, 12, 350, 8
_MARGIN = 3.5  # How far past a typical draw, in standard deviations, the shortcut is used.


def total(integrals: Sequence[Integrals], points: Array) -> Array:
    """Return the sum of all groups' log integrals at each point."""
    values = np.zeros(len(points))
    for own in integrals:
        step = max(1, 500_000 // own.block.size)
        for start in range(0, len(points), step):
            at = slice(start, start + step)
            values[at] += (own.logs(points[at]) * own.block.counts).sum(1)
    return values


@dataclass(frozen=True)
class Shortcut:
    """Unchecked `integrals`, which may be none, and a polynomial for all that they leave out.

    Each row of `terms` lists the factors of a product: a whitened coordinate, or past those a 1.
    """

    region: Region
    integrals: Sequence[Integrals]
    terms: Array
    coefficients: Array

    @classmethod
    def of(cls, exact: Sequence[Integrals], region: Region) -> "Shortcut | None":
        """Return the cheapest shortcut that agrees with `exact` at points it was not fitted to."""
        size, design, last = len(region.centre), _Design(exact, region), np.inf
        for degree in range(2, _MOST_DEGREE + 1):
            if comb(size + degree, degree) > _MOST_TERMS:
                break
            shortcut, miss = design.fitted([], _terms(size, degree))
            if miss < POSTERIOR_ERROR / 2:
                return shortcut
            if not miss < last / 2.5:
                break
            last = miss
        open_ended = [x for x in exact if not x.closed]
        if not open_ended or not all(x.predictable for x in open_ended):
            return None
        terms = _terms(size, 2)
        if size > _MOST_CROSSED:
            terms = terms[(terms[:, 0] == terms[:, 1]) | (terms[:, 1] == size)]
        for order in range(3, int(0.75 * min(x.plan.order for x in open_ended)) + 1):
            quick = [x if x.closed else x.planned(order=order, tolerance=np.inf) for x in exact]
            shortcut, miss = design.fitted(quick, terms)
            if miss < POSTERIOR_ERROR / 2:
                return shortcut
        return None

    def values(self, points: Array, exact: Callable[[Array], Array]) -> Array:
        """Return the values, by `exact` for points that are far from the centre."""
        near, values = self.region.holds(points, _MARGIN), np.empty(len(points))
        products = _products(self.region.whitened(points[near]), self.terms)
        values[near] = total(self.integrals, points[near]) + products @ self.coefficients
        values[~near] = exact(points[~near])
        return values


class _Design:
    """Exact values at fixed points, as many as are asked for. The first few are kept for checks."""

    def __init__(self, exact: Sequence[Integrals], region: Region):
        self.exact, self.region, self.values = exact, region, np.zeros(0)

    def fitted(self, integrals: Sequence[Integrals], terms: Array) -> tuple[Shortcut, float]:
        """Return a shortcut by least squares, and the most that it misses by."""
        u = self._points(_CHECKS + 2 * len(terms))
        points = self.region.place(u)
        self.values = np.append(self.values, total(self.exact, points[len(self.values) :]))
        left, products = self.values[: len(u)] - total(integrals, points), _products(u, terms)
        if not np.isfinite(left).all():
            return Shortcut(self.region, integrals, terms, np.zeros(len(terms))), np.inf
        coefficients = np.linalg.lstsq(products[_CHECKS:], left[_CHECKS:])[0]
        misses = np.abs(left - products @ coefficients)
        # The edge of the region has almost no probability, and is held to less.
        miss = max(misses[:_CHECKS].max(), misses.max() / 3)
        return Shortcut(self.region, integrals, terms, coefficients), miss

    def _points(self, count: int) -> Array:
        """Return checks in the posterior's tails, and then points that fill the whole region."""
        size = len(self.region.centre)
        u = np.random.default_rng(0).standard_normal((count, size))
        share = (np.arange(count) * 0.6180339887 + 0.5) % 1
        radius = (np.sqrt(size) + _MARGIN) * np.sin(np.pi / 2 * share ** (2 / (1 + size)))
        radius[:_CHECKS] = np.sqrt(size) + np.linspace(-0.5, 2.5, _CHECKS)
        return u * (radius / np.linalg.norm(u, axis=1))[:, None]


def _terms(size: int, degree: int) -> Array:
    return np.array(list(combinations_with_replacement(range(size + 1), degree)))


def _products(u: Array, terms: Array) -> Array:
    return np.column_stack([u, np.ones(len(u))])[:, terms].prod(-1)

"""A polynomial, for the thousands of values that sampling asks for near one point.

With many groups the posterior is narrow and the log marginal is smooth across it, so a polynomial
through a few values gives all the others. Where that would take too many terms, a rough marginal
is used, and a quadratic takes its error off.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from ..hierarchy.operations import Array
from .region import Region

type Values = Callable[[Array], Array]  # A value for each of some points.

POSTERIOR_ERROR = 5e-3  #: What the error in a log marginal may vary by, across a posterior.
_CHECKS, _MOST_CROSSED, _MOST_TERMS, _MOST_DEGREE = 16, 12, 350, 8
_MARGIN = 3.5  # How far past a typical draw, in standard deviations, the shortcut is used.


@dataclass(frozen=True)
class Shortcut:
    """`rough` values, which may be 0, and a polynomial for all that they leave out.

    Each row of `terms` lists the factors of a product: a whitened coordinate, or past those a 1.
    """

    region: Region
    rough: Values
    terms: Array
    coefficients: Array

    @classmethod
    def of(cls, exact: Values, region: Region, rough: Iterable[Values] = ()) -> "Shortcut | None":
        """Return the first shortcut that agrees with `exact` at points it was not fitted to."""
        size, design, last = len(region.centre), _Design(exact, region), np.inf
        for degree in range(2, _MOST_DEGREE + 1):
            if comb(size + degree, degree) > _MOST_TERMS:
                break
            shortcut, miss = design.fitted(_nothing, _terms(size, degree))
            if miss < POSTERIOR_ERROR / 2:
                return shortcut
            if not miss < last / 2.5:
                break
            last = miss
        terms = _terms(size, 2)
        if size > _MOST_CROSSED:
            terms = terms[(terms[:, 0] == terms[:, 1]) | (terms[:, 1] == size)]
        for values in rough:
            shortcut, miss = design.fitted(values, terms)
            if miss < POSTERIOR_ERROR / 2:
                return shortcut
        return None

    def values(self, points: Array, exact: Values) -> Array:
        """Return the values, by `exact` for points that are far from the centre."""
        near, values = self.region.holds(points, _MARGIN), np.empty(len(points))
        products = _products(self.region.whitened(points[near]), self.terms)
        values[near] = self.rough(points[near]) + products @ self.coefficients
        values[~near] = exact(points[~near])
        return values


def _nothing(points: Array) -> Array:
    return np.zeros(len(points))


class _Design:
    """Exact values at fixed points, as many as are asked for. The first few are kept for checks."""

    def __init__(self, exact: Values, region: Region):
        self.exact, self.region, self.values = exact, region, np.zeros(0)

    def fitted(self, rough: Values, terms: Array) -> tuple[Shortcut, float]:
        """Return a shortcut by least squares, and the most that it misses by."""
        u = self._points(_CHECKS + 2 * len(terms))
        points = self.region.place(u)
        self.values = np.append(self.values, self.exact(points[len(self.values) :]))
        left, products = self.values[: len(u)] - rough(points), _products(u, terms)
        if not np.isfinite(left).all():
            return Shortcut(self.region, rough, terms, np.zeros(len(terms))), np.inf
        coefficients = np.linalg.lstsq(products[_CHECKS:], left[_CHECKS:])[0]
        misses = np.abs(left - products @ coefficients)
        # The edge of the region has almost no probability, and is held to less.
        miss = max(misses[:_CHECKS].max(), misses.max() / 3)
        return Shortcut(self.region, rough, terms, coefficients), miss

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

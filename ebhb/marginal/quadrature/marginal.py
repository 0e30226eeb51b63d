"""The marginal of independent groups, as a product of small integrals."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from ...errors import Declined
from ...hierarchy.affine import NONE, Affine
from ...hierarchy.effects import EffectSpace
from ...hierarchy.operations import Array
from ...hierarchy.structure import Structure
from ...hierarchy.terms import Term
from ..contract import Marginal
from ..laws import Law
from ..newton import information_at, whitening
from .conditionals import Conditionals
from .integrals import Integrals
from .layout import Block, Groups
from .shortcut import Shortcut, total
from .staged import Staged
from .tuning import POSTERIOR_ERROR, checked

MOST_EFFECTS = 3
_TABLE_COSTS = (0, 20, 1_000, 30_000)  # Microseconds for a group's laws, by its number of effects.
_WORTH_A_SHORTCUT = 200  # Microseconds a value.


class Grouped(Marginal):
    """A marginal that is made of the integrals of blocks, and can check and retune them."""

    cost: float = cached_property(lambda self: sum(x.cost for x in self.integrals))  # type: ignore[assignment]
    _error: float | None = None

    @cached_property
    def integrals(self) -> list[Integrals]:
        """Every block's integrals. They are laid out when first used."""
        return self._lay_out()

    def _lay_out(self) -> list[Integrals]:
        raise NotImplementedError

    def using(self, integrals: list[Integrals]) -> Self:
        """Return a copy with other integrals."""
        other = copy.copy(self)
        other.integrals, other.cost = integrals, sum(x.cost for x in integrals)
        return other

    def value(self, point: Array) -> float:
        return float(self.values(point[None])[0])

    def refined(self, points: Array, covariance: Array | None = None) -> Self | None:
        points = np.atleast_2d(points)
        posterior = covariance is None and len(points) > 1
        if posterior and not all(x.closed or x.anchor for x in self.integrals):
            points = self._surrounded(points)
        results = [checked(x, points, posterior) for x in self.integrals]
        same = all(new is old for (new, _), old in zip(results, self.integrals, strict=True))
        other = self if same else self.using([new for new, _ in results])
        other._error = sum(error for _, error in results)
        other.exact = other._error < 10 * POSTERIOR_ERROR
        return None if same else other

    def _surrounded(self, points: Array) -> Array:
        """Add points two standard deviations along each axis, if `points` leave directions out."""
        centre = np.median(points, axis=0)
        if len(points) > 2 * len(centre):
            return points
        axes = 2 * self._axes(centre).T
        return np.vstack([points, centre + axes, centre - axes])

    def _axes(self, centre: Array) -> Array:
        """Return in columns the posterior's axes, as the curvature at `centre` has them."""
        bounded, gradient = self.structure.hyper.bounded, self.value_and_gradient(centre)[1]
        return whitening(
            information_at(self, centre, gradient, bounded) + np.diag(bounded), bounded
        )

    def notes(self) -> dict[str, float]:
        return {} if self._error is None else {"integration_error": self._error}


def differences(values: Callable[[Array], Array], point: Array) -> Array:
    """Return a gradient by central differences, with steps of about 0.003 standard errors."""
    steps, height = np.full(len(point), 1e-3), values(point[None])[0]
    for _ in range(4):
        ahead, behind = np.split(values(point + np.vstack([np.diag(steps), -np.diag(steps)])), 2)
        gradient = (ahead - behind) / (2 * steps)
        bend = np.nan_to_num(np.abs(ahead + behind - 2 * height), nan=1.0, posinf=1.0)
        if (bend < 1e-4).all():
            break
        steps = np.where(bend < 1e-4, steps, steps * np.sqrt(1e-5 / bend))
    return gradient


def check_groups(space: EffectSpace, terms: Sequence[Term], groups: Groups) -> None:
    """Decline groups that are too large, and densities without the derivatives that are needed."""
    largest = groups.sizes.max(initial=0)
    kernels = [Staged(term, space) for term in terms]
    limit = MOST_EFFECTS - any(kernel.kinked for kernel in kernels)
    if largest > limit:
        tied = groups.label == groups.sizes.argmax()
        names = ", ".join(repr(name) for name, at in space.slices.items() if tied[at].any())
        raise Declined(
            f"the rows tie {largest:,} continuous effects together ({names}), and a group may have "
            f"at most {limit}" + (" when its density has corners" if limit < MOST_EFFECTS else "")
        )
    for kernel in kernels:
        _ = kernel.newton, kernel.scores


def lay_out(
    space: EffectSpace, terms: Sequence[Term], groups: Groups, continuous: Array
) -> list[Integrals]:
    """Return a block for each size of group, among those whose coordinates are `continuous`."""
    sizes = np.bincount(groups.label, continuous).astype(int)
    return [
        Integrals.of(groups.block(space, terms, np.flatnonzero(sizes == size)))
        for size in range(1, MOST_EFFECTS + 1)
        if (sizes == size).any()
    ]


def plain(
    space: EffectSpace, terms: Sequence[Term], labels: list[Array], size: int
) -> list[Integrals]:
    """Return a block for the rows without effects, which have these labels, if there are any."""
    if all((x == NONE).all() for x in labels):
        return []
    return [Integrals.of(Block(space, terms, labels, np.zeros((size, 0), dtype=int)))]


class Product(Grouped):
    """A marginal that is the product of its blocks' integrals."""

    def values(self, points: Array) -> Array:
        return total(self.integrals, points)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = 0.0, np.zeros(len(point))
        for integrals in self.integrals:
            block, (logs, scores) = integrals.block, integrals.scores(point)
            if scores is None:
                return self.value(point), differences(self.values, point)
            value += (logs * block.counts).sum()
            gradient += block.pullback(point, scores, block.counts)
        return float(value), gradient

    def draw(self, points: Array, rng: np.random.Generator) -> Array:
        theta = np.empty((len(points), self.space.size))
        for integrals in self.integrals:
            if integrals.block.effects:
                wanted = np.broadcast_to(True, (len(points), len(integrals.block.cell)))
                integrals.draw(points, rng, wanted, theta)
        return theta


class Quadrature(Product):
    """Adaptive quadrature for independent groups with one to three continuous effects each.

    Each group's integral is found by Gauss-Hermite rules about its mode, of rising order until
    the rule's own error estimate is negligible. Groups with several modes, heavy tails or corners
    are integrated by adaptive panels instead.
    """

    name = "quadrature"
    _shortcut: Shortcut | None = None

    def __init__(self, structure: Structure):
        super().__init__(structure)
        for effect in structure.effects:
            if effect.discrete or effect.has_point_mass:
                raise Declined(f"{effect.name!r} is not continuous")
        self.space = structure.space()
        self._terms = [*structure.likelihood_terms, *self.space.prior_terms]
        self._groups = Groups(self._terms, self.space.size)
        check_groups(self.space, self._terms, self._groups)

    @property
    def law_cost(self) -> float:
        blocks = [x.block for x in self.integrals]
        return 3 * self.cost + sum(len(x.counts) * _TABLE_COSTS[x.effects] for x in blocks)

    def _lay_out(self) -> list[Integrals]:
        space, terms, groups = self.space, self._terms, self._groups
        labels = [np.where(x == NONE, 0, NONE) for x in groups.of_rows]
        return lay_out(space, terms, groups, ~space.discrete) + plain(space, terms, labels, 1)

    def values(self, points: Array) -> Array:
        if self._shortcut is None:
            return super().values(points)
        return self._shortcut.values(points, super().values)

    def refined(self, points: Array, covariance: Array | None = None) -> Self | None:
        other, points = super().refined(points, covariance), np.atleast_2d(points)
        if other is not None:
            other._shortcut = None
            if covariance is None and other.cost > _WORTH_A_SHORTCUT:
                centre = np.median(points, axis=0)
                other._shortcut = Shortcut.of(other.integrals, centre, other._axes(centre))
        elif self._shortcut is not None:
            miss = np.abs(self.values(points) - super().values(points)).max()
            if not miss < 2 * POSTERIOR_ERROR:
                other = self.using(self.integrals)
                other._shortcut = None
            self._error = (self._error or 0.0) + float(miss)
        return other

    def affine_laws(self, targets: Sequence[Affine], points: Array) -> list[Law | None]:
        conditionals = Conditionals(self.space, self.integrals, points)
        return [conditionals.law(target) for target in targets]

    def laws(self, targets: Sequence[Term], points: Array) -> list[Law | None]:
        own = Conditionals(self.space, self.integrals, points)
        return [own.law(x.predictors[0]) if x.is_affine else own.curved(x) for x in targets]

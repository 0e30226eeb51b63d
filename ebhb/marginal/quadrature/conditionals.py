"""The exact conditional laws of linear functions of one group's effects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from ...hierarchy.affine import NONE, Affine
from ...hierarchy.effects import EffectSpace
from ...hierarchy.operations import Array
from ..laws import Law, Merged, Normal, Scaled
from .integrals import Integrals
from .integrand import Integrand
from .layout import columns, digest, distinct, mixed, touched
from .rules import Plan, locate, slices
from .tables import Gathered, Table, Tabled

_TABLE_TOLERANCE = 1e-7


class Conditionals:
    """The conditionals of all groups at some points."""

    def __init__(self, space: EffectSpace, integrals: Sequence[Integrals], points: Array):
        self.space, self.points = space, points
        self.blocks = [_Block(x, points) for x in integrals if x.block.effects]
        self._block, self._group = np.full((2, space.size + 1), NONE)
        for number, own in enumerate(self.blocks):
            members = own.integrals.block.members
            self._block[members], self._group[members] = number, np.arange(len(members))[:, None]

    def law(self, target: Affine, merge: bool = True) -> Law | None:
        """Return the law of `target`, unless one of its rows has the effects of several groups."""
        first, rows, others = touched([target], len(target))
        block, group = self._block[first], self._group[first]
        if ((self._block[others] != block[rows]) | (self._group[others] != group[rows])).any():
            return None
        parts: list[Law] = []
        chosen = []
        for number in np.flatnonzero(np.bincount(block + 1)) - 1:
            chosen.append(np.flatnonzero(block == number))
            own = target if len(chosen[-1]) == len(target) else target.take(chosen[-1])
            if number == NONE:
                (value,) = self.space.known([own.offset()])(self.points)
                parts.append(Normal(value, np.zeros(1)))
            else:
                parts.append(self.blocks[number].law(own, group[chosen[-1]], merge))
        return Gathered.of(parts, chosen) if parts else None


class _Block:
    def __init__(self, integrals: Integrals, points: Array):
        self.integrals, self.points = integrals, points
        self._table = cache(self._tabulate)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return self.integrals.moments(self.points)

    def law(self, target: Affine, groups: Array, merge: bool) -> Law:
        block, count = self.integrals.block, len(self.points)
        parts, cells = columns(target, block.position, block.effects), block.cell[groups]
        if merge and (block.size < len(block.cell) or len(groups) > len(block.cell)):
            key = mixed(cells)
            for part in parts:
                key = mixed(key ^ digest(part))
            first, inverse = distinct(key)
            if len(first) < len(key):
                return Merged(self.law(target.take(first), groups[first], False), inverse)
        offset, *slopes = block.space.known(parts)(self.points)
        mean, covariance = (x[..., cells] for x in self.moments)
        if block.effects == 1:
            (slope,), mean, var = slopes, mean[0], covariance[0, 0]
            table: Callable[[], Table] = self._table
            index = cells + block.size * np.arange(count)[:, None]
        else:
            slope = np.sqrt(sum(x**2 for x in slopes))
            direction = np.where(slope > 0, slopes / slope, np.eye(block.effects)[:, :1, None])
            mean = (direction * mean).sum(0)
            var = np.einsum("ipr,ijpr,jpr->pr", direction, covariance, direction)
            table = cache(lambda: self._tabulate(cells, direction))
            index = np.arange(mean.size).reshape(mean.shape)
        if self.integrals.plan.quadratic:
            return Normal(offset + slope * mean, slope**2 * var)
        return Scaled(Tabled(mean, var, table, index), offset, slope)

    def _tabulate(self, cells: Array | None = None, direction: Array | None = None) -> Table:
        """Tabulate every cell's one effect, or else the chosen cells' effects along directions."""
        size, tables = self.integrals.block.size, []
        plan = replace(self.integrals.plan, tolerance=_TABLE_TOLERANCE)
        with np.errstate(all="ignore"):
            for first, own, f in self.integrals.batches(self.points):
                if cells is not None and direction is not None:
                    along = direction[:, first // size :][:, : len(own)].reshape(f.effects, -1)
                    f = f.take((cells + size * np.arange(len(own))[:, None]).ravel())
                    f = f.turned(_reflection(along))
                tables += [table for _, chunk in f.chunks(50) for table in _tables(chunk, plan)]
        return Table.join(tables)


def _tables(f: Integrand, plan: Plan) -> list[Table]:
    frame, crowded, rivals = locate(f, plan)
    cells = np.arange(f.size)
    return [
        Table.of(x.panels) for x in slices(f, cells, cells, frame, (crowded, rivals), plan, 1.0)
    ]


def _reflection(direction: Array) -> Array:
    """Return orthonormal axes, the first of which is `direction`."""
    identity = np.eye(len(direction))[..., None]
    sign = np.where(direction[0] < 0, -1.0, 1.0)
    normal = direction + sign * identity[0]
    return sign * (normal[:, None] * normal / (1 + np.abs(direction[0])) - identity)

"""The integrals of a block's cells at given points: values, gradients, moments and draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...hierarchy.operations import Array
from .integrand import ROWS, Integrand
from .layout import Block
from .loops import members
from .modes import Frame
from .rules import FIRST_ORDER, Plan, integrate
from .sums import NodeSum, Solved

_HOPELESS = 1e-2  # A cell with a larger error is all rounding, and has no value.
_REACH = 6.0  # Standard deviations beyond a typical point.
_CALL = 15_000  # The overhead of one more rule, in rows times nodes.


@dataclass(frozen=True)
class Anchor:
    """Each cell's frame as a linear function of the point, which spares the search for modes.

    `base` holds the centres and then the Cholesky factors, whose diagonals are logarithms.
    """

    point: Array
    base: Array
    slopes: Array
    whitening: Array

    def reaches(self, points: Array) -> Array:
        """Tell which points are within the region that the frames were fitted for."""
        distance = np.linalg.norm((points - self.point) @ self.whitening, axis=-1)
        return distance < np.sqrt(len(self.point)) + _REACH

    def frames(self, points: Array, effects: int) -> Frame:
        flat = self.base + ((points - self.point) @ self.slopes).reshape(-1, *self.base.shape)
        flat = flat.transpose(1, 0, 2).reshape(len(self.base), -1)
        diagonal = flat[effects :: effects + 1]
        np.exp(diagonal, out=diagonal)
        return Frame(flat[:effects], flat[effects:].reshape(effects, effects, -1))


@dataclass(frozen=True, eq=False)
class Integrals:
    """A block, and how to integrate it. Results have a row for each point and a column a cell.

    Attributes
    ----------
    grid : for discrete effects, all the values that they take together, in columns.
    log_weights : their log probabilities, if the block has no prior of its own.
    """

    block: Block
    plan: Plan
    anchor: Anchor | None = None
    grid: Array | None = None
    log_weights: Array | float = 0.0

    @classmethod
    def of(cls, block: Block) -> "Integrals":
        """Plan for a block of continuous effects."""
        search = bool(block.effects) and not block.concave
        return cls(block, Plan(search=search, quadratic=block.quadratic, kinked=block.kinked))

    @property
    def closed(self) -> bool:
        """Whether the integrals have no error at all."""
        return self.grid is not None or self.plan.quadratic or not self.block.effects

    @cached_property
    def cost(self) -> float:
        """About how many microseconds a value takes."""
        d, plan = self.block.effects, self.plan
        if self.closed:
            return 80 + 0.004 * self.block.effort * (
                4**d if self.grid is None else self.grid.shape[1]
            )
        if plan.kinked:
            return 700 * d + 0.005 * self.block.effort * 180**d
        nodes = (plan.order or FIRST_ORDER[d]) ** d
        if self.anchor is None or plan.search:
            # In several dimensions, most groups go on to higher rules.
            return (
                400 * d + 0.003 * self.block.effort * (nodes + 15) * (1 + 4 * plan.search * d) * d
            )
        return 80 * d + 0.003 * self.block.effort * nodes

    def batches(self, points: Array) -> Iterator[tuple[int, Array, Integrand]]:
        """Yield runs of points that are evaluated together, each after its first cell's number."""
        step = max(1, ROWS // self.block.rows)
        for start in range(0, len(points), step):
            own = points[start : start + step]
            yield start * self.block.size, own, self.block.integrand(own)

    def solve(self, points: Array) -> Iterator[Solved]:
        """Yield solutions that cover every cell. Those of point i are numbered from i × cells."""
        for first, own, f in self.batches(points):
            for solved in self._solve(own, f):
                solved.cells = solved.cells + first
                yield solved

    def _solve(self, points: Array, f: Integrand, cells: Array | None = None) -> Iterator[Solved]:
        frames = None if self.anchor is None else self.anchor.frames(points, f.effects)
        if cells is not None:
            f, frames = f.take(cells), frames and frames[cells]
        if self.grid is None:
            yield from integrate(f, self.plan, frames)
            return
        for at, chunk in f.chunks(self.grid.shape[1]):
            x = np.repeat(self.grid[..., None], chunk.size, axis=-1)
            yield NodeSum(chunk, np.arange(at.start, at.stop), x, self.log_weights)

    def logs(self, points: Array) -> Array:
        """Return the log integrals."""
        if self.anchor is not None and not (near := self.anchor.reaches(points)).all():
            found = np.empty((len(points), self.block.size))
            found[~near] = Integrals.of(self.block).logs(points[~near])
            if near.any():
                found[near] = self.logs(points[near])
            return found
        logs = np.empty(len(points) * self.block.size)
        for solved in self.solve(points):
            logs[solved.cells] = _whole(solved)
        return logs.reshape(len(points), -1)

    def audit(self, points: Array) -> tuple[Array, Array, float]:
        """Return the log integrals, their estimated errors, and the work that they took."""
        logs, errors = np.empty((2, len(points) * self.block.size))
        work = 0.0
        for solved in self.solve(points):
            logs[solved.cells], errors[solved.cells] = _whole(solved), solved.error
            work += solved.work + _CALL
        return logs.reshape(len(points), -1), errors.reshape(len(points), -1), work

    def scores(self, point: Array) -> tuple[Array, list[Array] | None]:
        """Return the log integrals at one point, and what `Block.pullback` needs.

        By Fisher's identity, that is the conditional mean of each row's derivatives. It fails
        where a density jumps, and the scores are then None.
        """
        if self.anchor is not None and not self.anchor.reaches(point):
            return Integrals.of(self.block).scores(point)
        logs, totals, jumps = np.empty(self.block.size), self.block.blank_scores(), False
        for solved in self.solve(point[None]):
            logs[solved.cells] = _whole(solved)
            jumps |= solved.jumps
            for f, _, x, weight in solved.nodes():
                f.add_scores(x, weight, totals)
        return logs, None if jumps else totals

    def moments(self, points: Array) -> tuple[Array, Array]:
        """Return the effects' means and covariances, with effects along the leading axes."""
        d, size = self.block.effects, len(points) * self.block.size
        origin, sums = np.full((d, size), np.nan), np.zeros((d + d * d, size))
        for solved in self.solve(points):
            for _, cells, x, weight in solved.nodes():
                # Deviations are taken from a likely value, so that the variance does not cancel.
                total = weight.sum(0)
                order = np.argsort(total) if len(cells) != solved.f.size else slice(None)
                new = np.isnan(origin[0, cells[order]]) & (total[order] > 0)
                origin[:, cells[order][new]] = ((x * weight).sum(1) / total)[:, order][:, new]
                x = np.where(weight > 0, x - origin[:, None, cells], 0.0)
                first = x * weight
                second = np.einsum("ikc,jkc->ijc", first, x).reshape(d * d, -1)
                for line, values in zip(sums, [*first.sum(1), *second], strict=True):
                    np.add.at(line, cells, values)
        shift = sums[:d]
        covariance = sums[d:].reshape(d, d, -1) - shift[:, None] * shift
        return (origin + shift).reshape(d, len(points), -1), covariance.reshape(
            d, d, len(points), -1
        )

    def draw(self, points: Array, rng: np.random.Generator, wanted: Array, theta: Array) -> None:
        """Draw into `theta` the effects of the groups that are `wanted` at each point."""
        block = self.block
        # Nodes only bound the density for rejection, which takes few, and suits only mild shapes.
        tolerance, order = max(self.plan.tolerance, 1e-5), self.plan.order or 9
        rough = self.planned(tolerance=tolerance, order=order, drawing=True)
        repeated = bool((points == points[0]).all())
        step = len(points) if repeated else max(1, ROWS // block.rows)
        for start in range(0, len(points), step):
            own = points[start : start + (1 if repeated else step)]
            point, group = np.nonzero(wanted[start : start + step])
            cells = block.cell[group] + (0 if repeated else point * block.size)
            counts = np.bincount(cells, minlength=len(own) * block.size)
            needed, requests = np.flatnonzero(counts), np.argsort(cells, kind="stable")
            starts, x = (
                np.append(0, np.cumsum(counts[needed])),
                np.empty((block.effects, len(cells))),
            )
            chosen = None if len(needed) == len(counts) else needed
            for solved in rough._solve(own, block.integrand(own), chosen):
                settled = np.flatnonzero(solved.settled)
                at, _, local = members(starts, solved.cells[settled])
                run = max(1, ROWS * solved.f.size // max(solved.f.rows, 1))
                for first in range(0, len(at), run):
                    part = slice(first, first + run)
                    x[:, requests[at[part]]] = solved.draw(rng, settled[local[part]])
            theta[start + point[:, None], block.members[group]] = x.T

    def anchored(self, points: Array) -> "Integrals":
        """Return the same integrals with frames predicted for the region that `points` cover."""
        centre, d = np.median(points, axis=0), self.block.effects
        _, spreads, axes = np.linalg.svd(
            (points - centre) / np.sqrt(len(points)), full_matrices=False
        )
        steps = (spreads[:, None] * axes)[spreads > 1e-12 * spreads[0]] / 2
        mean, covariance = self.moments(np.vstack([centre, centre + steps, centre - steps]))
        if not np.isfinite(covariance).all() or not len(steps):
            return self
        try:
            factor = np.linalg.cholesky(covariance.transpose(2, 3, 0, 1))
        except np.linalg.LinAlgError:
            return self
        flat = np.concatenate([mean, factor.transpose(2, 3, 0, 1).reshape(d * d, *mean.shape[1:])])
        flat[d :: d + 1] = np.log(flat[d :: d + 1])
        flat = flat.transpose(1, 0, 2)
        ahead, behind = np.split(flat[1:].reshape(2 * len(steps), -1), 2)
        slopes = np.linalg.pinv(steps) @ (ahead - behind) / 2
        return replace(self, anchor=Anchor(centre, flat[0], slopes, np.linalg.pinv(2 * steps)))

    def planned(self, **changes: float | bool) -> "Integrals":
        """Return the same integrals under a changed plan."""
        return replace(self, plan=replace(self.plan, **changes))  # type: ignore[arg-type]


def _whole(solved: Solved) -> Array:
    log = solved.log + solved.f.constant
    # The logs of a gamma or beta prior with huge shapes cancel, and leave rounding error.
    error = solved.error + 1e-15 * (np.abs(solved.log) - np.abs(log))
    hopeless = error > _HOPELESS
    return np.where(hopeless & (log > -np.inf), np.nan, log) if hopeless.any() else log

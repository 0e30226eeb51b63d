"""Integrates cells: by Gauss-Hermite rules of rising order, and by panels where those fail.

Every evaluation checks its own error, so a value depends on nothing but the point and the `Plan`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import factorial

from ...hierarchy.operations import Array
from .integrand import Integrand
from .modes import Frame, all_modes, ascend, normal_frame
from .panels import Panels, subdivide

#: By the number of effects: the nodes along each axis, at first and at most.
FIRST_ORDER, LAST_ORDER = {1: 15, 2: 11, 3: 9}, {1: 100, 2: 100, 3: 35}
_LOOSER = {1: 1, 2: 10, 3: 300}  # Digits cost more in more dimensions.
_AROUND = np.array([-7, -2.4, 0, 2.4, 7])[:, None]
_TAIL = 4  # The degrees of freedom of the Student-t that proposes draws.

type Nodes = tuple[Integrand, Array, Array, Array]  # Cells, their numbers, nodes and probabilities.


@dataclass(frozen=True)
class Plan:
    """How to integrate.

    Attributes
    ----------
    tolerance : the error allowed in a cell's log integral.
    order : the nodes along each axis of the first rule, or 0 for the usual number.
    search : whether to look for further modes.
    nested : whether cells with several effects may fall back on one effect at a time.
    """

    tolerance: float = 1e-9
    order: int = 0
    search: bool = True
    quadratic: bool = False
    kinked: bool = False
    nested: bool = True


class Solved(ABC):
    """The integrals of the cells of `f`, which have the numbers `cells`.

    `log` leaves out `f.constant`. A later `Solved` replaces cells that are not `settled`.
    """

    f: Integrand
    cells: Array
    log: Array
    error: Array
    work: int  #: The rows times the nodes that were evaluated.
    jumps: bool = False

    @abstractmethod
    def nodes(self) -> Iterator[Nodes]:
        """Yield nodes with their conditional probabilities. A cell may come more than once."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """Draw the effects of each cell."""


class Summed(Solved):
    """A weighted sum over given nodes. It is exact for effects that take no other values."""

    def __init__(self, f: Integrand, cells: Array, x: Array, log_weights: Array | float = 0.0):
        self.f, self.cells, self.x, self.work = f, cells, x, f.rows * x.shape[1]
        weight = f.log(x)
        weight += log_weights
        self.top = np.maximum(weight.max(0), -1e300)
        weight -= self.top
        total = np.exp(weight, out=weight).sum(0)
        weight /= np.maximum(total, 1.0)
        self.weight, self.log = weight, self.top + np.log(total)
        self.error = np.zeros(f.size)

    def nodes(self) -> Iterator[Nodes]:
        yield self.f, self.cells, self.x, self.weight

    def draw(self, rng: np.random.Generator) -> Array:
        chosen = (self.weight.cumsum(0)[:-1] < rng.random(self.f.size)).sum(0)
        return self.x[:, chosen, np.arange(self.f.size)]


@cache
def _hermite(order: int, effects: int) -> tuple[Array, Array, Array]:
    """Return a product rule's nodes, its log weights for dx, and its last few Hermite functions."""
    line, weights = hermite_e.hermegauss(order)
    index = np.indices((order,) * effects).reshape(effects, -1)
    degrees = np.arange(order - max(2, 1 + order // 8), order)
    last = (hermite_e.hermevander(line, order - 1)[:, degrees] / np.sqrt(factorial(degrees))).T
    log_weights = (np.log(weights) + line**2 / 2)[index].sum(0)
    return line[index][..., None], log_weights[:, None], last * np.sqrt(weights / weights.sum())


class _Hermite(Summed):
    """A Gauss-Hermite rule in each cell's frame.

    With n nodes it is exact if the root of the density is a sum of the first n Hermite functions,
    so the share that falls on the last few of them measures its error.
    """

    def __init__(self, f: Integrand, cells: Array, frame: Frame, order: int, exact: bool = False):
        self.u, self.log_weights, last = _hermite(order, f.effects)
        super().__init__(f, cells, frame.place(self.u), self.log_weights)
        self.frame, self.exact, self.settled = frame, exact, np.ones(f.size, dtype=bool)
        self.log += frame.log_volume
        if not exact:
            root = np.sqrt(self.weight)
            for axis in range(f.effects):
                shares = (last @ root.reshape(order**axis, order, -1)) ** 2
                self.error += shares.reshape(-1, f.size).sum(0)

    def nodes(self) -> Iterator[Nodes]:
        keep = np.flatnonzero(self.settled)
        if len(keep) == self.f.size:
            yield from super().nodes()
        elif 4 * len(keep) > 3 * self.f.size:
            yield (
                self.f,
                self.cells,
                np.nan_to_num(self.x),
                np.where(self.settled, self.weight, 0.0),
            )
        elif len(keep):
            yield self.f.take(keep), self.cells[keep], self.x[..., keep], self.weight[:, keep]

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw by rejection from a Student-t, under a bound that is read off the nodes."""
        d, size = self.frame.centre.shape
        if self.exact:
            return self.frame.place(rng.standard_normal((d, 1, size)))[:, 0]

        def proposal(u: Array) -> Array:
            return -(_TAIL + d) / 2 * np.log1p((u**2).sum(0) / _TAIL)

        ratio = (self.weight * np.exp(-self.log_weights - proposal(self.u))).max(0)
        bound = np.log((1.1 + 0.15 * d) * ratio) + self.log - self.frame.log_volume
        result = self.frame.centre.copy()
        cells = np.flatnonzero(self.settled & np.isfinite(bound))
        for turn in range(200):
            if not len(cells):
                break
            f = self.f if len(cells) == size else self.f.take(cells)
            shape = (min(2 + 2 * turn, 64), len(cells))
            spread = -np.log(rng.random(shape) * rng.random(shape)) / 2  # χ² on 4 degrees, over 4.
            u = rng.standard_normal((d, *shape)) / np.sqrt(spread)
            x = self.frame[cells].place(u)
            excess = f.log(x) - proposal(u) - bound[cells]
            accepted = excess > np.log(rng.random(shape))
            result[:, cells] = x[:, accepted.argmax(0), np.arange(len(cells))]
            # A proposal above the bound shows it to be too low: it is raised, and the cell redrawn.
            highest = excess.max(0)
            bound[cells] += np.where(highest > 0, highest + 0.1, 0.0)
            cells = cells[(highest > 0) | ~accepted.any(0)]
        return result


class Sliced(Solved):
    """Panels along the first effect, with the others integrated anew at each node."""

    def __init__(
        self,
        f: Integrand,
        cells: Array,
        frame: Frame,
        rivals: tuple[Array, Frame],
        plan: Plan,
        power: float = 1.5,
    ):
        self.f, self.cells, self.frame, self.work = f, cells, frame, 0
        self.inner = replace(plan, order=0, nested=False, tolerance=max(plan.tolerance, 1e-9))
        centre, scale = frame.centre[0], frame.spread
        cell, places = f.breaks(centre, scale)
        around = rivals[1].centre[0] + rivals[1].spread * _AROUND
        breaks = np.append(cell, np.tile(rivals[0], len(_AROUND))), np.append(places, around)
        tolerance = plan.tolerance * (1 if f.effects == 1 else 100)
        self.panels: Panels = subdivide(self._line, centre, scale, breaks, tolerance, power)
        self.log, self.error, self.jumps = self.panels.log, self.panels.error, self.panels.jumps
        if len(cell):
            sides = places + 1e-8 * scale[cell] * np.array([[-1], [1]])
            heights = np.exp(self._line(cell, sides) - self.log[cell]) * scale[cell]
            gaps = np.abs(heights[1] - heights[0])
            self.jumps |= bool((gaps > 1e-9 + 1e-3 * heights.max(0)).any())

    def _line(self, cells: Array, x: Array) -> Array:
        if self.f.effects == 1:
            f = self.f.take(cells)
            self.work += f.rows * len(x)
            return np.concatenate([sub.log(x[None, :, at]) for at, sub in f.chunks(len(x))], 1)
        log = np.empty(x.size)
        for solved in self._given(np.tile(cells, len(x)), x.ravel()):
            log[solved.cells] = np.where(solved.log < np.inf, solved.log, -np.inf)
            self.work += solved.work
        return log.reshape(x.shape)

    def _given(self, cells: Array, first: Array) -> Iterator[Solved]:
        """Integrate the other effects, from where the frame expects them."""
        step = max(1, 200_000 * self.f.size // self.f.rows)
        for start in range(0, len(cells), step):
            at = slice(start, start + step)
            frame = self.frame[cells[at]]
            slope = (frame.factor[1:] * frame.factor[0]).sum(1) / frame.spread**3
            score = np.clip((first[at] - frame.centre[0]) / frame.spread, -6, 6)
            guess = frame.centre[1:] + slope * frame.spread**2 * score
            f = self.f.take(cells[at]).given(first[at])
            for solved in integrate(f, self.inner, start=guess):
                solved.cells = solved.cells + start
                yield solved

    def nodes(self) -> Iterator[Nodes]:
        x, weight, cell = self.panels.x, self.panels.weight, self.panels.cell
        if self.f.effects == 1:
            keep = np.flatnonzero(weight.max(0) > 1e-30)
            if len(keep):
                cell = cell[keep]
                yield self.f.take(cell), self.cells[cell], x[None, :, keep], weight[:, keep]
            return
        node, panel = np.nonzero(weight > 1e-14)
        x, weight, cell = x[node, panel], weight[node, panel], cell[panel]
        for solved in self._given(cell, x):
            for _, at, others, share in solved.nodes():
                full = np.concatenate([np.broadcast_to(x[at], (1, *share.shape)), others])
                yield self.f.take(cell[at]), self.cells[cell[at]], full, share * weight[at]

    def draw(self, rng: np.random.Generator) -> Array:
        x = np.empty((self.f.effects, self.f.size))
        x[0] = self.panels.draw(rng)
        if self.f.effects > 1:
            for solved in self._given(np.arange(self.f.size), x[0]):
                x[1:, solved.cells] = solved.draw(rng)
        return x


def locate(f: Integrand, plan: Plan, start: Array | None = None) -> tuple[Frame, Array, Frame]:
    """Return each cell's frame, and the cells and frames of further modes."""
    start = np.zeros((f.effects, f.size)) if start is None else start
    if plan.search:
        return all_modes(f, start, plan.kinked)
    frame, none = ascend(f, start, plan.kinked)[0], np.zeros(0, dtype=int)
    return frame, none, frame[none]


def integrate(
    f: Integrand, plan: Plan, expected: Frame | None = None, start: Array | None = None
) -> Iterator[Solved]:
    """Yield solutions for all cells. `expected` frames are tried before any mode is sought."""
    d = f.effects
    order = 2 if plan.quadratic or not d else plan.order or FIRST_ORDER[d]
    for at, chunk in f.chunks(order**d):
        cells = np.arange(at.start, at.stop)
        if not d:
            yield Summed(chunk, cells, np.zeros((0, 1, chunk.size)))
        elif plan.quadratic:
            yield _Hermite(chunk, cells, normal_frame(chunk), order, exact=True)
        elif expected is None or plan.search or plan.kinked:
            near = start if expected is None else expected.centre
            yield from _afresh(chunk, cells, plan, order, None if near is None else near[:, at])
        else:
            yield from _as_expected(chunk, cells, expected[at], plan, order)


def _as_expected(
    f: Integrand, cells: Array, frame: Frame, plan: Plan, order: int
) -> Iterator[Solved]:
    higher = _higher(order, f.effects)
    for nodes in (order, higher)[: 1 + (f.effects == 1)]:
        solved = _Hermite(f, cells, frame, nodes, exact=plan.tolerance == np.inf)
        solved.settled = solved.error <= plan.tolerance * _LOOSER[f.effects]
        solved.settled &= np.isfinite(solved.log)
        yield solved
        if not len(rest := np.flatnonzero(~solved.settled)):
            return
        f, cells, frame = f.take(rest), cells[rest], frame[rest]
    yield from _afresh(f, cells, plan, higher, None)


def _higher(order: int, effects: int) -> int:
    return 2 * order + 1 if effects == 1 else order + 2 * (order // 4) + 2


def _afresh(
    f: Integrand, cells: Array, plan: Plan, order: int, start: Array | None
) -> Iterator[Solved]:
    d = f.effects
    frame, crowded, rivals = locate(f, plan, start)
    can_slice = d == 1 or plan.nested
    hard = np.full(f.size, plan.kinked and can_slice and d > 1)
    if plan.kinked and d == 1:
        cell, places = f.breaks(frame.centre[0], frame.spread)
        hard[cell[np.abs(places - frame.centre[0, cell]) < 8 * frame.spread[cell]]] = True
    hard[crowded] = can_slice
    # Where even the mode has no density, or cannot be found, more nodes will not help.
    lost = ~np.isfinite(frame.centre.sum(0) + frame.factor.sum((0, 1)))
    waiting = np.flatnonzero(~hard | lost)
    while len(waiting):
        last, failed = _higher(order, d) > LAST_ORDER[d], []
        subset = f if len(waiting) == f.size else f.take(waiting)
        for at, chunk in subset.chunks(order**d):
            own = waiting[at]
            solved = _Hermite(chunk, cells[own], frame[own], order)
            solved.work += 12 * chunk.rows
            if not last or d == 1 or (d == 2 and plan.nested):
                allowed = plan.tolerance * _LOOSER[d] * (100 if last and d > 1 else 1)
                solved.settled = solved.error <= allowed + 1e-15 * np.abs(solved.log)
                solved.settled |= lost[own] | ~np.isfinite(solved.log)
            failed.append(own[~solved.settled])
            yield solved
        waiting, order = np.concatenate(failed), _higher(order, d)
        if last:
            hard[waiting] = True
            break
    if len(rest := np.flatnonzero(hard & ~lost)):
        yield from slices(f, cells, rest, frame, (crowded, rivals), plan)


def slices(
    f: Integrand,
    cells: Array,
    chosen: Array,
    frame: Frame,
    rivals: tuple[Array, Frame],
    plan: Plan,
    power: float = 1.5,
) -> Iterator[Sliced]:
    """Integrate the `chosen` cells by panels, a few at a time."""
    for at, chunk in f.take(chosen).chunks(200):
        own = chosen[at]
        near = np.isin(rivals[0], own)
        theirs = np.searchsorted(own, rivals[0][near]), rivals[1][near]
        yield Sliced(chunk, cells[own], frame[own], theirs, plan, power)

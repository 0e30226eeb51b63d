"""Integrals as weighted sums over nodes, above all those of Gauss-Hermite rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import factorial

from ...hierarchy.operations import Array
from .integrand import Integrand
from .modes import Frame

type Nodes = tuple[Integrand, Array, Array, Array]  # Cells, their numbers, nodes and probabilities.


class Solved(ABC):
    """The integrals of the cells of `f`, which have the numbers `cells`.

    `log` leaves out `f.constant`. A later `Solved` replaces cells that are not `settled`.
    """

    f: Integrand
    cells: Array
    log: Array
    error: Array
    settled: Array
    work: int  #: The rows times the nodes that were evaluated.
    jumps: bool = False

    @abstractmethod
    def nodes(self) -> Iterator[Nodes]:
        """Yield nodes with their conditional probabilities. A cell may come more than once."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, chosen: Array) -> Array:
        """Draw the effects of the `chosen` cells of `f`, which may repeat."""


class NodeSum(Solved):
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
        self.error, self.settled = np.zeros(f.size), np.ones(f.size, dtype=bool)

    def nodes(self) -> Iterator[Nodes]:
        yield self.f, self.cells, self.x, self.weight

    def draw(self, rng: np.random.Generator, chosen: Array) -> Array:
        node = (self.weight[:-1, chosen].cumsum(0) < rng.random(len(chosen))).sum(0)
        return self.x[:, node, chosen]


@cache
def _hermite(order: int, effects: int) -> tuple[Array, Array, Array]:
    """Return a product rule's nodes, its log weights for dx, and its last few Hermite functions."""
    line, weights = hermite_e.hermegauss(order)
    index = np.indices((order,) * effects).reshape(effects, -1)
    degrees = np.arange(order - max(2, 1 + order // 8), order)
    last = (hermite_e.hermevander(line, order - 1)[:, degrees] / np.sqrt(factorial(degrees))).T
    log_weights = (np.log(weights) + line**2 / 2)[index].sum(0)
    return line[index][..., None], log_weights[:, None], last * np.sqrt(weights / weights.sum())


class Hermite(NodeSum):
    """A Gauss-Hermite rule in each cell's frame.

    With n nodes it is exact if the root of the density is a sum of the first n Hermite functions,
    so the share that falls on the last few of them measures its error.
    """

    def __init__(self, f: Integrand, cells: Array, frame: Frame, order: int, exact: bool = False):
        self.u, self.log_weights, last = _hermite(order, f.effects)
        super().__init__(f, cells, frame.place(self.u), self.log_weights)
        self.frame, self.exact = frame, exact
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

    def draw(self, rng: np.random.Generator, chosen: Array) -> Array:
        """Draw by rejection from a Student-t, under a bound that is read off the nodes."""
        d = self.f.effects
        if self.exact:
            return self.frame[chosen].place(rng.standard_normal((d, 1, len(chosen))))[:, 0]
        bound, result = self._bound[chosen], self.frame.centre[:, chosen]
        waiting = np.flatnonzero(np.isfinite(bound))
        for turn in range(200):
            if not len(waiting):
                break
            cells, shape = chosen[waiting], (min(2 + 2 * turn, 64), len(waiting))
            spread = -np.log(rng.random(shape) * rng.random(shape)) / 2  # χ² on 4 degrees, over 4.
            u = rng.standard_normal((d, *shape)) / np.sqrt(spread)
            x = self.frame[cells].place(u)
            excess = self.f.take(cells).log(x) - _proposal(u) - bound[waiting]
            accepted = excess > np.log(rng.random(shape))
            result[:, waiting] = x[:, accepted.argmax(0), np.arange(len(waiting))]
            # A proposal above the bound shows it to be too low: it is raised, and the cell redrawn.
            highest = excess.max(0)
            bound[waiting] += np.where(highest > 0, highest + 0.1, 0.0)
            waiting = waiting[(highest > 0) | ~accepted.any(0)]
        return result

    @cached_property
    def _bound(self) -> Array:
        ratio = (self.weight * np.exp(-self.log_weights - _proposal(self.u))).max(0)
        return np.log((1.1 + 0.15 * self.f.effects) * ratio) + self.log - self.frame.log_volume


def _proposal(u: Array) -> Array:
    """Return the log density, less a constant, of a Student-t on 4 degrees of freedom."""
    return -(4 + len(u)) / 2 * np.log1p((u**2).sum(0) / 4)

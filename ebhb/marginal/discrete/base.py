"""What the ways of summing share, above all a search that gets past a mixture's saddles."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ...hierarchy.affine import Affine
from ...hierarchy.kernel import Kernel, Program
from ...hierarchy.operations import Array
from ...hierarchy.structure import Structure
from ...hierarchy.terms import Term
from ..contract import Marginal
from ..laws import Law
from ..newton import Objective, climb
from ..optimise import Optimum
from ..starts import generic_starts

_STARTS = 12
_BUDGET = 4e6  # Microseconds for rough climbs, at about sixty gradients each.


class Summed(Marginal):
    """A marginal over discrete effects. It is built from a structure and its `effect_space`."""

    name = "discrete"

    @abstractmethod
    def laws(self, targets: Sequence[Term], points: Array) -> list[Law | None]: ...

    def affine_laws(self, targets: Sequence[Affine], points: Array) -> list[Law | None]:
        program = Program()
        identity = Kernel(program, [value := program.input()], value)
        return self.laws([Term("", identity, (x,), (), np.arange(len(x))) for x in targets], points)

    def starts(self) -> list[Array]:
        return spread_starts(self.structure)

    def maximum(self, starts: Sequence[Array], max_iterations: int) -> Optimum:
        best = promising(self, starts, self.structure.hyper.bounded, max_iterations)
        return super().maximum(best, max_iterations)

    def with_data(
        self, values: Mapping[str, Array] | None = None, kept: Mapping[str, Array] | None = None
    ) -> Marginal:
        return type(self)(self.structure.with_data(values, kept), self.space)  # type: ignore[call-arg]


def spread_starts(structure: Structure) -> list[Array]:
    """Return the usual starts and more, in which the elements of each vector differ."""
    hyper, rng = structure.hyper, np.random.default_rng(0)
    usual = generic_starts(structure)
    data = [x.value for x in structure.observations if not x.discrete and x.size]
    starts = []
    for number in range(_STARTS):
        start = usual[number % len(usual)] + hyper.bounded * rng.normal(0, 1.0, hyper.size)
        for variable in hyper.variables:
            at = hyper.slices[variable.name]
            free = np.flatnonzero(~hyper.bounded[at]) + at.start
            levels = (np.arange(len(free)) + rng.uniform(0.1, 0.9, len(free))) / max(len(free), 1)
            if data and number % 2 and len(free):
                start[free] = np.quantile(data[0].ravel()[:: 1 + data[0].size // 5000], levels)
                # Ordered values go on from the first by the logarithms of their gaps.
                if len(free) == 1 < at.stop - at.start:
                    start[free] = data[0].mean() - data[0].std()
            else:
                start[free] += 3 * (levels - 0.5)
        starts.append(start)
    return [*usual, *starts]


def promising(
    objective: Objective, starts: Sequence[Array], bounded: Array, max_iterations: int
) -> list[Array]:
    """Climb roughly from as many starts as is affordable, and list the highest point reached."""
    if len(starts) == 1:
        return list(starts)
    heights = np.nan_to_num(objective.values(np.array(starts)), nan=-np.inf, neginf=-np.inf)
    count = int(np.clip(_BUDGET / (120 * objective.cost), 2, 10))
    order = [i for i in np.argsort(-heights)[:count] if np.isfinite(heights[i])]
    tops = [
        climb(objective, starts[i], bounded, min(60, max_iterations), tolerance=1e-4) for i in order
    ]
    return [x.point for x in sorted(tops, key=lambda x: -x.value)[:1]] or list(starts)

"""The log density of each row given all the others and the hyperparameters, with no refit.

Exactly, it is log m(y) - log m(y without the row), which costs a pass over the data for each row.
But a row that has one predictor x needs only that predictor's conditional law q, as the density
is 1 / E[1 / f(y | x)] under q.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ..errors import Declined
from ..hierarchy.operations import Array
from ..hierarchy.structure import Structure
from ..hierarchy.terms import Term
from ..marginal.contract import Marginal
from ..marginal.laws import Law, Normal, Sampled

_SCORES = np.arange(-6.0, 6.1, 0.75)
_UNFINISHED = 3e-4  # The share of an integral in its outermost nodes, beyond which it is not used.
_CELLS = 500_000
_MOST_FOLDS = 12


class Rows:
    """The observed rows of all variables, numbered end to end."""

    def __init__(self, structure: Structure):
        if structure.potentials or not structure.observations:
            raise Declined(
                "loo leaves out rows of observed variables, and this likelihood is, in part, a "
                "Potential. Write it as a distribution with observed=."
            )
        self.shapes = {
            x.name: x.shape[: len(x.shape) - x.rv.owner.op.ndim_supp]
            for x in structure.observations
        }
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes.values())])
        self.slices = dict(zip(self.shapes, map(slice, ends[:-1], ends[1:]), strict=True))
        self.count = int(ends[-1])

    def without(self, rows: Array | int) -> dict[str, Array]:
        """Return the masks that leave `rows` out, for `with_data`."""
        kept = np.ones(self.count, dtype=bool)
        kept[rows] = False
        return {name: kept[at] for name, at in self.slices.items()}


def by_removal(marginal: Marginal, rows: Rows, row: int, points: Array, whole: Array) -> Array:
    """Return one row's log density at `points`, where log m of all the data is `whole`."""
    return whole - marginal.with_data(kept=rows.without(row)).values(points)


def by_conditionals(marginal: Marginal, rows: Rows, points: Array) -> Array:
    """Return log densities of shape (points, rows), with NaN where there is no shortcut."""
    found = np.full((len(points), rows.count), np.nan)
    try:
        terms = marginal.structure.likelihood_terms
        if marginal.space is not marginal.structure.space():
            terms = [
                t
                for x in marginal.structure.observations
                for t in marginal.space.likelihood_terms(x)
            ]
    except Declined:
        return found
    for name, at in rows.slices.items():
        own = [term for term in terms if term.source == name]
        if len(own) != 1 or len(own[0]) != at.stop - at.start or len(own[0].predictors) > 1:
            continue
        step = max(1, _CELLS // len(own[0]))
        reader = _Reader(marginal, own[0], rows, at.start + own[0].owner)
        for start in range(0, len(points), step):
            found[start : start + step, reader.numbers] = reader(points[start : start + step])
    return found


class _Reader:
    def __init__(self, marginal: Marginal, term: Term, rows: Rows, numbers: Array):
        self.marginal, self.term, self.rows, self.numbers = marginal, term, rows, numbers
        self.known = marginal.space.known(term.knowns) if term.knowns else lambda points: []

    def __call__(self, points: Array) -> Array | float:
        knowns, kernel = self.known(points), self.term.kernel
        density = kernel.derivatives(())
        if not self.term.predictors:
            return density(*knowns)[0]
        (law,) = self.marginal.affine_laws(self.term.predictors, points)
        if law is None or law.atoms or isinstance(law, Sampled):
            return np.nan
        law = law.take(np.arange(len(self.term)))
        if isinstance(law, Normal):
            return self._normal(law, knowns)
        logs = np.stack([-density(law.at_score(z), *knowns)[0] - z**2 / 2 for z in _SCORES])
        total = special.logsumexp(logs, axis=0)
        finished = np.maximum(logs[0], logs[-1]) < total + np.log(_UNFINISHED)
        found = np.where(finished, special.logsumexp(-(_SCORES**2) / 2) - total, np.nan)
        # A row that says most of what is known about its group leaves q far from its own absence.
        for fold in self._folds(np.flatnonzero(~finished.all(0))):
            found[:, fold] = self._by_ratio(law, fold, points, knowns)
        return found

    def _normal(self, law: Normal, knowns: list[Array]) -> Array:
        """Take the row's parabola out of q, and integrate the row against what is left."""
        kernel = self.term.kernel
        value, slope, bend = kernel.derivatives((), (0,), (0, 0))(law.mean, *knowns)
        left = 1 + bend * law.var
        parabola = value + np.log(left) / 2 - slope**2 * law.var / left / 2
        if not kernel.vanishes((0, 0, 0)):
            scores, weights = np.polynomial.hermite_e.hermegauss(16)
            total = 0.0
            for z, weight in zip(scores, weights / weights.sum(), strict=True):
                step = z * np.sqrt(law.var)
                own = kernel.derivatives(())(law.mean + step, *knowns)[0]
                total += weight * np.exp(own - value - slope * step - bend * step**2 / 2)
            parabola = parabola + np.log(total)
        return np.where(left > 1e-8, parabola, np.nan)

    def _folds(self, doubtful: Array) -> Iterator[Array]:
        """Split rows so that no two of one group are together, if the groups are independent."""
        if self.marginal.name not in ("conjugate", "quadrature") or not len(doubtful):
            return
        rows, effects, _ = self.term.predictors[0].slopes()
        # The first coordinate names the group only if no other is tied to it.
        if len(np.unique(rows)) < len(rows) or len(self.marginal.structure.effects) > 1:
            return
        if len(self.marginal.structure.effects[0].shape) > 1:
            return
        group = np.full(len(self.term), -1)
        group[rows] = effects
        for _ in range(_MOST_FOLDS):
            if not len(doubtful):
                return
            first = np.unique(group[doubtful], return_index=True)[1]
            # Two halves, so that some data always remain.
            yield from filter(len, np.array_split(doubtful[first], 2))
            doubtful = np.delete(doubtful, first)

    def _by_ratio(self, law: Law, fold: Array, points: Array, knowns: list[Array]) -> Array | float:
        """Bayes' rule at any x: the density is f(y | x) q(x | without the row) / q(x)."""
        other = self.marginal.with_data(kept=self.rows.without(self.numbers[fold]))
        (absent,) = other.affine_laws([self.term.predictors[0].take(fold)], points)
        if absent is None:
            return np.nan
        own = law.take(fold)
        low, middle, high = (own.at_score(z) for z in (-0.01, 0.0, 0.01))
        inputs = [x if x.shape[-1] == 1 else x[..., fold] for x in knowns]
        value = self.term.kernel.derivatives(())(middle, *inputs, rows=fold)[0]
        mass = absent.cdf(high) - absent.cdf(low)
        return np.where(mass > 1e-9, value + np.log(mass / (own.cdf(high) - own.cdf(low))), np.nan)

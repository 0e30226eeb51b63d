"""The mixing weights that maximise a likelihood, by the constrained Newton method (Wang 2007)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ...errors import ConvergenceError, DataError
from ...hierarchy.operations import Array
from ...marginal.quadrature.integrand import Integrand

_KEPT = 50_000_000  # Likelihoods that are stored; any more are computed at each pass.
_CERTIFICATE = 1e-10


class Likelihoods:
    """The likelihood of each cell at each value in a grid, scaled so that its largest is 1."""

    def __init__(self, f: Integrand, grid: Array):
        self.grid, self._chunks = grid, list(f.chunks(len(grid)))
        self.levels, self.best, self._kept = np.empty(f.size), np.empty(f.size, dtype=int), []
        for at, chunk in self._chunks:
            log = self._log(chunk, grid)
            self.best[at], self.levels[at] = log.argmax(0), log.max(0)
            if at.stop * len(grid) <= _KEPT:
                log -= self.levels[at]
                self._kept.append(np.exp(log, out=log))
        self.constant = self.levels + np.concatenate([x.constant for _, x in self._chunks])

    def blocks(self, chosen: Array | slice = slice(None)) -> Iterator[tuple[slice, Array]]:
        """Yield runs of cells, and their likelihoods at the chosen values, in rows."""
        for number, (at, chunk) in enumerate(self._chunks):
            if number < len(self._kept):
                yield at, self._kept[number][chosen]
            else:
                yield at, np.exp(self._log(chunk, self.grid[chosen]) - self.levels[at])

    @staticmethod
    def _log(f: Integrand, values: Array) -> Array:
        return f.log(np.broadcast_to(values[None, :, None], (1, len(values), f.size)))


@dataclass(frozen=True)
class Mixing:
    """Weights at positions in a grid.

    `excess` is the certificate: the log likelihood is within groups × excess of the grid's best.
    """

    positions: Array
    weights: Array
    value: float
    excess: float
    iterations: int


def best_weights(
    likelihoods: Likelihoods, counts: Array, max_iterations: int, start: Mixing | None = None
) -> Mixing:
    """Return the maximum. Each step adds the values that would help most, and drops idle ones."""
    size, shares = len(likelihoods.grid), counts / counts.sum()
    if not np.isfinite(likelihoods.constant).all():
        raise DataError(
            "Some groups' data are impossible at every value in the grid. Check the data against "
            "their distribution, or pass a wider grid=."
        )
    positions, weights = (
        _cover(likelihoods, shares) if start is None else (start.positions, start.weights)
    )
    for iteration in range(max_iterations + 1):
        fitted, gradient = np.empty(len(counts)), np.zeros(size)
        for at, block in likelihoods.blocks():
            fitted[at] = np.maximum(weights @ block[positions], 1e-300)
            gradient += block @ (shares[at] / fitted[at])
        excess = float(gradient.max() - 1)
        if excess < _CERTIFICATE or iteration == max_iterations:
            break
        padded = np.pad(gradient, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((gradient > 1) & (gradient >= padded[:-2]) & (gradient > padded[2:]))
        wider = np.union1d(positions, peaks)
        current = np.zeros(len(wider))
        current[np.searchsorted(wider, positions)] = weights
        hessian, ratios = np.zeros((len(wider), len(wider))), []
        for at, block in likelihoods.blocks(wider):
            ratios.append(np.minimum(block / fitted[at], 1e100, out=block))
            scaled = block * np.sqrt(shares[at])
            hessian += scaled @ scaled.T
        step = _newton(hessian, gradient[wider], current) - current
        change, slope = np.concatenate([step @ x for x in ratios]), step @ gradient[wider]
        for length in 0.5 ** np.arange(60):
            # No group may lose nearly all its likelihood: Newton steps win it back slowly.
            if (
                length * change.min() > -0.9
                and shares @ np.log1p(length * change) >= length * slope / 4 - 1e-16
            ):
                break
        weights = current + length * step
        positions, weights = wider[weights > 0], weights[weights > 0] / weights.sum()
    if not excess < 1e3 * _CERTIFICATE:
        raise ConvergenceError(
            f"The nonparametric prior was not found in {max_iterations} iterations: its "
            f"certificate is {excess:.2g}, and should be 0. Raise max_iterations."
        )
    value = counts @ (np.log(fitted) + likelihoods.constant)
    return Mixing(positions, weights, float(value), max(excess, 0.0), iteration)


def _cover(likelihoods: Likelihoods, shares: Array) -> tuple[Array, Array]:
    """Return a few weighted values, among which every cell has one that suits it."""
    positions = np.unique(np.quantile(likelihoods.best, np.linspace(0, 1, 9), method="nearest"))
    for _ in range(30):
        nearest = np.hstack([block.max(0) for _, block in likelihoods.blocks(positions)])
        if not len(missed := likelihoods.best[nearest < 0.2]):
            break
        spread = np.linspace(0, 1, len(positions))
        positions = np.union1d(positions, np.quantile(np.unique(missed), spread, method="nearest"))
    weights = sum(
        block @ (shares[at] / block.sum(0)) for at, block in likelihoods.blocks(positions)
    )
    return positions, np.asarray(weights)


def _newton(hessian: Array, gradient: Array, current: Array) -> Array:
    """Return the weights, not negative, that maximise the quadratic model of the likelihood.

    The objective has the sum of the weights subtracted, which makes that sum 1 at the maximum.
    """
    norms = np.maximum(np.sqrt(np.diag(hessian)), 1e-150)
    values, vectors = np.linalg.eigh(hessian / np.outer(norms, norms))
    # A little damping towards the current weights copes with values that are nearly the same.
    root = np.sqrt(np.maximum(values, 0.0) + 1e-13)
    pull = vectors.T @ ((gradient - 1) / norms) / root
    matrix = root[:, None] * vectors.T
    weights = nnls(matrix, matrix @ (current * norms) + pull, maxiter=100 * len(norms))[0] / norms
    return weights / weights.sum()

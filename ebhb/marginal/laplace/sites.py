"""Expectation propagation: each row's kernel is replaced by the parabola that fits it on average.

A Laplace approximation fits each row at one point. Fitting it across the spread of its predictor
removes most of the error, with the same sparse algebra and a one-dimensional quadrature a row.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ...hierarchy.operations import Array
from .blocks import TermBlock, TermLocal, absolute
from .integrand import Integrand, Mode

#: For each block that is not quadratic, the slope at 0 and the weights of its rows' parabolas.
type Sites = dict[int, tuple[Array, Array]]

_CHUNK = 2**15  # Rows times nodes at a time, so that temporaries stay in the cache.
_MOST_SWEEPS = 300


def tangent_sites(mode: Mode, concave: bool = False) -> Sites:
    """Return the parabolas that touch each row at the mode, turned downwards if `concave`."""
    sites = {}
    for i, part in enumerate(mode.parts):
        if not part.block.quadratic:
            weights = absolute(part.weights) if concave else part.weights
            slope = part.slope.reshape(part.predictors.shape)
            sites[i] = (slope + (weights * part.predictors).sum(1), weights)
    return sites


def propagates(integrand: Integrand) -> bool:
    """Tell whether every row that is not quadratic has just one predictor."""
    return all(x.quadratic or (isinstance(x, TermBlock) and x.depth == 1) for x in integrand.blocks)


def surrogate(integrand: Integrand, sites: Sites) -> Integrand:
    """Return the quadratic integrand that has the sites in place of their rows."""
    blocks = [
        block.with_parabola(*sites[i]) if isinstance(block, TermBlock) and i in sites else block
        for i, block in enumerate(integrand.blocks)
    ]
    return integrand.with_blocks(blocks)


class Propagated(Mode):
    """The normal law that the sites give, and the estimate of log m that goes with it.

    At a fixed point the estimate is stationary in the sites, so its gradient holds them still.
    """

    def __init__(self, integrand: Integrand, c: Array, sites: Sites, found: Mode, nodes: int):
        self.__dict__.update(found.__dict__)
        self.sites, self._nodes = sites, nodes
        self._rows = {i: _Rows(integrand.blocks[i].at(c), found, i, sites[i]) for i in sites}
        #: The change that each site asks for, and the largest such in standard deviations.
        self.changes: Sites = {}
        self.distance = 0.0
        for i, rows in self._rows.items():
            log_ratio, self.changes[i], distance = rows.match(nodes)
            self.value += log_ratio
            self.distance = float(np.maximum(self.distance, distance))

    def gradient(self) -> Array:
        return super().gradient() + sum(x.in_knowns(self._nodes) for x in self._rows.values())


def propagate(
    integrand: Integrand, c: Array, sites: Sites, nodes: int, tolerance: float
) -> Propagated | None:
    """Update all sites at once until they settle. None means that they do not."""
    best, damping, last_step = None, 1.0, None
    for _ in range(_MOST_SWEEPS):
        found = surrogate(integrand, sites).peak(c)
        state = found and Propagated(integrand, c, sites, found, nodes)
        if state is None or not np.isfinite(state.value + state.distance):
            damping, last_step = damping / 2, None
            if best is None or damping < 0.01:
                return None
        elif state.distance < tolerance:
            return state
        else:
            # Aitken's rule: overshooting shortens the step, and creeping lengthens it.
            step = np.concatenate([x.standardised for x in state._rows.values()])
            if last_step is not None and (change := last_step - step).any():
                damping = np.clip(damping * (last_step @ change) / (change @ change), 0.2, 1.3)
            best, last_step = state, step
        sites = {
            i: (slope + damping * best.changes[i][0], weights + damping * best.changes[i][1])
            for i, (slope, weights) in best.sites.items()
        }
    return None


class _Rows:
    """One block's predictors under the current normal law, tilted by their true kernels."""

    def __init__(self, true: TermLocal, found: Mode, index: int, site: tuple[Array, Array]):
        part = found.parts[index]
        self._true, self._mean = true, part.predictors[0]
        self._variance = np.maximum(part.covariances(found.factor.inverse)[0, 0], 0.0)
        self._sd = np.sqrt(self._variance)
        self._slope, self._weight = part.slope, site[1][0, 0]
        self._height = 0.5 * (self._mean @ (site[0][0] + self._slope))

    def _tilted(
        self, nodes: int, *orders: tuple[int, ...]
    ) -> Iterator[tuple[slice, Array, Array, list]]:
        """Yield chunks of rows with their log normalisers, weights at the nodes, and `orders`."""
        x, log_weights = _rule(nodes)
        function = self._true.block.kernel.derivatives((), *orders)
        for first in range(0, len(self._mean), _CHUNK // nodes):
            rows = slice(first, first + _CHUNK // nodes)
            knowns = (k[rows] if k.ndim else k for k in self._true.knowns)
            away = x * self._sd[rows]
            value, *others = function(self._mean[rows] + away, *knowns, rows=rows)
            logs = (
                value + log_weights - away * (self._slope[rows] - 0.5 * self._weight[rows] * away)
            )
            top = logs.max(0)
            weights = np.exp(logs - top)
            total = weights.sum(0)
            yield rows, top + np.log(total), weights / total, others

    def match(self, nodes: int) -> tuple[float, tuple[Array, Array], float]:
        """Return the log of the rows' correction factors, the sites' changes, and their size."""
        x = _rule(nodes)[0].ravel()
        log_ratio, (mean, square) = -self._height, np.empty((2, len(self._mean)))
        for rows, logs, weights, _ in self._tilted(nodes):
            log_ratio += logs.sum()
            mean[rows], square[rows] = x @ weights, (x * x) @ weights
        # In units of the current sd. A far-off row is moved by no more than the nodes can see.
        precision = 1 / np.clip(square - mean * mean, 0.1, 10.0)
        self.standardised = np.concatenate([mean, precision - 1])
        slope, weight = mean * precision / self._sd, (precision - 1) / self._variance
        # Where a predictor is all but known, as at a scale of 0, moments are lost to rounding.
        known = self._variance * (1 + np.abs(self._weight) + self._slope**2) < 1e-10
        distance = np.abs(self.standardised).max(initial=0.0)
        if known.any():
            function = self._true.block.kernel.derivatives((0,), (0, 0))
            first, second = function(self._mean, *self._true.knowns)
            slope = np.where(known, first - self._slope, slope)
            weight = np.where(known, -second - self._weight, weight)
            distance = max(distance, np.abs(slope / (1 + np.abs(first)))[known].max())
        return log_ratio, ((slope + weight * self._mean)[None], weight[None, None]), distance

    def in_knowns(self, nodes: int) -> Array | float:
        """Return the gradient in c that passes through the knowns."""
        knowns = self._true.block.knowns
        if not knowns:
            return 0.0
        seeds = np.empty((len(knowns), len(self._mean)))
        for rows, _, weights, partials in self._tilted(
            nodes, *((1 + k,) for k in range(len(knowns)))
        ):
            seeds[:, rows] = [np.where(weights > 0, weights * x, 0.0).sum(0) for x in partials]
        return self._true.through_knowns(list(seeds))


@cache
def _rule(nodes: int) -> tuple[Array, Array]:
    x, weights = np.polynomial.hermite_e.hermegauss(nodes)
    return x[:, None], np.log(weights / weights.sum())[:, None]

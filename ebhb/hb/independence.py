"""Metropolis-Hastings with independent proposals, for when a gradient is dear.

With many groups the posterior of the hyperparameters is smooth and compact. A fitted proposal
then gives nearly independent draws for one value of the marginal each, where NUTS needs about
seven gradients, and the values can be computed in parallel. Every move is accepted or rejected
by the exact posterior.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from arviz_stats.base import array_stats
from scipy import special
from threadpoolctl import threadpool_limits

from ..hierarchy.operations import Array
from ..marginal.tilted import Tilted
from ..progress import progress
from .mode import Mode
from .nuts import Draws, Settings, finished
from .proposal import Proposal

_GOOD, _USABLE = 0.75, 0.25  # Importance-sampling efficiencies
_HEAVIEST_TAIL = 0.6  # Pareto k of the weights, beyond which chains stick
_CHUNK_MICROSECONDS = 100_000
_WARM_UP = 25


def sample_independent(target: Tilted, mode: Mode, settings: Settings) -> Draws | None:
    """Sample the posterior, or return None if no proposal is close enough to it."""
    bounded = target.marginal.structure.hyper.bounded
    order = np.argsort(~bounded, kind="stable")
    axes = np.empty_like(mode.axes)
    axes[order] = np.linalg.qr(mode.axes[order].T, mode="r").T
    rng = np.random.default_rng(settings.seed)

    def weigh(proposal: Proposal, count: int, label: str) -> tuple[Array, Array, Array]:
        x, density = proposal.draw(count, rng)
        with progress(label, count, settings.progressbar) as show:
            values = _evaluate(target, mode.point + x @ axes.T, settings.cores, show)
        return x, values, values - density

    proposal = Proposal(len(order), int(bounded.sum()))
    x, _, log_weights = weigh(proposal, 150, "Tuning")
    efficiency = _efficiency(log_weights)
    # A fitted proposal has many parameters, and so needs many draws to beat the plain one.
    count = max(600, 25 * len(order) * (1 + proposal.scales) // 2)
    for _ in range(3):
        if np.isnan(efficiency):
            raise KeyboardInterrupt
        if efficiency > _GOOD:
            break
        if len(x) < count:
            x, _, log_weights = weigh(proposal, count, "Tuning")
            efficiency = _efficiency(log_weights)
        if np.isnan(efficiency) or efficiency < 0.01:
            break
        candidate = proposal.fitted(
            x, np.minimum(log_weights, special.logsumexp(log_weights) - np.log(count) / 2)
        )
        new_x, _, new_weights = weigh(candidate, count, "Tuning")
        before, after = efficiency, _efficiency(new_weights)
        if not after < before:
            proposal, x, log_weights, efficiency = candidate, new_x, new_weights, after
        if after < 1.3 * before and efficiency > 0.5:
            break
    if np.isnan(efficiency):
        raise KeyboardInterrupt
    if efficiency < _USABLE:
        return None

    thin = 1 if efficiency > 0.6 else 2 if efficiency > 0.4 else 3
    warm_up = _WARM_UP if settings.tune is None else settings.tune
    steps = warm_up + thin * settings.draws
    x, values, log_weights = weigh(proposal, steps * settings.chains, "Sampling")
    complete = not np.isnan(values).any()
    if complete and _pareto_k(log_weights) > _HEAVIEST_TAIL:
        return None
    states = _metropolis(log_weights.reshape(steps, -1), rng)
    kept = states[:, warm_up + thin - 1 :: thin]
    positions = np.where(np.isnan(values[kept])[..., None], np.nan, mode.point + x[kept] @ axes.T)
    stats = {
        "diverging": np.zeros(kept.shape, dtype=bool),
        "lp": values[kept],
        "accepted": np.diff(kept, axis=1, prepend=-1) != 0,
    }
    return finished(positions, stats, settings, "independence Metropolis")


def _evaluate(target: Tilted, points: Array, cores: int, show: Callable[[int], None]) -> Array:
    """Return the target at `points`; after Ctrl-C, NaN for those that were not reached."""
    size = int(np.clip(_CHUNK_MICROSECONDS / target.cost, 4, 75))
    values = np.full(len(points), np.nan)

    def work(start: int) -> Array:
        # Each chunk starts from the same state, so the number of threads does not matter.
        with np.errstate(all="ignore"):
            return target.fork().values(points[start : start + size])

    pool = ThreadPoolExecutor(cores if target.cost > 300 else 1)
    try:
        with threadpool_limits(1):
            starts = range(0, len(points), size)
            for start, chunk in zip(starts, pool.map(work, starts), strict=True):
                values[start : start + size] = chunk
                show(start + size)
    except KeyboardInterrupt:
        pass
    finally:
        pool.shutdown(cancel_futures=True)
    return values


def _metropolis(log_weights: Array, rng: np.random.Generator) -> Array:
    """Return, for each chain and step, the number of the proposal that is the chain's state."""
    steps, chains = log_weights.shape
    handicaps = rng.standard_exponential((steps, chains))
    states = np.empty((chains, steps), dtype=int)
    for chain in range(chains):
        current, state = -np.inf, chain
        for step, (weight, handicap) in enumerate(
            zip(log_weights[:, chain].tolist(), handicaps[:, chain].tolist(), strict=True)
        ):
            # A proposal that was never evaluated is taken, and so marks the rest as missing.
            if not weight + handicap <= current:
                current, state = weight, step * chains + chain
            states[chain, step] = state
    return states


def _efficiency(log_weights: Array) -> float:
    weights = np.exp(log_weights - np.nan_to_num(log_weights.max(), nan=np.nan))
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300) / len(weights))


def _pareto_k(log_weights: Array) -> float:
    """Return the tail index of the weights, or 0 if none is large enough for it to matter."""
    weights = special.softmax(log_weights) * len(log_weights)
    if weights.max() < 20:
        return 0.0
    return float(array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1])

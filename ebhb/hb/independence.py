"""Metropolis-Hastings with independent proposals, which needs no gradients.

The posterior of the hyperparameters is smooth and has few dimensions. A fitted proposal then gives
nearly independent draws for one value of the marginal each, and the values can be computed many at
a time. Every move is accepted or rejected by the exact posterior.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import ceil

import numpy as np
from scipy import special

from ..hierarchy.operations import Array
from ..marginal.threads import mapped
from ..marginal.tilted import Tilted
from ..progress import progress
from .draws import Draws, Settings, finished
from .mode import Mode
from .proposal import Proposal
from .workers import run_jobs

_GOOD, _USABLE = 0.88, 0.25  # Importance-sampling efficiencies
_LONGEST_STAY = 6  # In kept draws: how long a chain may expect to rest at its stickiest state.
_CHUNK_MICROSECONDS, _WORTH_FORKING = 100_000, 400_000
_WARM_UP = 25
_FEW = 8  # Beyond this many hyperparameters, gradients teach a proposal more than values do.
_SLIGHT, _CARE = 45, 6  # Below these microseconds a value, chains are thinned this much more.
_DEAR = 300  # Microseconds a value, from which threads pay and trials are kept short.


def sample_independent(
    target: Tilted, mode: Mode, settings: Settings, most_thinning: int
) -> Draws | None:
    """Sample the posterior, or return None if no proposal is close enough to it."""
    bounded, rng = target.marginal.structure.hyper.bounded, np.random.default_rng(settings.seed)
    mode = _centred(target, mode, rng) if len(bounded) > _FEW else mode
    order = np.argsort(~bounded, kind="stable")
    axes = np.empty_like(mode.axes)
    axes[order] = np.linalg.qr(mode.axes[order].T, mode="r").T

    def weigh(proposal: Proposal, count: int, label: str) -> tuple[Array, Array, Array]:
        x, density = proposal.draw(count, rng)
        values = _evaluate(target, mode.point + x @ axes.T, label, settings)
        return x, values, values - density

    proposal = _tuned(Proposal(len(order), int(bounded.sum())), weigh, target.cost)
    if proposal is None:
        return None
    warm_up = _WARM_UP if settings.tune is None else settings.tune
    x, values, log_weights = weigh(
        proposal, (warm_up + settings.draws) * settings.chains, "Sampling"
    )
    thin = 1
    # A chain rests at a state for about as many steps as its weight, so thin by the greatest.
    for _ in range(most_thinning):
        if np.isnan(values).any():
            break
        needed = _greatest_weight(log_weights) / _LONGEST_STAY
        if not needed <= most_thinning:
            return None
        wanted = min(ceil(needed * (_CARE if target.cost < _SLIGHT else 1)), most_thinning)
        wanted = max(wanted, settings.thinning)
        if wanted <= thin:
            break
        more = weigh(proposal, (wanted - thin) * settings.draws * settings.chains, "Sampling")
        x, values, log_weights = map(
            np.concatenate, zip((x, values, log_weights), more, strict=True)
        )
        thin = wanted
    steps = warm_up + thin * settings.draws
    states = _metropolis(log_weights.reshape(steps, -1), rng)
    kept = states[:, warm_up + thin - 1 :: thin]
    positions = np.where(np.isnan(values[kept])[..., None], np.nan, mode.point + x[kept] @ axes.T)
    stats = {
        "diverging": np.zeros(kept.shape, dtype=bool),
        "lp": values[kept],
        # With a fresh momentum, as a Hamiltonian sampler would have it.
        "energy": rng.chisquare(len(order), kept.shape) / 2 - values[kept],
        "accepted": np.diff(kept, axis=1, prepend=-1) != 0,
    }
    return finished(positions, stats, settings, "independence Metropolis")


def _centred(target: Tilted, mode: Mode, rng: np.random.Generator) -> Mode:
    """Return the normal law whose gradients best match the posterior's, around the mode."""
    size, fork = len(mode.point), target.fork()
    x = rng.standard_normal((3 * size, size))
    x = np.vstack([x, -x])
    slopes = np.array([fork.value_and_gradient(mode.point + mode.axes @ z)[1] for z in x])
    if not np.isfinite(slopes).all():
        return mode
    slopes = slopes @ mode.axes
    precision = -np.linalg.lstsq(x, slopes)[0]
    values, vectors = np.linalg.eigh((precision + precision.T) / 2)
    root = vectors / np.sqrt(np.maximum(values, 0.25))
    return Mode(mode.point + mode.axes @ root @ root.T @ slopes.mean(0), mode.axes @ root, True)


def _tuned(proposal: Proposal, weigh: Callable, cost: float) -> Proposal | None:
    """Refit the proposal to its own weighted draws until it is good, or stops improving."""

    def trial(candidate: Proposal, count: int) -> tuple[Array, Array, float]:
        x, values, log_weights = weigh(candidate, count, "Tuning")
        if np.isnan(values).any():
            raise KeyboardInterrupt
        weights = special.softmax(log_weights)
        return x, log_weights, float(np.nan_to_num(1 / (weights @ weights) / count))

    # A fit has many parameters, and so needs many draws to beat the plain proposal.
    count = max(600 if cost > _DEAR else 1500, 12 * proposal.size * (1 + proposal.scales))
    x, log_weights, efficiency = trial(proposal, 200 if cost > _DEAR else 500)
    for _ in range(3):
        if efficiency > _GOOD or efficiency < 0.005:
            break
        if len(x) < count:
            x, log_weights, efficiency = trial(proposal, count)
        ceiling = special.logsumexp(log_weights) - np.log(count) / 2
        candidate = proposal.fitted(x, np.minimum(log_weights, ceiling))
        before, attempt = efficiency, trial(candidate, count)
        # The plain proposal looks better than it is until it meets a long tail.
        if attempt[2] > (0.8 if not proposal.conditionals else 1.0) * before:
            proposal, (x, log_weights, efficiency) = candidate, attempt
        if 0.5 < efficiency < 1.3 * before:
            break
    return proposal if efficiency > _USABLE else None


def _greatest_weight(log_weights: Array) -> float:
    """Return the largest importance weight, as a multiple of their mean."""
    return float(len(log_weights) * special.softmax(log_weights).max())


def _evaluate(target: Tilted, points: Array, label: str, settings: Settings) -> Array:
    """Return the target at `points`; after Ctrl-C, NaN for those that were not reached."""
    size = int(np.clip(_CHUNK_MICROSECONDS / target.cost, 4, 75 if target.cost > _DEAR else 1000))
    values, starts = np.full(len(points), np.nan), range(0, len(points), size)

    def work(start: int, tick: Callable[[], None] = lambda: None) -> Array:
        tick()
        # Each chunk starts from the same state, so the number of cores does not matter.
        return target.fork().values(points[start : start + size])

    with progress(label, len(starts), settings.progressbar) as show, suppress(KeyboardInterrupt):
        chunks: Iterable[Array | None]
        # A Gaussian marginal takes its points one by one, and holds the GIL.
        if target.marginal.name == "gaussian" and target.cost * len(points) > _WORTH_FORKING:
            chunks = run_jobs([partial(work, x) for x in starts], settings.cores, show)
        else:
            chunks = mapped(work, starts) if target.cost > _DEAR else map(work, starts)
        for done, chunk in enumerate(chunks):
            if chunk is None:
                break
            values[done * size : (done + 1) * size] = chunk
            show(done + 1)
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

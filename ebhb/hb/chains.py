"""Samples a `Target` in several chains, by the quickest kernel that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..progress import progress
from .draws import Draws, Settings, finished
from .hamiltonian import Plan, pilot, run_hamiltonian
from .target import Target
from .workers import run_jobs


def planned(target: Target, settings: Settings) -> Plan | None:
    """Return a plan for the Hamiltonian kernel, or None if NUTS is needed."""
    # Whatever the density compiles is compiled before any fork, and so once.
    target.fork().density(np.zeros(target.size))
    return None if settings.nuts else pilot(target.fork(), settings)


def sample_target(
    target: Target, plan: Plan | None, settings: Settings, acceptance: float
) -> Draws:
    """Sample on every core. `acceptance` is the rate at which NUTS aims, if there is no `plan`.

    Each chain has a seed of its own, so the number of cores does not matter. Ctrl-C returns the
    draws made so far.
    """
    steps = settings.draws
    if plan is None:
        # Imported here because nutpie takes longer to load than most fits to run.
        from .nuts import TUNE, run_nuts

        steps += settings.tuning(TUNE)

    def sample(seed: int, tick: Callable[[], None]) -> Draws:
        chain = replace(settings, chains=1, seed=seed)
        if plan is None:
            return run_nuts(target.fork(), chain, acceptance, tick)
        return run_hamiltonian(target.fork(), plan, chain, tick)

    seeds = np.random.SeedSequence(settings.seed).generate_state(settings.chains).tolist()
    with progress("Sampling", settings.chains * steps, settings.progressbar) as show:
        jobs = [partial(sample, seed) for seed in seeds]
        done = run_jobs(jobs, settings.cores, show, lambda x: x.interrupted)
    return _joined([x for x in done if x is not None], settings)


def _joined(done: Sequence[Draws], settings: Settings) -> Draws:
    if not done:
        raise KeyboardInterrupt
    size = (len(done), settings.draws)
    positions = np.full((*size, done[0].positions.shape[-1]), np.nan)
    stats = {name: np.zeros(size, x.dtype) for name, x in done[0].stats.items()}
    for chain, draws in enumerate(done):
        length = draws.positions.shape[1]
        positions[chain, :length] = draws.positions[0]
        for name, values in draws.stats.items():
            stats[name][chain, :length] = values[0]
    return finished(positions, stats, settings, done[0].kernel)

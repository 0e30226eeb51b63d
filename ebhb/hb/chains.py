"""Samples a `Target` by the quickest kernel that suits it."""

from collections.abc import Callable

from .draws import Draws, Settings
from .hamiltonian import pilot, run_hamiltonian
from .nuts import run_nuts
from .target import Target
from .workers import run_chains


def sample_target(target: Target, settings: Settings, acceptance: float) -> Draws:
    """Sample on every core. `acceptance` is the rate at which NUTS aims, if it is needed."""
    # The pilot also compiles what the density needs before any fork, and so once.
    plan = pilot(target.fork(), settings)

    def sample(chain: Settings, tick: Callable[[], None]) -> Draws:
        if plan is None:
            return run_nuts(target.fork(), chain, acceptance, tick)
        return run_hamiltonian(target.fork(), plan, chain, tick)

    tuning = settings.tuning(target.tune) if plan is None else 0
    return run_chains(sample, settings, tuning + settings.draws)

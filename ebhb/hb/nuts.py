"""Runs nutpie's NUTS on a density that is written in Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from ..errors import ConvergenceError
from ..hierarchy.operations import Array

type Density = Callable[[Array], tuple[float, Array]]

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True)
class Settings:
    """How to sample. None leaves a choice to the sampler; `attempt` counts earlier failures."""

    draws: int
    tune: int | None
    chains: int
    cores: int
    seed: int
    target_accept: float | None = None
    progressbar: bool = True
    attempt: int = 0

    def acceptance(self, usual: float = 0.8) -> float:
        """Return the target acceptance rate, which rises with each attempt."""
        return self.target_accept or (usual, 0.95, 0.99)[min(self.attempt, 2)]

    def tuning(self, usual: int) -> int:
        """Return the number of tuning steps, which rises with each attempt."""
        return usual * (1 + 2 * self.attempt) if self.tune is None else self.tune


@dataclass(frozen=True)
class Draws:
    """Positions of shape (chain, draw, coordinate), and statistics of shape (chain, draw)."""

    positions: Array
    stats: Mapping[str, Array]
    kernel: str = "NUTS"
    interrupted: bool = False


def run_nuts(
    density: Density,
    size: int,
    settings: Settings,
    tune: int = 150,
    acceptance: float = 0.8,
    expand: Callable[[Array], Array] = np.copy,
) -> Draws:
    """Sample, on one thread, a density of `size` coordinates that is roughly standard normal.

    `expand` maps a draw to the vector, also of `size`, to keep. Ctrl-C returns the draws so far.
    """
    errors: list[Exception] = []

    @np.errstate(all="ignore")
    def safe(x: Array) -> tuple[float, Array]:
        # An exception here would become a Rust panic.
        try:
            value, gradient = density(x)
            return float(value), gradient
        except Exception as error:
            errors.append(error)
            return np.nan, np.zeros(size)

    model = from_pyfunc(
        size,
        lambda: safe,
        lambda *_: lambda x: {"x": expand(x)},
        [np.dtype(float)],
        [(size,)],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1.5, 1.5, size),
    )
    try:
        trace = nutpie.sample(
            model,
            draws=settings.draws,
            tune=settings.tuning(tune),
            chains=settings.chains,
            cores=1,
            seed=settings.seed,
            target_accept=settings.acceptance(acceptance),
            save_warmup=False,
            progress_bar=False,
        )
    except RuntimeError as error:
        failure = ConvergenceError(f"NUTS could not start near the posterior mode: {error}")
        raise (errors[0] if errors else failure) from error
    if errors:
        raise errors[0]
    if "x" not in trace["posterior"]:
        raise KeyboardInterrupt
    stats = {ours: trace["sample_stats"][theirs].values for theirs, ours in _STATS.items()}
    return finished(trace["posterior"]["x"].values, stats, settings, "NUTS")


def finished(
    positions: Array, stats: Mapping[str, Array], settings: Settings, kernel: str
) -> Draws:
    """Keep the largest block of chains and draws without the NaN that an interruption leaves."""
    lengths = (~np.isnan(positions[..., 0])).sum(1)
    length = max(lengths, key=lambda n: n * (lengths >= n).sum(), default=0)
    if length < min(4, settings.draws):
        raise KeyboardInterrupt
    kept = np.flatnonzero(lengths >= length)
    interrupted = (len(kept), length) != (settings.chains, settings.draws)
    if interrupted:
        positions, stats = (
            positions[kept, :length],
            {name: x[kept, :length] for name, x in stats.items()},
        )
    return Draws(positions, stats, kernel, interrupted)

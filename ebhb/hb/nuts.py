"""Runs nutpie's NUTS on a density that is written in Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc
from threadpoolctl import threadpool_limits

from ..errors import ConvergenceError
from ..hierarchy.operations import Array
from ..progress import progress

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
    make_density: Callable[[], Density],
    size: int,
    settings: Settings,
    *,
    threads: bool = False,
    tune: int = 150,
    acceptance: float = 0.8,
    make_expand: Callable[[], Callable[[Array], Array]] | None = None,
) -> Draws:
    """Sample a density of `size` coordinates that is roughly standard normal.

    Each chain gets a density of its own, and with `make_expand` a function of its own that maps
    a draw to the vector, also of `size`, to keep. Chains run on `threads` only if the density
    spends most of its time without the GIL. Ctrl-C returns the draws made so far.
    """
    errors: list[Exception] = []

    def make_safe() -> Density:
        density = make_density()

        def safe(x: Array) -> tuple[float, Array]:
            # An exception here would become a Rust panic.
            try:
                with np.errstate(all="ignore"):
                    value, gradient = density(x)
                return float(value), gradient
            except Exception as error:
                errors.append(error)
                return np.nan, np.zeros(size)

        return safe

    def make_keep(*_: int) -> Callable[[Array], dict[str, Array]]:
        expand = make_expand() if make_expand else np.copy
        return lambda x: {"x": expand(x)}

    model = from_pyfunc(
        size,
        make_safe,
        make_keep,
        [np.dtype(float)],
        [(size,)],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1.5, 1.5, size),
    )
    steps = settings.tuning(tune)
    with (
        progress(
            "Sampling", settings.chains * (steps + settings.draws), settings.progressbar
        ) as show,
        threadpool_limits(1),
    ):
        try:
            trace = nutpie.sample(
                model,
                draws=settings.draws,
                tune=steps,
                chains=settings.chains,
                cores=settings.cores if threads else 1,
                seed=settings.seed,
                target_accept=settings.acceptance(acceptance),
                save_warmup=False,
                progress_bar=False,
                progress_callback=lambda chains: show(sum(x.finished_draws for x in chains)),
            )
        except RuntimeError as error:
            if errors:
                raise errors[0] from None
            raise ConvergenceError(
                f"NUTS could not start near the posterior mode: {error}"
            ) from error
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

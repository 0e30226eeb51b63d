"""Runs nutpie's NUTS on a density that is written in Python."""

from collections.abc import Callable

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from ..errors import ConvergenceError
from ..hierarchy.operations import Array
from .draws import Draws, Settings, finished
from .target import Target

TUNE = 120  # Few, since the coordinates are good already.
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


def run_nuts(
    target: Target, settings: Settings, acceptance: float, tick: Callable[[], None]
) -> Draws:
    """Sample on one thread, and call `tick` at each draw. Ctrl-C returns the draws so far."""
    size = target.size
    errors: list[Exception] = []

    @np.errstate(all="ignore")
    def safe(x: Array) -> tuple[float, Array]:
        # An exception here would become a Rust panic.
        try:
            value, gradient = target.density(x)
            return float(value), gradient
        except Exception as error:
            errors.append(error)
            return np.nan, np.zeros(size)

    @np.errstate(all="ignore")
    def keep(x: Array) -> dict[str, Array]:
        tick()
        return {"x": target.expand(x)}

    model = from_pyfunc(
        size,
        lambda: safe,
        lambda *_: keep,
        [np.dtype(float)],
        [target.expand(np.zeros(size)).shape],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1.5, 1.5, size),
    )
    try:
        trace = nutpie.sample(
            model,
            draws=settings.draws,
            tune=settings.tuning(TUNE),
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

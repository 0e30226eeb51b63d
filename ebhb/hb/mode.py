"""The posterior mode of the hyperparameters, and coordinates that are whitened there."""

from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..hierarchy.checks import impossible_rows
from ..hierarchy.operations import Array
from ..marginal.contract import Marginal
from ..marginal.newton import climb, whitening
from ..marginal.tilted import Tilted


@dataclass(frozen=True)
class Mode:
    """A posterior mode. `point + axes @ x` has roughly the posterior, for a standard normal x.

    If it is not `firm`, the density was still rising or had flattened, and `point` is the start.
    `rivals` are other modes that hold a noticeable share of the posterior.
    """

    point: Array
    axes: Array
    firm: bool
    rivals: tuple["Mode", ...] = ()
    log_mass: float = 0.0


def posterior_mode(marginal: Marginal) -> Mode:
    """Find the mode in unconstrained coordinates, where the Jacobian keeps it off the boundary."""
    target, hyper = Tilted.posterior(marginal), marginal.structure.hyper
    if not hyper.size:
        return Mode(np.zeros(0), np.zeros((0, 0)), firm=True)
    starts = np.array([*marginal.starts(), hyper.centre])
    heights = target.values(starts)
    if not np.isfinite(heights.max()):
        # A Potential may rule the usual starts out.
        rng = np.random.default_rng(0)
        starts = starts[0] + np.geomspace(0.1, 20, 200)[:, None] * rng.standard_normal(
            (200, hyper.size)
        )
        heights = target.values(starts)
    if not np.isfinite(heights.max()):
        rows = impossible_rows(marginal.structure.reading, hyper.natural(hyper.centre))
        raise DataError(
            f"The posterior density is zero wherever the search began{rows}. Check the data and "
            "any fixed values against their supports, or give the hyperparameters an initval."
        )
    order = [i for i in np.argsort(-heights) if np.isfinite(heights[i])]
    modes: list[Mode] = []
    for start in starts[order[: 3 if marginal.cost < 200 else 1]]:
        if modes and _only_rises(target, start, modes[0].point):
            continue
        top = climb(target, start, hyper.bounded, 300, tolerance=1e-4)
        axes = whitening(top.information, hyper.bounded)
        weak = np.abs(np.diag(top.information)) < 1e-3 * np.where(
            hyper.bounded, 1.0, 1e-5 * top.steepest
        )
        # A climb that stalls at a Potential's wall has still found where the mass is.
        stalled = top.iterations < 300 and np.abs(top.point[hyper.bounded]).max(initial=0) < 100
        if (
            not (top.converged or stalled)
            or weak.any()
            or np.abs(axes[hyper.bounded]).max(initial=0) > 30
        ):
            if modes and top.value < modes[0].log_mass - 20:
                continue
            return Mode(start, np.eye(hyper.size), firm=False)
        if all(np.linalg.norm(np.linalg.solve(x.axes, top.point - x.point)) > 3 for x in modes):
            modes.append(
                Mode(top.point, axes, True, log_mass=top.value + np.linalg.slogdet(axes)[1])
            )
    best, *others = sorted(modes, key=lambda x: -x.log_mass)
    rivals = tuple(x for x in others if x.log_mass > best.log_mass - 7)
    return Mode(best.point, best.axes, True, rivals, best.log_mass)


def _only_rises(target: Tilted, start: Array, top: Array) -> bool:
    """Tell whether the straight path to a known mode has no valley, and so no other mode on it."""
    path = target.values(start + np.outer(np.linspace(0, 0.95, 12), top - start))
    return bool((np.diff(path) > 0).all())

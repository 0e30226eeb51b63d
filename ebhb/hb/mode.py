"""The posterior mode of the hyperparameters, and coordinates that are whitened there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..errors import DataError
from ..hierarchy.checks import impossible_rows
from ..hierarchy.operations import Array
from ..marginal.contract import Marginal
from ..marginal.newton import CHEAP, climb, whitening
from ..marginal.tilted import Tilted
from .mirrors import Mirrors

_MOST_MODES = 16
_NEGLIGIBLE = 7.0  # The log of the ratio of masses beyond which a mode is no rival.
_HOPELESS = 60.0  # The same for the heights at a mode and at its image.


@dataclass(frozen=True)
class Mode:
    """A posterior mode. `point + axes @ x` has roughly the posterior, for a standard normal x.

    If it is not `firm`, the density was still rising or had flattened, and `point` is the start.
    `rivals` are other modes that hold a noticeable share of the posterior. A mode with exact
    mirror images has `sides`: `sides @ point` is positive, and each mirror negates one element.
    """

    point: Array
    axes: Array
    firm: bool
    height: float = 0.0
    rivals: tuple["Mode", ...] = ()
    sides: Array | None = None

    @property
    def log_mass(self) -> float:
        return self.height + np.linalg.slogdet(self.axes)[1]

    @property
    def alone(self) -> bool:
        """Whether this is the only mode."""
        return self.firm and not self.rivals and self.sides is None


def posterior_mode(marginal: Marginal) -> Mode:
    """Find the mode in unconstrained coordinates, where the Jacobian keeps it off the boundary."""
    target, hyper = Tilted.posterior(marginal), marginal.structure.hyper
    if not hyper.size:
        return Mode(np.zeros(0), np.zeros((0, 0)), firm=True)
    mirrors = Mirrors(marginal.structure)
    exact, rough = mirrors.on_points(mirrors.exact), mirrors.on_points(mirrors.rough)
    starts = _starts(target, (np.vstack([exact, rough]) < 0).any(0))
    waiting = [(x, False) for x in starts[: 3 if marginal.cost < 200 else 1]]
    modes: list[Mode] = []
    while waiting and len(modes) < _MOST_MODES:
        start, is_guess = waiting.pop(0)
        if modes and _only_rises(target, start, modes[0].point):
            continue
        mode = _climbed(target, start)
        if not mode.firm:
            if is_guess or (modes and mode.height < modes[0].log_mass - 20):
                continue
            return mode
        if all(_distance(x, _beside(x, mode, exact)) > 2 + (not is_guess) for x in modes):
            if not modes:
                waiting += [(x, True) for x in _bumps(target, mode)]
            modes = sorted([*modes, mode], key=lambda x: -x.log_mass)
            if len(rough) and mode.log_mass > modes[0].log_mass - _NEGLIGIBLE:
                images = rough * mode.point
                hopeful = target.values(images) > mode.height - _HOPELESS
                waiting += [(x, True) for x in images[hopeful]]
    best, *others = modes
    rivals = [_beside(best, x, exact) for x in others if x.log_mass > best.log_mass - _NEGLIGIBLE]
    return replace(best, rivals=tuple(rivals), sides=_sides(best, exact)[0] if len(exact) else None)


def _starts(target: Tilted, mirrored: Array) -> Array:
    """Return points where the density is positive, the highest first."""
    marginal, hyper = target.marginal, target.marginal.structure.hyper
    rng = np.random.default_rng(0)
    starts = np.array([*marginal.starts(), hyper.centre])
    # On a mirror there is no slope, so a search would never leave it.
    starts = np.where(mirrored & (np.abs(starts) < 1e-8), rng.uniform(0.3, 0.7, hyper.size), starts)
    heights = target.values(starts)
    if not np.isfinite(heights.max()):
        # A Potential may rule the usual starts out.
        spreads = np.geomspace(0.1, 20, 200)[:, None]
        starts = starts[0] + spreads * rng.standard_normal((200, hyper.size))
        heights = target.values(starts)
    if not np.isfinite(heights.max()):
        rows = impossible_rows(marginal.structure.reading, hyper.natural(hyper.centre))
        raise DataError(
            f"The posterior density is zero wherever the search began{rows}. Check the data and "
            "any fixed values against their supports, or give the hyperparameters an initval."
        )
    return starts[[i for i in np.argsort(-heights) if np.isfinite(heights[i])]]


def _bumps(target: Tilted, mode: Mode) -> Iterator[Array]:
    """Yield where the density peaks again along a scale, as when prior and data conflict."""
    bounded = target.marginal.structure.hyper.bounded
    if target.cost * bounded.sum() > CHEAP:
        return
    distances = np.arange(0.75, 15, 0.75 if target.cost < 200 else 1.5)
    for axis in np.eye(len(bounded))[bounded]:
        for points in (
            mode.point + np.outer(distances, axis),
            mode.point - np.outer(distances, axis),
        ):
            heights = [mode.height]
            for part in np.array_split(points, 1 if target.cost < 50 else len(points)):
                heights += target.values(part).tolist()
                if not heights[-1] > mode.height - _HOPELESS:
                    break
            middle = np.array(heights[1:-1])
            peaks = (middle > heights[:-2]) & (middle >= heights[2:])
            yield from points[np.flatnonzero(peaks & (middle > mode.height - _HOPELESS / 2))]


def _climbed(target: Tilted, start: Array) -> Mode:
    bounded = target.marginal.structure.hyper.bounded
    top = climb(target, start, bounded, 300, tolerance=1e-4)
    axes = whitening(top.information, bounded)
    weak = np.abs(np.diag(top.information)) < 1e-3 * np.where(bounded, 1.0, 1e-5 * top.steepest)
    # A climb that stalls at a Potential's wall has still found where the mass is.
    stalled = top.iterations < 300 and np.abs(top.point[bounded]).max(initial=0) < 100
    if not (top.converged or stalled) or weak.any() or np.abs(axes[bounded]).max(initial=0) > 30:
        return Mode(start, np.eye(len(start)), False, top.value)
    return Mode(top.point, axes, True, top.value)


def _distance(mode: Mode, other: Mode) -> float:
    return float(np.linalg.norm(np.linalg.solve(mode.axes, other.point - mode.point)))


def _sides(mode: Mode, mirrors: Array) -> tuple[Array, Array]:
    """Return `Mode.sides`, and for each a product of the mirrors that negates it alone."""
    mirrors, sds = mirrors.copy(), np.linalg.norm(mode.axes, axis=1)
    scores, sides = mode.point / sds, np.zeros(mirrors.shape)
    for k, signs in enumerate(mirrors):
        if (signs < 0).any():
            clearest = np.where(signs < 0, np.abs(scores), -1.0).argmax()
            mirrors[(mirrors[:, clearest] < 0) & (np.arange(len(mirrors)) != k)] *= signs
            # The log odds of two normal laws, but no steeper than a sampler's step can follow.
            sides[k, clearest] = np.clip(2 * scores[clearest], -3, 3) / sds[clearest]
    return sides, mirrors


def _beside(mode: Mode, other: Mode, mirrors: Array) -> Mode:
    """Return the exact image of `other` that is on the same sides as `mode`."""
    sides, mirrors = _sides(mode, mirrors)
    signs = mirrors[sides @ other.point < 0].prod(0)
    return replace(other, point=signs * other.point, axes=signs[:, None] * other.axes)


def _only_rises(target: Tilted, start: Array, top: Array) -> bool:
    """Tell whether the straight path to a known mode has no valley. `_bumps` looks beside it."""
    path = target.values(start + np.outer(np.linspace(0, 0.95, 12), top - start))
    return bool((np.diff(path) > 0).all())

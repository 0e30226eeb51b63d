"""Finds the global maximum over the hyperparameters, boundary included."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ConvergenceError
from ..hierarchy.hyper import HyperSpace
from ..hierarchy.operations import Array
from .boundary import Edges
from .newton import CHEAP, Climb, Objective, climb, information_at, noise

_MOST_RESTARTS = 6
_FAIR = 3.0  # A loss of log likelihood that the other hyperparameters might make up.


@dataclass(frozen=True)
class Optimum:
    """A maximum, which may lie at infinity.

    Attributes
    ----------
    point : where to evaluate the conditional: the limit, or as near it as the method is stable.
    limit : the maximum, so far along each of `rays` that doubles cannot tell it from the limit.
    near : a point as good as `limit` to within rounding, from which a search can come back.
    rays : directions, in rows, in which the maximum lies at infinity.
    flat : directions, in rows, that the objective cannot tell apart.
    covariance : the inverse information, across the directions that are neither.
    rivals : the value that each search ended at.
    held : what fixes the `flat` directions, if anything: a Potential's "wall", or a "formula".
    objective : what a search maximised.
    """

    point: Array
    value: float
    gradient: Array
    covariance: Array
    limit: Array
    near: Array
    rays: Array
    flat: Array
    iterations: int = 0
    rivals: tuple[float, ...] = ()
    held: str = ""
    objective: Objective | None = None

    @classmethod
    def at(
        cls, point: Array, value: float, covariance: Array, gradient: Array | None = None
    ) -> "Optimum":
        """Describe an interior point that was found in some other way."""
        none = np.zeros((0, len(point)))
        gradient = np.zeros(len(point)) if gradient is None else gradient
        return cls(point, value, gradient, covariance, point, point, none, none)


def maximise(
    objective: Objective, hyper: HyperSpace, starts: Sequence[Array], max_iterations: int = 500
) -> Optimum:
    """Return the highest maximum that climbs from `starts` and scans along the scales can find.

    Its value is -inf if the objective is nowhere finite. Raises `ConvergenceError`.
    """
    bounded = hyper.bounded
    heights = np.nan_to_num(objective.values(np.array(starts)), nan=-np.inf, neginf=-np.inf)
    order = np.argsort(-heights)
    origin = starts[order[0]]
    if not hyper.size or not np.isfinite(heights.max()):
        return Optimum.at(origin, float(heights.max()), np.zeros((hyper.size, hyper.size)))
    # A last Newton step follows, so a dear objective can stop a little short.
    tolerance = 1e-11 if objective.cost < CHEAP else 1e-7
    climbs = [climb(objective, origin, bounded, max_iterations, tolerance=tolerance)]
    first = climbs[0]
    # A plateau is where a climb most often ends by mistake.
    doubtful = not _is_firm(first) and objective.cost < 10 * CHEAP
    if objective.cost < CHEAP / 10 or doubtful or not (first.converged or first.runaway):
        for start in (starts[index] for index in order[1:] if np.isfinite(heights[index])):
            if not (first.converged and _same_hill(objective, start, first)):
                climbs.append(climb(objective, start, bounded, max_iterations, tolerance=tolerance))
    if objective.cost < CHEAP / 10 and hyper.size > 2 and first.converged:
        # Where a scale's boundary is nearly as good, the others may do better still from there.
        for axis in np.eye(hyper.size)[bounded & (np.diag(first.information) < 50)]:
            if _FAIR > first.value - objective.value(start := first.point - 6 * axis) > 1e-4:
                climbs.append(climb(objective, start, bounded, max_iterations, tolerance=tolerance))
    for _ in range(_MOST_RESTARTS):
        # Of equals the first is kept: it began inside, where a ridge shows itself as one.
        top = max(x.value + 1e-7 * x.converged for x in climbs)
        best = next(x for x in climbs if x.value + 1e-7 * x.converged > top - 10 * noise(top))
        found = Edges(objective, best, origin, bounded)
        higher = _scan(objective, best, found, bounded)
        if higher is None or best.iterations >= max_iterations:
            break
        climbs.append(climb(objective, higher, bounded, max_iterations))
    if not (best.converged or found.settled):
        with np.printoptions(precision=6):
            values = ", ".join(f"{name} = {x}" for name, x in hyper.natural(best.point).items())
            raise ConvergenceError(
                f"The search for the maximum stopped after {best.iterations} iterations at "
                f"{values}, where the gradient is {best.gradient}. Raise max_iterations, give "
                "these variables an initval nearer the answer, or hold some with fixed=."
            )
    return Optimum(
        found.point,
        found.value,
        found.gradient,
        found.covariance,
        found.limit,
        best.point,
        found.rays,
        found.flat,
        sum(x.iterations for x in climbs),
        tuple(x.value for x in climbs if x.converged),
        objective=objective,
    )


def exact_covariance(optimum: Optimum, bounded: Array) -> Array:
    """Return the inverse observed information, where the search made do with an estimate of it."""
    objective, point = optimum.objective, optimum.point
    rough = None if objective is None or not len(point) else objective.information(point)
    # A search that ran towards a limit measured the information short of it.
    if objective is None or (rough is None and not len(optimum.rays)):
        return optimum.covariance
    scale = np.sqrt(np.where(np.diag(optimum.covariance) > 0, np.diag(optimum.covariance), 1.0))
    values, vectors = np.linalg.eigh(optimum.covariance / np.outer(scale, scale))
    rank = len(point) - len(optimum.rays) - len(optimum.flat)
    axes = (vectors * np.sqrt(np.abs(values)) * scale[:, None])[:, len(point) - rank :]
    if rough is None:
        steps = 1e-3 * axes / np.maximum(np.abs(axes[bounded]).max(0, initial=0.0), 1.0)
        slopes = [objective.value_and_gradient(point + x)[1] for x in (*-steps.T, *steps.T)]
        bends = np.subtract(*np.reshape(slopes, (2, rank, len(point)))) @ steps / 2
        sound = np.isfinite(bends).all() and (np.linalg.eigvalsh(bends + bends.T) > 0).all()
        return 2 * steps @ np.linalg.inv(bends + bends.T) @ steps.T if sound else optimum.covariance
    information = information_at(objective, point, optimum.gradient, bounded, rough)
    return axes @ np.linalg.inv(axes.T @ information @ axes) @ axes.T


def _is_firm(top: Climb) -> bool:
    return bool((np.abs(np.diag(top.information)) > 1e-4 * top.steepest).all())


def _same_hill(objective: Objective, start: Array, top: Climb) -> bool:
    """Tell whether the straight path from `start` only rises, to a `top` that is firm."""
    path = objective.values(start + np.outer(np.linspace(0, 1, 12), top.point - start))
    return _is_firm(top) and bool((np.diff(path) > -noise(top.value)).all())


def _scan(objective: Objective, best: Climb, found: Edges, bounded: Array) -> Array | None:
    """Look back from each plateau, and along each scale if that is cheap, for a higher point."""
    top, where = found.value + 100 * noise(found.value), None
    cost, directions = objective.cost, (*found.rays, *found.flat, *-found.flat)
    # When a covariance factor loses a diagonal entry, the sign of the column below is left open.
    mirrored = np.where(~bounded & (found.flat != 0).any(0), -best.point, best.point)
    inwards = np.arange(1.0, 60, 1 + (cost > 200))
    lines = [(best.point, -x, inwards) for x in directions if x[bounded].any()]
    lines += [(mirrored, -ray, inwards) for ray in found.rays if (mirrored != best.point).any()]
    if cost < CHEAP and not best.runaway:
        # A search for the effects' mode can take a hundred times as long at an absurd scale.
        distances = (
            np.geomspace(1, 12, 12 if cost < 30 else 5) if cost < 200 else np.array([1, 4.0])
        )
        axes = np.eye(len(bounded))[bounded]
        lines += [(best.point, axis, distances) for axis in (*axes, *-axes)]
    for origin, line, distances in lines:
        points = origin + np.outer(distances, line)
        heights = objective.values(points) if cost < 30 else map(objective.value, points)
        for point, height in zip(points, heights, strict=True):
            if height > top:
                top, where = height, point
            # Beyond a deep valley lie only values that have lost their digits.
            elif not height > top - (100 if cost < CHEAP else 2):
                break
    return where

"""Examines the flat directions at a maximum: some lead to a boundary, and some nowhere."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from ..hierarchy.operations import Array
from .newton import Climb, Objective, noise, whitening

FAR = 300.0  #: exp(±FAR) is 0 or infinity beside any datum, yet its square is a double.
_WEAK = 1e-4  # A standard error of 100 in a log scale.


@dataclass(frozen=True)
class Edges:
    """The fields of `Optimum` that depend on the boundary. `settled`: no gain is left across it."""

    point: Array
    value: float
    gradient: Array
    covariance: Array
    limit: Array
    rays: Array
    flat: Array
    settled: bool


def edges(objective: Objective, top: Climb, origin: Array, bounded: Array) -> Edges:
    """Push along each weak direction at `top`, which a climb from `origin` reached.

    If the value holds one way only, the maximum lies at infinity that way. If it holds both ways,
    or the direction is flat yet curves away, the data do not determine that direction.
    """
    size = len(bounded)
    # A bounded coordinate has a natural unit; another's is its tightest standard error so far.
    steepest = np.broadcast_to(top.steepest, size)
    unit = np.where(bounded | (steepest == 0), 1.0, 1 / np.sqrt(np.maximum(steepest, 1e-300)))
    information = top.information * np.outer(unit, unit)
    floor = top.value - max(1e-7, 100 * noise(top.value))
    point, limit, value = top.point, top.point, top.value
    gradient, left = top.gradient, 0.0
    rays: list[Array] = []
    flat: list[Array] = []
    tried: list[Array] = []

    def holds(direction: Array, distance: float) -> bool:
        return bool(floor < objective.value(point + distance * direction) < value + 1)

    drift = (top.point - origin) / unit
    # Towards a limit the slope, the curvature and the gain that is left are all about equal.
    weak = max(_WEAK, 3 * np.abs(top.gradient[bounded & (drift > 0)]).sum() * top.runaway)
    for _ in range(size):
        axis = _weakest(information, tried, drift, bounded, weak)
        if axis is None:
            break
        tried.append(axis)
        direction, drifted = axis * unit, axis @ drift / (axis @ axis)
        if top.runaway and not rays and drifted * axis[bounded].sum() > 0:
            rays.append(np.sign(drifted) * direction)
            limit = limit + FAR * rays[-1]
            left = top.gradient @ rays[-1]
            far, its_gradient = objective.value_and_gradient(limit)
            if 0 <= far - value < 10 * left and np.isfinite(its_gradient).all():
                point, value, gradient, left = limit, far, its_gradient, 0.0
            continue
        # Without a natural unit, go by how far the climb drifted.
        stride = 1.0 if axis[bounded].any() else max(1.0, abs(drifted) / 10)
        for reach in dict.fromkeys([FAR * stride, FAR]):
            if ends := [sign for sign in (1, -1) if holds(sign * direction, reach)]:
                break
        if not ends and axis[bounded].any():
            # A scale may peak just off its boundary, which then lies lower by an eighth of the
            # curvature. A ridge has no curvature to account for such a fall.
            fall = value - np.fmax.reduce(
                objective.values(point + np.outer([FAR, -FAR], direction))
            )
            if 0 < 4 * fall * (axis @ np.linalg.pinv(information, 0.0) @ axis) < 1:
                continue
            # A method that is unstable far out leaves the climb's own drift to tell the way.
            nearby = abs(drifted) > 4 and holds(np.sign(drifted) * direction, 2)
            ends = [int(np.sign(drifted))] if nearby else [1, -1]
        if len(ends) == 1:
            rays.append(ends[0] * stride * direction)
            limit = limit + FAR * rays[-1]
            for reach in (FAR, FAR / stride):
                if holds(rays[-1], reach):
                    point = point + reach * rays[-1]
                    value = objective.value(point)
                    break
        elif ends:
            flat.append(direction)

    across = null_space(np.array([*rays, *flat]) / unit) if rays or flat else np.eye(size)
    axes = (
        across @ whitening(across.T @ information @ across, np.zeros(across.shape[1], bool))
        if across.size
        else across
    )
    axes = axes * unit[:, None]
    covariance = axes @ axes.T
    if rays:
        # A covariance factor's off-diagonal entry vanishes with its row's scale, but only slowly.
        tiny = ~bounded & (np.abs(point) < 1e-4 * np.sqrt(np.diag(covariance)))
        if tiny.any() and objective.value(np.where(tiny, 0.0, point)) >= value:
            point, limit = np.where(tiny, 0.0, point), np.where(tiny, 0.0, limit)
    # Twelve digits cost one more evaluation, as the last Newton step is already known.
    for _ in range(4 if top.runaway else 1):
        step = covariance @ gradient
        if gradient @ step < (1.0 if top.runaway else 1e-5):
            polished, its_gradient = objective.value_and_gradient(point + step)
            if polished > value - noise(value) and np.isfinite(its_gradient).all():
                point, limit, value, gradient = point + step, limit + step, polished, its_gradient
    settled = bool(rays or flat) and gradient @ covariance @ gradient < 1e-6
    return Edges(
        point,
        float(value + left),
        gradient,
        covariance,
        limit,
        np.reshape(rays, (-1, size)),
        np.reshape(flat, (-1, size)),
        settled,
    )


def _weakest(
    information: Array, tried: list[Array], drift: Array, bounded: Array, limit: float
) -> Array | None:
    """Return a weak direction across those `tried`, as simple as possible, with largest entry 1."""
    across = null_space(np.array(tried)) if tried else np.eye(len(drift))
    values, vectors = np.linalg.eigh(across.T @ information @ across)
    weak = across @ vectors[:, np.abs(values) < limit]
    if not weak.size:
        return None
    share = (weak**2).sum(1)
    # Coefficients that separate the outcomes run off together, so only scales are tried alone.
    if (alone := np.flatnonzero(bounded & (share > 1 - 1e-4))).size:
        return np.eye(len(drift))[alone[np.abs(drift[alone]).argmax()]]
    axis = weak @ (weak.T @ drift)
    if np.abs(axis).max() < 1:
        axis = weak[:, 0]
    axis = axis / np.abs(axis).max()
    axis[np.abs(axis) < 1e-3] = 0.0
    # Scales run off in simple ratios, such as both shapes of a beta together.
    simple = np.round(axis * 12) / 12
    return simple if not axis[~bounded].any() and np.abs(simple - axis).max() < 1e-2 else axis

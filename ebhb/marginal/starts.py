"""Starting points for a search over the hyperparameters."""

from collections.abc import Callable

import numpy as np

from ..hierarchy.operations import Array
from ..hierarchy.structure import Structure


def generic_starts(structure: Structure) -> list[Array]:
    """Return the model's own initial point, the origin, and points with scales like the data's."""
    hyper = structure.hyper
    # The origin would make ordered values, or a mixture's components, coincide.
    apart = np.zeros(hyper.size, dtype=bool)
    for variable in hyper.variables:
        apart[hyper.slices[variable.name]] = variable.initial is not None
    origin = np.where(apart, hyper.centre, 0.0)
    starts = [hyper.centre, origin]
    for observation in structure.observations:
        spread = 0.0 if observation.discrete or not observation.size else observation.value.std()
        if spread > 0:
            scales = np.zeros(hyper.size, dtype=bool)
            for variable in hyper.variables:
                name = getattr(variable.transform, "name", None)
                scales[hyper.slices[variable.name]] = name in ("log", "cholesky-cov-packed")
            starts.append(np.where(scales & hyper.bounded, np.log(spread), origin))
    return list(np.unique(starts, axis=0))


def matching(
    features: Callable[[Array], Array], target: Array, start: Array, bounded: Array, steps: int = 60
) -> Array:
    """Return the point whose `features` are nearest `target`, by damped Gauss-Newton steps.

    `features` maps points in rows to rows of features, which should be near linear in the point.
    """
    point, residual = start, target - features(start[None])[0]
    for _ in range(steps):
        if not len(point) or not 1e-12 < np.abs(residual).max(initial=0.0) < np.inf:
            break
        widths = np.where(bounded, 1e-5, 1e-5 * np.maximum(np.abs(point), 1.0))
        moved = features(point + np.concatenate([np.diag(widths), -np.diag(widths)]))
        jacobian = np.nan_to_num((moved[: len(point)] - moved[len(point) :]).T / (2 * widths))
        norms = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
        step = np.linalg.lstsq(jacobian / norms, residual, rcond=1e-9)[0] / norms
        step /= max(1.0, np.abs(step[bounded]).max(initial=0.0) / 8)
        trials = point + np.outer(0.5 ** np.arange(8), step)
        residuals = target - features(trials)
        errors = np.nan_to_num((residuals**2).sum(1), nan=np.inf)
        best, before = errors.argmin(), residual @ residual
        if errors[best] < before:
            point, residual = trials[best], residuals[best]
        if errors[best] > before * (1 - 1e-4):
            break
    return point

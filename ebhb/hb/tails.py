"""Probes the tails of the posterior, for directions in which it does not integrate."""

from dataclasses import dataclass, field

import numpy as np
from pytensor.graph.traversal import ancestors

from ..errors import ModelError
from ..hierarchy.operations import Array, kind
from ..hierarchy.reading import Free
from ..marginal.contract import Marginal
from ..marginal.newton import CHEAP, climb
from ..marginal.tilted import Tilted
from .mode import Mode

_HEAVY = {"Pareto", "Cauchy", "HalfCauchy", "StudentT", "HalfStudentT", "InvGamma"}
# A density that falls as 1/t, the slowest that does not integrate, drops by log 2 from t to 2t.
_IMPROPER_DROP = 0.75
_DOUBTFUL_DROP = 1.1
_NEGLIGIBLE = -60.0  # The log of a tail's share in the variance.


@dataclass
class Tails:
    """The variables that have no posterior variance, and doubts that the posterior is proper."""

    heavy: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def is_improper(variable: Free) -> bool:
    """Tell whether a prior is flat, or has a flat part as `LKJCholeskyCov` can."""
    return any(kind(x.owner) in ("FlatRV", "HalfFlatRV") for x in ancestors([variable.rv]))


def probe(marginal: Marginal, mode: Mode) -> Tails:
    """Follow the posterior far out along each flat or heavy-tailed hyperprior.

    Raises `ModelError` if it does not fall fast enough to integrate.
    """
    hyper, target, tails = marginal.structure.hyper, Tilted.posterior(marginal), Tails()
    variables = [marginal.structure.reading.free[name] for name in hyper.owners]
    flat = list(dict.fromkeys(x.name for x in variables if is_improper(x)))
    closed_form = marginal.name in ("conjugate", "none")
    distance = 12.0 if closed_form else 7.0
    for k, variable in enumerate(variables):
        name, bounded = variable.name, hyper.bounded[k] and variable.transform is not None
        if not (name in flat or (variable.family in _HEAVY and bounded and closed_form)):
            continue
        # Towards zero, a flat prior on a positive number leaves its Jacobian to integrate.
        for sign in (1,) if bounded else (1, -1):
            height, drop = _drop(target, mode, k, sign * distance, thorough=closed_form)
            heading = f"{name!r} goes to {'infinity' if sign > 0 else 'minus infinity'}"
            if name in flat and drop < _IMPROPER_DROP:
                raise ModelError(
                    f"The posterior is improper: its density does not integrate as {heading}, "
                    f"where the marginal likelihood does not fall fast enough. {_way_out(flat)}"
                )
            if name in flat and drop < _DOUBTFUL_DROP:
                tails.doubts.append(
                    f"The posterior may be improper, so slowly does it fall as {heading}. "
                    + _way_out(flat)
                )
            # With many groups the tail exists, but too far down to touch any summary.
            if bounded and drop < 2.05 * distance and height + 2 * distance > _NEGLIGIBLE:
                tails.heavy.append(name)
    if flat and not mode.firm:
        raise ModelError(
            "The posterior is improper: it has no mode, but stays level or rises along a "
            f"combination of the hyperparameters. {_way_out(flat)}"
        )
    return tails


def _way_out(flat: list[str]) -> str:
    return (
        f"Replace the flat hyperprior of {' and '.join(map(repr, flat))} with a proper one, "
        "or pass hyperpriors='weak'."
    )


def _drop(
    target: Tilted, mode: Mode, k: int, distance: float, thorough: bool
) -> tuple[float, float]:
    """Return the log density `distance` out, less the mode's, and its fall to twice as far."""
    hyper = target.marginal.structure.hyper
    sd = 1.0 if hyper.bounded[k] else max(1.0, float(np.linalg.norm(mode.axes[k])))
    # A real number may be a log, which overflows many standard errors out.
    for step in dict.fromkeys([distance * sd, distance]):
        near, far = target.values(mode.point + np.outer([step, 2 * step], np.eye(hyper.size)[k]))
        if np.isfinite(far):
            break
    # The other coordinates can follow a ridge, and each can widen as fast as a scale grows.
    gentle = near - far < abs(distance) * (2.5 + hyper.size)
    if hyper.size > 1 and (thorough or (gentle and target.cost < CHEAP)):
        near, far = _integrated(target, mode, k, step)
    return near - target.value(mode.point), near - far


class _Slice:
    """The target with one coordinate held."""

    def __init__(self, target: Tilted, k: int, held: float):
        self.target, self.k, self.held, self.cost = target, k, held, target.cost

    def value(self, point: Array) -> float:
        return self.value_and_gradient(point)[0]

    def values(self, points: Array) -> Array:
        return self.target.values(np.insert(points, self.k, self.held, axis=1))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.target.value_and_gradient(np.insert(point, self.k, self.held))
        return value, np.delete(gradient, self.k)

    def information(self, point: Array) -> None:
        return None


def _integrated(target: Tilted, mode: Mode, k: int, step: float) -> list[float]:
    """Return coordinate `k`'s log density one and two steps out, by Laplace's method."""
    bounded = np.delete(target.marginal.structure.hyper.bounded, k)
    rest, heights = np.delete(mode.point, k), []
    for multiple in (1, 2):
        top = climb(
            _Slice(target, k, mode.point[k] + multiple * step), rest, bounded, 40, tolerance=1e-3
        )
        heights.append(
            top.value - np.linalg.slogdet(top.information)[1] / 2 if top.converged else top.value
        )
        rest = top.point
    return heights

"""Probes the tails of the posterior, for directions in which it does not integrate."""

from dataclasses import dataclass, field

import numpy as np
from pytensor.graph.traversal import ancestors

from ..errors import ModelError
from ..hierarchy.operations import Array, kind
from ..hierarchy.reading import Free
from ..marginal.contract import Marginal
from ..marginal.newton import climb
from ..marginal.tilted import Tilted
from .mode import Mode

_HEAVY = {"Pareto", "Cauchy", "HalfCauchy", "StudentT", "HalfStudentT", "InvGamma"}
# A density that falls as 1/t, the slowest that does not integrate, drops by log 2 from t to 2t.
_IMPROPER_DROP = 0.75
_DOUBTFUL_DROP = 1.1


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
    closed_form = marginal.name in ("conjugate", "none")
    distance = 12.0 if closed_form else 7.0
    sd, axes = np.linalg.norm(mode.axes, axis=1), np.eye(hyper.size)
    flat = np.array(
        [is_improper(marginal.structure.reading.free[name]) for name in hyper.owners], dtype=bool
    )
    for variable in hyper.variables:
        at = hyper.slices[variable.name]
        for k in range(at.start, at.stop):
            heavy = variable.family in _HEAVY and hyper.bounded[k] and closed_form
            # Towards zero, a flat prior on a positive number leaves its Jacobian to integrate.
            for sign in (1, -1)[: 2 if flat[k] and not hyper.bounded[k] else int(flat[k] or heavy)]:
                # A real number may be a log, which overflows many standard errors out.
                for unit in dict.fromkeys([1.0 if hyper.bounded[k] else max(1.0, sd[k]), 1.0]):
                    step = sign * distance * unit
                    near, far = target.values(mode.point + np.outer([step, 2 * step], axes[k]))
                    if np.isfinite(far):
                        break
                steep = not near - far < distance * (2.5 + flat.sum())
                if hyper.size > 1 and (closed_form or (not steep and marginal.cost < 2_000)):
                    near, far = _integrated(target, mode, k, step)
                drop = near - far
                if flat[k] and drop < _IMPROPER_DROP:
                    raise ModelError(_refusal(marginal, variable, sign, flat))
                if flat[k] and drop < _DOUBTFUL_DROP:
                    tails.doubts.append(
                        f"The posterior of {variable.name!r} falls so slowly as it "
                        f"{'grows' if sign > 0 else 'falls'} that it may be improper. Give it a "
                        "proper hyperprior, or pass hyperpriors='weak'."
                    )
                if hyper.bounded[k] and drop < 2.05 * distance:
                    tails.heavy.append(variable.name)
    if not mode.firm and flat.any():
        names = " and ".join(
            dict.fromkeys(repr(x) for x, on in zip(hyper.owners, flat, strict=True) if on)
        )
        raise ModelError(
            f"The posterior is improper: it has no mode, and stays level or rises along a "
            f"combination of {names}, whose hyperpriors are flat. {_WAY_OUT}"
        )
    return tails


_WAY_OUT = "Give them proper hyperpriors, or pass hyperpriors='weak'."


def _refusal(marginal: Marginal, variable: Free, sign: int, flat: Array) -> str:
    others = dict.fromkeys(
        x
        for x, on in zip(marginal.structure.hyper.owners, flat, strict=True)
        if on and x != variable.name
    )
    also = f" The hyperprior of {' and '.join(map(repr, others))} is flat too." if others else ""
    return (
        f"The posterior is improper: its density does not integrate as {variable.name!r} goes to "
        f"{'infinity' if sign > 0 else 'minus infinity'}, where its hyperprior is flat and the "
        f"marginal likelihood does not fall fast enough.{also} "
        f"{_WAY_OUT if others else _WAY_OUT.replace('them proper hyperpriors', 'it a proper hyperprior')}"
    )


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
    """Return the log marginal density of coordinate `k` one and two steps out, by Laplace's method."""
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

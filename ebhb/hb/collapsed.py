"""Samples the hyperparameters from their marginal posterior, with the effects integrated out."""

from dataclasses import replace

import numpy as np

from ..errors import ConvergenceError, Declined
from ..hierarchy.operations import Array
from ..marginal.contract import Marginal
from ..marginal.newton import CHEAP
from ..marginal.tilted import Tilted
from .chains import planned, sample_target
from .draws import Draws, Settings
from .independence import sample_independent
from .mirrors import Mirrors
from .mode import Mode
from .regions import regions, united
from .target import Target
from .warp import Warp

_SLOW_GRADIENTS = 300  # Microseconds a value, from which the joint sampler is the quicker.
_MOST_REFINEMENTS = 6
_CHECKED_DRAWS = 12


def sample_collapsed(
    marginal: Marginal, mode: Mode, mirrors: Mirrors, settings: Settings, optional: bool
) -> tuple[Marginal, Draws]:
    """Return draws of the point, and the marginal as refined to be accurate across them.

    If collapsing is `optional`, raise `Declined` where it would be the slow way.
    """
    if not marginal.structure.hyper.size:
        marginal = _accurate(marginal, mode.point[None])
        return marginal, Draws(np.zeros((settings.chains, settings.draws, 0)), {}, "exact draws")
    shifts = mode.axes @ mode.axes.T / np.linalg.norm(mode.axes, axis=1)
    reach = 2.5 * shifts[marginal.structure.hyper.bounded]
    marginal = _accurate(
        marginal, mode.point + np.concatenate([0 * mode.point[None], reach, -reach])
    )
    for _ in range(_MOST_REFINEMENTS):
        draws = _sample(marginal, mode, settings, optional)
        points = mirrors.reflected_points(draws.positions, settings.seed)
        draws = replace(draws, positions=points)
        better = marginal if draws.interrupted else _accurate(marginal, _across(draws.positions))
        if better is marginal:
            return marginal, draws
        marginal = better
    raise ConvergenceError("The integral over the effects did not settle. Try sampler='joint'.")


def _accurate(marginal: Marginal, points: Array) -> Marginal:
    for _ in range(_MOST_REFINEMENTS):
        better = marginal.refined(points)
        if not (better or marginal).exact:
            break
        if better is None:
            return marginal
        marginal = better
    raise ConvergenceError("The integral over the effects did not settle. Try sampler='joint'.")


def _across(positions: Array) -> Array:
    """Pick draws from the body of the posterior and from both tails of every coordinate."""
    points = positions.reshape(-1, positions.shape[-1])
    ends = np.argsort(points, axis=0)[[len(points) // 500, -1 - len(points) // 500]].ravel()
    return points[np.union1d(ends, np.linspace(0, len(points) - 1, _CHECKED_DRAWS).astype(int))]


def _sample(marginal: Marginal, mode: Mode, settings: Settings, optional: bool) -> Draws:
    hyper = marginal.structure.hyper
    parts = regions(hyper, mode)
    slow = marginal.cost * (1 + hyper.size / 8) > _SLOW_GRADIENTS and marginal.name == "quadrature"
    retry = settings.attempt and marginal.cost < CHEAP
    if mode.firm and not (mode.rivals or settings.target_accept or retry):
        # Past this much thinning, the next way of sampling is as quick.
        most = 4 if (slow and optional) or marginal.name == "gaussian" else 12
        if draws := sample_independent(parts[0].posterior(marginal), mode, settings, most):
            return draws
    if slow and optional:
        raise Declined("this marginal's gradients would be slower than the joint posterior's")
    targets = []
    for part in parts:
        posterior = part.posterior(marginal)
        warp = Warp(part.mode, hyper.bounded, posterior.value_and_gradient)
        targets.append(_Collapsed(posterior, warp))
    target = united(targets)
    return sample_target(target, planned(target, settings), settings, 0.8)


class _Collapsed(Target):
    def __init__(self, posterior: Tilted, warp: Warp):
        self._posterior, self._warp = posterior, warp
        self.size = self.leading = warp.size

    def density(self, x: Array) -> tuple[float, Array]:
        point, jacobian, pullback = self._warp(x)
        value, gradient = self._posterior.value_and_gradient(point)
        return value + jacobian, pullback(gradient)

    def expand(self, x: Array) -> Array:
        return self._warp.point(x)

    def fork(self) -> "_Collapsed":
        return _Collapsed(self._posterior.fork(), self._warp)

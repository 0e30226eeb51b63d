"""Samples the hyperparameters from their marginal posterior, with the effects integrated out."""

from dataclasses import replace

import numpy as np

from ..errors import ConvergenceError, Declined
from ..hierarchy.operations import Array
from ..marginal.contract import Marginal
from ..marginal.newton import CHEAP
from ..marginal.tilted import Tilted
from .independence import sample_independent
from .mode import Mode
from .nuts import Draws, Settings
from .warp import Warp
from .workers import sample_nuts

# From this many microseconds a value, or effects, independent proposals are tried before NUTS.
_DEAR, _MANY_EFFECTS = 45, 100
_SLOW_FOR_NUTS = 300
_TUNE = 120
_MOST_REFINEMENTS = 6
_CHECKED_DRAWS = 12


def sample_collapsed(
    marginal: Marginal, mode: Mode, settings: Settings, optional: bool = False
) -> tuple[Marginal, Draws]:
    """Return draws of the point, and the marginal as refined to be accurate across them.

    If collapsing is `optional`, raise `Declined` where it would be the slow way.
    """
    if not marginal.structure.hyper.size:
        marginal = _accurate(marginal, mode.point[None])
        return marginal, Draws(np.zeros((settings.chains, settings.draws, 0)), {}, "exact draws")
    reach = (
        2.5
        * (mode.axes @ mode.axes.T / np.linalg.norm(mode.axes, axis=1))[
            marginal.structure.hyper.bounded
        ]
    )
    marginal = _accurate(
        marginal, mode.point + np.concatenate([0 * mode.point[None], reach, -reach])
    )
    for _ in range(_MOST_REFINEMENTS):
        draws = _sample(Tilted.posterior(marginal), mode, settings, optional)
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


def _sample(target: Tilted, mode: Mode, settings: Settings, optional: bool) -> Draws:
    large = target.cost > _DEAR or target.marginal.space.size > _MANY_EFFECTS
    slow = target.cost > _SLOW_FOR_NUTS and target.marginal.name == "quadrature"
    usual = not (
        mode.rivals or settings.target_accept or (settings.attempt and target.cost < CHEAP)
    )
    if large and usual:
        # Past this much thinning, the next way of sampling is as quick.
        draws = sample_independent(target, mode, settings, 4 if slow and optional else 12)
        if draws is not None:
            return draws
    if slow and optional:
        raise Declined("NUTS on this marginal would be slower than on the joint posterior")
    bounded = target.marginal.structure.hyper.bounded
    warp = Warp(_spanning(mode), bounded, None if mode.rivals else target.value_and_gradient)
    return sample_nuts(
        lambda: warp.of(target.fork().value_and_gradient),
        warp.size,
        settings,
        _TUNE,
        0.8,
        warp.point,
    )


def _spanning(mode: Mode) -> Mode:
    """Spread the chains' starts over the modes, so that diagnostics see a failure to mix."""
    points = np.array([x.point for x in (mode, *mode.rivals)])
    apart = (points - points.mean(0)) / np.sqrt(len(points))
    root = np.linalg.qr(np.concatenate([mode.axes.T, apart]), mode="r").T
    return replace(mode, point=points.mean(0), axes=root) if mode.rivals else mode

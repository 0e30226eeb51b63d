"""Measures the error of a Laplace fit by conditional draws, and chooses what should replace it."""

from typing import TYPE_CHECKING

import numpy as np

from ...hierarchy.operations import Array
from ..contract import Marginal
from ..newton import CHEAP
from .chain import Chain
from .coordinates import Coordinates
from .reweighted import Reweighted, newton_steps, simulated

if TYPE_CHECKING:
    from .marginal import Laplace

_SHIFT = 0.25  # Of an estimate, in standard errors.
_LEVEL, _TANGLED_LEVEL = 0.25, 0.15  # Errors in log m.
_BATCH, _MOST_BATCHES = 8, 40
_NEARLY_NORMAL = 3  # Steps that a chain needs for a transition.


def checked(
    laplace: "Laplace", point: Array, covariance: Array, notes: dict[str, float]
) -> Marginal | None:
    """Return a better marginal if the error at the estimate `point` matters, and note the error."""
    frame = Coordinates(laplace.require(point)).require(laplace.coefficients(point))
    # A seed of its own keeps the choice of method the same from run to run.
    chain = Chain(frame, np.random.default_rng(0)).warm_up(16)
    steps, tangled, shift = chain.steps, laplace.is_tangled, 0.0
    if len(covariance):
        shift = notes["laplace_shift_in_standard_errors"] = _shift(
            laplace, chain, point, covariance
        )
    # The shift says nothing of a scale that is 0, and a tangled mode can put one there.
    sound = shift < _SHIFT and not (tangled and (np.diag(covariance) == 0).any())
    if sound and (tangled or not len(covariance)):
        level, noise = chain.log_integral(30)
        error = notes["laplace_log_marginal_error"] = laplace.value(point) - level
        sound = abs(error) + 2 * noise < _TANGLED_LEVEL if tangled else abs(error) < _LEVEL
    if sound:
        return None
    # Many chains from the graph are surer than one around the mode, but dearer on large data.
    if tangled and not (steps <= _NEARLY_NORMAL and laplace.cost > CHEAP):
        return simulated(laplace)
    return Reweighted(laplace, point, final=shift < 1)


def _shift(laplace: "Laplace", chain: Chain, point: Array, covariance: Array) -> float:
    """Return how far the error moves the estimate, drawing until it is clearly large or small."""
    gradient, scores = laplace.require(point).gradient(), []
    for count in range(1, _MOST_BATCHES + 1):
        error = chain.frame.score(chain.draw(_BATCH)) - gradient
        scores.append(laplace.coefficients.pullback(point, error))
        if count >= 4:
            shifts, noise = newton_steps(np.array(scores), covariance)
            margin = (2 + 8 / count) * noise
            if (shifts + margin < _SHIFT).all() or (shifts - margin > _SHIFT).any():
                break
    return float(shifts.max(initial=0.0))

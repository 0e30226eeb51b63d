"""The last resort: effects are integrated out by drawing them, given the hyperparameters."""

from contextlib import suppress

from ...errors import Declined
from ...hierarchy.operations import Array
from ...hierarchy.structure import Structure
from ..contract import Marginal
from ..laplace import Laplace
from ..laplace.reweighted import Reweighted
from .marginal import Simulated


class _FromLaplace(Laplace):
    """A Laplace fit that only serves to place the draws."""

    name = "monte_carlo"

    def refined(self, points: Array, covariance: Array | None = None) -> Marginal:
        return Reweighted(self, points[0])


def MonteCarlo(structure: Structure) -> Marginal:
    """Return a Monte Carlo marginal, guided by a Laplace approximation if there is a fair one."""
    with suppress(Declined):
        if not (guide := _FromLaplace(structure)).is_tangled:
            return guide
    return Simulated(structure)

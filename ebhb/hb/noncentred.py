"""The joint sampler for a model without a Laplace fit: the effects are only made non-centred.

NUTS then takes so many steps that compiling the density, as PyMC does, soon pays.
"""

from math import prod

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from ..hierarchy.effects import EffectSpace
from ..hierarchy.operations import Array
from ..hierarchy.structure import Structure
from ..marginal.laplace.marginal import continuous_integrand
from ..marginal.laplace.starts import pooled_axes, pooled_starts
from ..marginal.monte_carlo.joint import Joint
from .draws import Draws, Settings
from .written import sample_model


def sample_noncentred(
    structure: Structure, space: EffectSpace, settings: Settings
) -> tuple[Array, Draws]:
    """Return draws of the point followed by θ, and the statistics. Raises `Declined`."""
    integrand = continuous_integrand(structure)
    start = pooled_starts(structure, integrand)[0]
    axes, joint = pooled_axes(structure, integrand, start), Joint(structure, space)
    with pm.Model(model=None) as model:
        x = pm.Flat("x", shape=len(start) + space.size)
        state = pt.concatenate([start + (axes * x[: len(start)]).sum(1), x[len(start) :]])
        parts, first = {}, 0
        for symbol in joint.inputs:
            shape = structure.graph.shape(symbol)
            part = state[first : (first := first + prod(shape))].reshape(shape)
            parts[symbol] = symbol.type.filter_variable(part)
        density = joint.total + structure.hyper.log_prior.outputs[0]
        pm.Potential("posterior", graph_replace(density, parts, strict=False))
    values, draws = sample_model(model, settings, 0.92)
    points = values["x"][..., : len(start)]
    points[:] = start + points @ axes.T
    return values["x"], draws

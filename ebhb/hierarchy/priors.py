"""What is known about particular priors: their non-centred forms, and constants PyMC omits."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from scipy.sparse.csgraph import laplacian

from .graph import Graph
from .operations import kind
from .reading import Free

# Families whose last two parameters are a location and a scale.
_LOCATION_SCALE = {"Normal", "LogNormal", "StudentT", "Laplace", "Logistic", "Cauchy", "Gumbel"}


def standardised(graph: Graph, effect: Free) -> tuple[Variable, Variable, Variable] | None:
    """Return a placeholder z, the effect in terms of it, and the distribution of z."""
    family, transform = effect.family, getattr(effect.transform, "name", None)
    shape, frozen = effect.shape, effect.rv.owner.inputs
    if family == "ZeroSumNormal":
        axes = effect.transform.zerosum_axes
        shape = tuple(n - (axis - len(shape) in axes) for axis, n in enumerate(shape))
    elif family not in {*_LOCATION_SCALE, "MvNormal"} or transform not in (None, "log"):
        return None
    elif transform == "log" and family != "LogNormal":
        return None
    z = pt.TensorType("float64", shape)(f"{effect.name}_standard")
    standard = pm.Normal.dist(shape=shape)
    if family == "ZeroSumNormal":
        value = effect.parameters[0] * effect.transform.backward(z)
    elif family == "MvNormal":
        mean, covariance = effect.parameters
        value = mean + (_root(covariance) @ z[..., None])[..., 0]
    else:
        *others, location, scale = effect.parameters
        value = z if _equals(scale, 1) else scale * z
        value = value if _equals(location, 0) else location + value
        if family == "LogNormal":
            value = pt.exp(value)
        elif family != "Normal":
            standard = effect.rv.owner.op(*others, 0.0, 1.0, size=shape)
    return z, graph.fold(value, *frozen), graph.fold(standard, *frozen)


def _equals(variable: Variable, number: float) -> bool:
    return isinstance(variable, Constant) and bool(np.all(variable.data == number))


def _root(covariance: Variable) -> Variable:
    """Return a square root of `covariance`: its own factor L if it was written as L @ L.T.

    That factor stays valid where the covariance is singular.
    """
    inner = covariance
    while kind(inner.owner) == "DimShuffle" and inner.owner.op.is_left_expand_dims:
        inner = inner.owner.inputs[0]
    if kind(inner.owner) == "Dot":
        left, right = inner.owner.inputs
        transposed = kind(right.owner) == "DimShuffle" and right.owner.op.is_matrix_transpose
        square = left.type.shape[-1] == left.type.shape[-2] is not None
        if transposed and square and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(inner)


def missing_constant(effect: Free) -> float:
    """Return what PyMC's log density of `effect` lacks to integrate to one."""
    if effect.family not in ("CAR", "ICAR"):
        return 0.0
    adjacency = effect.parameters[effect.family == "CAR"].data
    n = adjacency.shape[-1]
    adjacency = adjacency.reshape(n, n).astype(float)
    if effect.family == "CAR":
        return float(np.log(adjacency.sum(0) / (2 * np.pi)).sum() / 2 * (effect.size // n))
    # The Laplacian's null direction is the sum, whose density PyMC does normalise.
    log_determinant = np.linalg.slogdet(laplacian(adjacency) + 1 / n)[1]
    variance = float(np.ravel(effect.parameters[1].data)[0]) ** 2
    return float(log_determinant + np.log(n) - (n - 1) * np.log(2 * np.pi * variance)) / 2

"""Maps from the real line to a support, in which an edge is approached exponentially."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCorrTransform
from pytensor.graph.basic import Variable


class _Correlation(CholeskyCorrTransform):
    """PyMC's map to a correlation factor, after a sinh.

    Without it a correlation nears 1 only as 1/x², too slowly to tell the limit from a far point.
    """

    def forward(self, value: Any, *inputs: Any) -> Variable:
        return pt.arcsinh(super().forward(value, *inputs))

    def backward(self, value: Any, *inputs: Any) -> Variable:
        return super().backward(pt.sinh(value), *inputs)

    def log_jac_det(self, value: Any, *inputs: Any) -> Variable:
        # PyMC's term is a function of `backward`, so it already sees the sinh.
        return super().log_jac_det(value, *inputs) + pt.log(pt.cosh(value)).sum(-1)


def searchable(transform: Any) -> Any:
    """Return the map to use in place of PyMC's `transform`, which may be None."""
    return _Correlation(transform.n) if isinstance(transform, CholeskyCorrTransform) else transform

"""Names the effect that a standardised offset stands for, where the model does not.

In ``mu + tau * z``, z keeps its prior when tau is 0, so judging z would hide that every group has
been pooled. The product is what the centred spelling of the model calls the effect.
"""

from collections.abc import Sequence
from functools import reduce

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from .graph import Graph
from .operations import kind
from .reading import Free, Reading
from .usage import factors, is_linear

type Factors = list[tuple[Variable, bool]]  # Each with whether it divides.


def name_scaled(reading: Reading, effects: Sequence[Free], consumers: Sequence[Variable]) -> None:
    """Add ``scaled_z`` to `reading`, for each offset z that no Deterministic of its size uses."""
    graph = reading.graph
    for effect in effects:
        name = f"scaled_{effect.name}"
        if effect.discrete or effect.flat or reading.parents(effect.rv) or name in reading.dims:
            continue
        made = (x for x in reading.reported.values() if effect.symbol in graph.symbols(x))
        if any(x is not effect.symbol and graph.size(x) == effect.size for x in made):
            continue
        if (scaled := _scaled(graph, effect, consumers)) is not None:
            reading.reported[name], reading.dims[name] = scaled, reading.dims[effect.name]
            reading.implied |= {name}


def _scaled(graph: Graph, effect: Free, consumers: Sequence[Variable]) -> Variable | None:
    """Return an effect times its scale, if the `consumers` see it in no other way."""
    products = {
        x: scales
        for x in ancestors(consumers)
        if kind(x.owner) in ("Mul", "TrueDiv", "Dot") and (scales := _scales(graph, effect, x))
    }
    if effect.symbol in ancestors(consumers, list(products)):
        return None
    for product, scales in products.items():  # The outermost comes first.
        if all(graph.size(x) == 1 for x, _ in scales):
            scales = [(x.ravel()[0], divides) for x, divides in scales]
            scaled = reduce(lambda z, x: z / x[0] if x[1] else z * x[0], scales, effect.symbol)
            return graph.fold(scaled, effect.symbol, product)
        if graph.shape(product) == effect.shape:
            return product
    return None


def _scales(graph: Graph, effect: Free, product: Variable) -> Factors:
    """Return the unknown factors that multiply an effect in `product`, or none."""
    unknown = [(x, divides) for x, divides in factors(product) if graph.symbols(x)]
    own = [(x, divides) for x, divides in unknown if effect.symbol in graph.symbols(x)]
    if len(own) != 1:
        return []
    ((factor, divides),) = own
    if divides or len(graph.symbols(factor)) > 1 or not is_linear(factor):
        return []
    return [x for x in unknown if x[0] is not factor]

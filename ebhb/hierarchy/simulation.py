"""Draws effects and data from a model's own design, given its hyperparameters."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile, find_rng_nodes
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from scipy.sparse.csgraph import laplacian

from ..errors import Declined, ModelError
from .graph import Graph, constant
from .operations import Array
from .priors import standardised
from .reading import Free
from .reported import with_predictions
from .source import to_numpy
from .structure import Structure


class Simulator:
    """Draws the variables in `names`, with the data that go with them.

    The effects or Deterministics in `held` are given, as the hyperparameters are, and not drawn.

    Attributes
    ----------
    needs : the hyperparameters and held variables that a draw depends on.
    idle : the held variables that the data do not depend on.
    """

    def __init__(self, structure: Structure, names: Sequence[str], held: Sequence[str] = ()):
        if structure.potentials:
            name = next(iter(structure.potentials))
            raise Declined(
                f"Data cannot be simulated from the Potential {name!r}. "
                "Write it as a distribution, such as pm.CustomDist with a random= function."
            )
        graph, reported = structure.graph, structure.reading.reported
        given = {name: reported[name].type(name) for name in held}
        memo = {reported[name]: symbol for name, symbol in given.items()}
        for effect in structure.effects:
            if effect.symbol not in memo:
                memo[effect.symbol] = _drawn(graph, effect, memo)
        outputs = [with_predictions(structure, reported[name], memo) for name in names]
        data = [graph.rebuild(x.rv, memo) for x in structure.observations]
        given |= {variable.name: variable.symbol for variable in structure.hyper.variables}
        used = frozenset().union(*map(graph.symbols, [*outputs, *data]))
        behind_data = frozenset().union(*map(graph.symbols, data))
        self.needs = tuple(name for name, symbol in given.items() if symbol in used)
        self.idle = tuple(name for name in held if given[name] not in behind_data)
        self._types = {name: given[name].dtype for name in self.needs}
        self._function = _function([given[name] for name in self.needs], [*outputs, *data])
        self._shapes = {name: graph.shape(reported[name]) for name in names}
        self._observations = structure.observations

    def __call__(
        self, values: Mapping[str, Array], rng: np.random.Generator
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the variables and the observed values, for `values` of what it `needs`."""
        inputs = [np.asarray(values[name], dtype) for name, dtype in self._types.items()]
        try:
            with np.errstate(all="ignore"):
                drawn = iter(self._function(*inputs, rng=rng))
        except NotImplementedError as error:
            raise Declined(
                f"Data cannot be simulated, as a distribution has no way to draw: {error}"
            ) from error
        except ValueError as error:
            raise ModelError(
                f"Data cannot be simulated at these values of {', '.join(self.needs)}: {error}."
            ) from error
        variables = {x: np.broadcast_to(next(drawn), shape) for x, shape in self._shapes.items()}
        data = {x.name: np.array(np.broadcast_to(next(drawn), x.shape)) for x in self._observations}
        return variables, data


def _function(inputs: list[Variable], outputs: list[Variable]) -> Callable[..., list[Array]]:
    """Compile as `to_numpy` does. Draws that loop, such as a series, need PyTensor."""
    if not _loops(outputs):
        return to_numpy(inputs, outputs)
    # The graph's own generators are the user's, and must not advance.
    streams = {x: pytensor.shared(np.random.default_rng(0)) for x in find_rng_nodes(outputs)}
    outputs = clone_replace(outputs, streams)
    function = compile(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def draw(*values: Array, rng: np.random.Generator) -> list[Array]:
        for stream, own in zip(streams.values(), rng.spawn(len(streams)), strict=True):
            stream.set_value(own, borrow=True)
        return function(*values)

    return draw


def _loops(outputs: Sequence[Variable]) -> bool:
    ops = [x.owner.op for x in ancestors(outputs) if x.owner]
    return any(
        isinstance(op, Scan) or (isinstance(op, OpFromGraph) and _loops(op.inner_outputs))
        for op in ops
    )


def _drawn(graph: Graph, effect: Free, memo: dict[Variable, Variable]) -> Variable:
    """Return an effect as a draw. Its non-centred form also works where a scale is 0."""
    if form := standardised(graph, effect):
        z, value, standard = form
        memo[z] = graph.rebuild(
            pm.Normal.dist(shape=graph.shape(z)) if standard is None else standard, memo
        )
        return graph.rebuild(value, memo)
    if effect.family == "ICAR":
        return _intrinsic(graph, effect)
    if getattr(effect.transform, "name", None) == "ordered":
        return graph.fold(pt.sort(drawn := graph.rebuild(effect.rv, memo)), drawn)
    return graph.rebuild(effect.rv, memo)


def _intrinsic(graph: Graph, effect: Free) -> Variable:
    """PyMC cannot draw an ICAR, though its soft constraint on the sum makes it a proper normal."""
    adjacency, sigma, slack = (np.squeeze(x.data).astype(float) for x in effect.parameters)
    precision = laplacian(adjacency) / sigma**2 + (slack * len(adjacency)) ** -2.0
    root = constant(np.linalg.inv(np.linalg.cholesky(precision)))
    return graph.fold(pm.Normal.dist(shape=effect.shape) @ root)

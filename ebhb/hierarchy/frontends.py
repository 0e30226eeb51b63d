"""Brings Bambi models and `pymc.dims` models to plain PyMC tensors."""

import copy
import warnings
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph

from ..errors import ModelError


def resolve(source: Any) -> Any:
    """Return a PyMC model or a built Bambi model; `None` stands for the model in context."""
    if source is None:
        source = pm.Model.get_context(error_if_none=False)
        if source is None:
            raise ModelError("No model was given. Pass one, or call this inside `with model:`.")
    if isinstance(source, pm.Model):
        return source
    if not any(cls.__module__.startswith("bambi.") for cls in type(source).__mro__):
        raise ModelError(f"Expected a PyMC or a Bambi model, not {type(source).__name__}.")
    if not source.built:
        source = copy.copy(source)
        source.build()
    return source


def plain_model(source: Any) -> tuple[pm.Model, dict[Any, Any], dict[str, Variable]]:
    """Return the PyMC model, plain stand-ins for its labelled parts, and its intercepts' shifts.

    A shift is what the graph's variable exceeds the reported one by.
    """
    source = resolve(source)
    if isinstance(source, pm.Model):
        return source, _lowered(source), {}
    return source.backend.model, {}, _intercept_shifts(source)


def default_transform(rv: Variable) -> Any:
    """Return PyMC's map from the real line to the support of a distribution, if it needs one."""
    with warnings.catch_warnings():
        # PyMC said so already, when the user built a mixture whose parts differ in support.
        warnings.simplefilter("ignore", pm.distributions.mixture.MixtureTransformWarning)
        return pm.distributions.transforms._default_transform(rv.owner.op, rv)


def _intercept_shifts(source: Any) -> dict[str, Variable]:
    """Bambi centres predictors in the graph, and reports the intercept for uncentred ones."""
    from bambi.utils import get_aliased_name

    model, shifts = source.backend.model, {}
    for built in source.backend.distributional_components.values():
        component = built.component
        if source.center_predictors and component.intercept_term and component.common_terms:
            name = get_aliased_name(component.intercept_term)
            terms = [model[get_aliased_name(term)] for term in component.common_terms.values()]
            rows = [x.reshape((-1, *model[name].shape)) for x in terms]
            means = built.design_matrix_without_intercept.mean(0)
            shifts[name] = pt.dot(means, pt.concatenate(rows))
    return shifts


def _lowered(model: pm.Model) -> dict[Any, Any]:
    variables = [*model.named_vars.values(), *map(model.rvs_to_values.get, model.observed_RVs)]
    if all(isinstance(x.type, pt.TensorType) or not hasattr(x, "dims") for x in variables):
        return {}
    tensors = [x.values if hasattr(x, "dims") else x for x in variables]
    graph = FunctionGraph(outputs=tensors, clone=True, copy_inputs=False)
    rewrite_graph(graph, include=("lower_xtensor",))
    lowered = dict(zip(variables, graph.outputs, strict=True))
    for variable in model.free_RVs:
        if (transform := model.rvs_to_transforms[variable]) and hasattr(variable, "dims"):
            lowered[transform] = default_transform(lowered[variable])
    return lowered

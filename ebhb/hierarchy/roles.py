"""Decides which variables are effects and which are hyperparameters, and what Potentials are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from ..errors import ModelError
from .reading import Reading
from .scaling import scaled_variables
from .usage import one_element_a_row

_FEW = 20  # Up to this many means with a constant prior can be maximised over safely.


@dataclass(frozen=True)
class Roles:
    """Each free variable's role, and each Potential's.

    `effects` gives the reason for each. No data depend on `predictions`, such as missing
    outcomes, so they are drawn afterwards.
    """

    effects: dict[str, str]
    hyperparameters: tuple[str, ...]
    predictions: tuple[str, ...]
    potentials: dict[str, str]


def assign(
    reading: Reading, effects: Sequence[str] | None, potentials: Mapping[str, str] | None
) -> Roles:
    """Find the roles, taking `effects` and `potentials` as given where the user names them."""
    if not reading.observed and not reading.potentials:
        raise ModelError("The model has no data. Give one of its variables `observed=`.")
    sinks = [*(x.rv for x in reading.observed.values()), *reading.potentials.values()]
    reached = {name for sink in sinks for name in reading.parents(sink)}
    for name, variable in reversed(reading.free.items()):
        if name in reached:
            reached.update(reading.parents(variable.rv))
    names = [name for name in reading.free if name in reached]
    if effects is None:
        found = _detect(reading, names, potentials or {})
    else:
        found = dict.fromkeys(_declared(reading, names, effects), "named in effects=")
    return Roles(
        {name: found[name] for name in names if name in found},
        tuple(name for name in names if name not in found),
        tuple(name for name in reading.free if name not in reached),
        _potential_roles(reading, found, potentials or {}, detected=effects is None),
    )


def _detect(reading: Reading, names: list[str], declared: Mapping[str, str]) -> dict[str, str]:
    graph, variables = reading.graph, [reading.free[name] for name in names]
    rows = [x.rv for x in reading.observed.values()]
    rows += [
        x
        for name, x in reading.potentials.items()
        if not rows or declared.get(name) == "likelihood"
    ]
    consumers = rows + [variable.rv for variable in variables]
    scaled = scaled_variables(reading, consumers)
    observations = sum(graph.size(x) for x in rows)
    found = {}
    for variable in variables:
        if parents := reading.parents(variable.rv):
            found[variable.name] = f"its prior depends on {', '.join(parents)}"
        elif variable.name in scaled:
            found[variable.name] = "a free scale multiplies it"
        elif variable.discrete:
            found[variable.name] = "it is discrete"

    vectors = [x for x in variables if x.name not in found and x.size > 1 and not x.flat]
    vectors = [x for x in vectors if not x.is_covariance]
    grouped = [
        x
        for x in vectors
        if (x.size > _FEW or not found)
        and one_element_a_row(graph, x, [c for c in consumers if c is not x.rv])
    ]
    longest = max((x.size for x in grouped), default=0)
    for variable in vectors:
        if variable in grouped and (variable.size > _FEW or variable.size == longest):
            found[variable.name] = "each row uses one of its elements"
        elif reading.observed and variable.size > observations:
            found[variable.name] = "it has more elements than there are rows"
    return found


def _declared(reading: Reading, names: list[str], effects: Sequence[str]) -> list[str]:
    chosen = [effects] if isinstance(effects, str) else [getattr(x, "name", x) for x in effects]
    for name in chosen:
        if name not in reading.free:
            hint = ""
            if name in reading.reported:
                hint = f" It is computed from {', '.join(reading.parents(reading.reported[name]))}."
            raise ModelError(
                f"effects= names {name!r}, which is not a free variable.{hint} "
                f"Choose from: {', '.join(names)}."
            )
    for name in names:
        parents = reading.parents(reading.free[name].rv)
        if name not in chosen and (hidden := [x for x in parents if x in chosen]):
            raise ModelError(
                f"{name!r} cannot be a hyperparameter, as its prior depends on the effect "
                f"{hidden[0]!r}. Pass effects={[*chosen, name]}."
            )
        if name not in chosen and reading.free[name].discrete:
            raise ModelError(
                f"{name!r} is discrete, so it cannot be a hyperparameter. Add it to effects=."
            )
    return chosen


def _potential_roles(
    reading: Reading, effects: Mapping[str, str], declared: Mapping[str, str], detected: bool
) -> dict[str, str]:
    for name, role in declared.items():
        if name not in reading.potentials:
            known = ", ".join(reading.potentials) or "none"
            raise ModelError(
                f"potentials= names {name!r}, but the model's Potentials are: {known}."
            )
        if role not in ("likelihood", "hyperprior"):
            raise ModelError(
                f"potentials[{name!r}] must be 'likelihood' or 'hyperprior', not {role!r}."
            )
    roles = {}
    for name, potential in reading.potentials.items():
        parents = reading.parents(potential)
        on_effects = [x for x in parents if x in effects]
        if detected and declared.get(name) != "hyperprior":
            _refuse_hidden_prior(reading, name, [x for x in parents if x not in effects])
        if on_effects and declared.get(name) == "hyperprior":
            raise ModelError(
                f"The Potential {name!r} depends on the effect {on_effects[0]!r}, so it cannot be "
                f"a hyperprior. Pass potentials={{{name!r}: 'likelihood'}}."
            )
        if name in declared:
            roles[name] = declared[name]
        elif on_effects or (not reading.observed and len(reading.potentials) == 1):
            # Whether it is data or a prior on effects, it belongs inside the integral.
            roles[name] = "likelihood"
        elif reading.observed and not _holds_data(potential):
            roles[name] = "hyperprior"
        else:
            raise ModelError(
                f"The Potential {name!r} could be part of the likelihood, which EB maximises, or "
                f"a hyperprior, which EB leaves out. Pass potentials={{{name!r}: 'likelihood'}} "
                f"or potentials={{{name!r}: 'hyperprior'}}."
            )
    return roles


def _refuse_hidden_prior(reading: Reading, name: str, hyperparameters: list[str]) -> None:
    """A flat vector of group values that a Potential ties together is really an effect."""
    rows = [x.rv for x in reading.observed.values()]
    rows += [x for other, x in reading.potentials.items() if other != name]
    for variable in (reading.free[x] for x in hyperparameters):
        if variable.size > 2 and one_element_a_row(reading.graph, variable, rows):
            raise ModelError(
                f"The Potential {name!r} may be the prior of {variable.name!r}, which has an "
                f"element for each group. If so, pass effects={[variable.name]}, with any other "
                f"effects; if not, pass potentials={{{name!r}: 'hyperprior'}}."
            )


def _holds_data(potential: Variable) -> bool:
    arrays = (np.asarray(x.data) for x in ancestors([potential]) if isinstance(x, Constant))
    return any(x.size > 1 and (x != x.flat[0]).any() for x in arrays)

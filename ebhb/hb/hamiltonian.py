"""Hamiltonian Monte Carlo for a posterior that is nearly standard normal.

The normal part of the motion is a rotation, done exactly (Shahbaba et al. 2014, Stat. Comput.
24:339-349). A quarter turn in two or three steps then gives a nearly independent draw, where NUTS
takes seven to fifteen. A trajectory that loses accuracy is run again with shorter steps.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, cos, exp, inf, sin
from typing import NamedTuple

import numpy as np

from ..hierarchy.operations import Array
from .draws import Draws, Settings, finished
from .metric import Metric
from .target import Target

_SHORTEST, _LONGEST = 1.35, 2.25  # Angles of a trajectory, around a quarter turn.
_REFINEMENTS = (1, 3, 9, 27)
_ACCURATE = 2.0  # An error in the energy beyond which a trajectory is run again.
_SHORTEST_STEP = 0.15  # Below this, or beyond the next two, NUTS does better.
_WIDEST, _MOST_THINNING = 3.0, 4
_PILOT = (15, 40, 70, 70)  # Transitions, between which the metric is fitted again.
_WARM_UP = 20
_STATS = ("diverging", "energy", "lp", "n_steps", "step_size", "acceptance_rate")


@dataclass(frozen=True)
class Plan:
    """How chains move, in the coordinates y of a `metric`.

    `stretch` lengthens trajectories for a direction that is wider than the rest.
    """

    metric: Metric
    step: float = 0.5
    stretch: float = 1.0
    thin: int = 1


class _State(NamedTuple):
    y: Array
    x: Array
    value: float
    gradient: Array
    #: The gradient in y, less that of the standard normal.
    push: Array


class _Chain:
    def __init__(self, target: Target, plan: Plan, x: Array, rng: np.random.Generator):
        self._density, self.plan, self._rng = target.density, plan, rng
        self.state = self._at(plan.metric.inverse(x[None])[0])
        self._gradients = 0

    def advance(self, step: float) -> tuple[float, ...]:
        """Make a transition, and return its `_STATS`."""
        start, rng, self._gradients = self.state, self._rng, 0
        momentum = rng.standard_normal(len(start.y))
        angle = _SHORTEST + rng.random() * (self.plan.stretch * _LONGEST - _SHORTEST)
        steps, energy = ceil(angle / step), momentum.dot(momentum) / 2 - start.value
        errors = []
        for finer in _REFINEMENTS:
            end, its_momentum, error = self._travel(start, momentum, angle, steps * finer)
            errors.append(error)
            if abs(error) < _ACCURATE:
                break
        diverging = not abs(error) < _ACCURATE
        # The move is reversible only if the way back would have been refined as far.
        if (
            not diverging
            and error < rng.exponential()
            and not any(
                abs(self._travel(end, -its_momentum, angle, steps * coarser)[2]) < _ACCURATE
                for coarser in _REFINEMENTS[: len(errors) - 1]
            )
        ):
            self.state, energy = end, energy + error
        rate = exp(-max(errors[0], 0.0)) if len(errors) == 1 else 0.0
        return diverging, energy, self.state.value, self._gradients, angle / steps, rate

    def _travel(
        self, start: _State, momentum: Array, angle: float, steps: int
    ) -> tuple[_State, Array, float]:
        """Return where a trajectory ends, its momentum there, and the error in its energy."""
        step, state = angle / steps, start
        c, s, before = cos(step), sin(step), momentum.dot(momentum) / 2 - start.value
        momentum = momentum + step / 2 * state.push
        for remaining in range(steps - 1, -1, -1):
            y, momentum = c * state.y + s * momentum, c * momentum - s * state.y
            state = self._at(y)
            self._gradients += 1
            if not abs(state.value) < inf:
                return start, momentum, inf
            momentum += (step if remaining else step / 2) * state.push
        return state, momentum, momentum.dot(momentum) / 2 - state.value - before

    def _at(self, y: Array) -> _State:
        metric = self.plan.metric
        value, gradient = self._density(x := metric(y))
        return _State(y, x, value, gradient, metric.pullback(gradient) + y)


def pilot(target: Target, settings: Settings) -> Plan | None:
    """Tune the motion on one short chain. Return None if the target is too far from normal."""
    rng, wanted = np.random.default_rng(settings.seed), settings.acceptance(0.88)
    plan, leading = Plan(Metric.unit(target.size)), slice(target.leading or target.size)
    x, seen = _start(target, plan.metric, rng)[None], []
    for stage, length in enumerate(_PILOT):
        chain, steps = _Chain(target, plan, x[-1], rng), [plan.step]
        for _ in range(length * (1 + 2 * settings.attempt)):
            diverging, *_, rate = chain.advance(steps[-1])
            steps.append(min(steps[-1] * exp(0.8 / (1 + stage) * (rate - wanted)), _LONGEST))
            if (diverging and stage) or steps[-1] < _SHORTEST_STEP:
                return None
            seen.append((chain.state.x, chain.state.gradient))
        x, gradients = map(np.array, zip(*seen, strict=True))
        plan = replace(plan, step=float(np.median(steps[len(steps) // 3 :])))
        if not stage:
            seen.clear()
        elif (x.var(0) * gradients.var(0) > 0).all():
            plan = replace(plan, metric=Metric.fitted(x, gradients, target.leading))
            y = plan.metric.inverse(x)[:, leading]
            plan = replace(plan, stretch=max(1.0, float(y.std(0).max()) - 0.15))
        else:
            return None
    thin = _thinning(y[1 - len(steps) :])
    if thin > _MOST_THINNING or not plan.stretch < _WIDEST:
        return None
    return replace(plan, thin=thin * settings.thinning)


def run_hamiltonian(
    target: Target, plan: Plan, settings: Settings, tick: Callable[[], None]
) -> Draws:
    """Sample one chain, and call `tick` at each draw. Ctrl-C returns the draws so far."""
    rng = np.random.default_rng(settings.seed)
    chain = _Chain(target, plan, _start(target, plan.metric, rng), rng)
    for _ in range(settings.tuning(_WARM_UP)):
        chain.advance(plan.step)
    positions = np.full((settings.draws, len(target.expand(chain.state.x))), np.nan)
    stats = np.zeros((settings.draws, plan.thin, len(_STATS)))
    with suppress(KeyboardInterrupt):
        for draw in range(settings.draws):
            stats[draw] = [chain.advance(plan.step) for _ in range(plan.thin)]
            positions[draw] = target.expand(chain.state.x)
            tick()
    named = dict(zip(_STATS, stats[None, :, -1].transpose(2, 0, 1), strict=True))
    named["diverging"] = stats[None, ..., _STATS.index("diverging")].any(-1)
    named["n_steps"] = stats[None, ..., _STATS.index("n_steps")].sum(-1).astype(int)
    return finished(positions[None], named, settings, "Hamiltonian")


def _start(target: Target, metric: Metric, rng: np.random.Generator) -> Array:
    """Draw from the normal law, and move towards its centre while the density is far lower."""
    y = rng.standard_normal(target.size)
    floor = target.density(metric.shift)[0] - y @ y - 10
    starts = (metric(0.7**k * y) for k in range(20))
    return next((x for x in starts if target.density(x)[0] > floor), metric.shift)


def _thinning(y: Array) -> int:
    """Return the thinning that leaves a draw worth about 0.4 of an independent one."""
    y = y - y.mean(0)
    correlations = (y[1:] * y[:-1]).sum(0) / (y * y).sum(0)
    # The greatest of many estimates is too high by chance.
    worst = np.clip(correlations.max() - np.sqrt(np.log(y.shape[1]) / len(y)), 0.01, 0.99)
    return ceil(np.log(0.45) / np.log(worst))

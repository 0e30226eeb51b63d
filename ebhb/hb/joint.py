"""Samples hyperparameters and effects together, in coordinates taken from a Laplace fit.

The approximation shapes the coordinates only: the density that is sampled is the model's own.
"""

from abc import abstractmethod
from contextlib import suppress

import numpy as np

from ..errors import ConvergenceError, Declined
from ..hierarchy.effects import EffectSpace
from ..hierarchy.operations import Array
from ..hierarchy.source import batched
from ..hierarchy.structure import Structure
from ..marginal.laplace.coordinates import Coordinates, Frame
from ..marginal.laplace.integrand import Integrand
from ..marginal.laplace.integrand import Mode as NormalMode
from ..marginal.laplace.marginal import Laplace
from .chains import planned, sample_target
from .draws import Draws, Settings
from .mode import posterior_mode
from .noncentred import sample_noncentred
from .regions import Region, regions, united
from .target import Target
from .warp import Warp

_FEW_ROWS = 5_000
_MOST_MISSING_MODES = 10


def sample_joint(structure: Structure, settings: Settings) -> tuple[dict[str, Array], Draws]:
    """Return draws of each hyperparameter and effect, and the statistics. Raises `Declined`."""
    with suppress(Declined, ConvergenceError):
        laplace = Laplace(structure)
        target = choose_target(laplace, settings.attempt)
        plan = planned(target, settings)
        # NUTS is slow in NumPy on few rows, so there it is the last thing to try.
        last = settings.attempt > 1 and not laplace.is_tangled
        if plan or last or structure.rows > _FEW_ROWS or target.modes > 1:
            draws = sample_target(target, plan, settings, 0.85 if target.size > 200 else 0.92)
            return _natural(structure, laplace.space, draws.positions), draws
    space = EffectSpace(structure, sparse=False)
    positions, draws = sample_noncentred(structure, space, settings)
    return _natural(structure, space, positions), draws


def _natural(structure: Structure, space: EffectSpace, positions: Array) -> dict[str, Array]:
    """Turn draws of (point, θ) into draws of the variables."""
    hyper = structure.hyper
    flat = positions.reshape(-1, positions.shape[-1])
    values = hyper.natural(flat[:, : hyper.size])
    inputs = [*(x.symbol for x in hyper.variables), *space.symbols.values()]
    function = batched(inputs, [space.express(x.symbol) for x in structure.effects])
    effects = function(*values.values(), *space.split(flat[:, hyper.size :]).values())
    values |= dict(zip(space.symbols, effects, strict=True))
    return {name: x.reshape(*positions.shape[:2], *x.shape[1:]) for name, x in values.items()}


class _Joint(Target):
    """A region of the posterior in coordinates x = (v, z): v gives the point and z the effects."""

    def __init__(self, integrand: Integrand, warp: Warp, region: Region):
        self.integrand, self.warp, self._region = integrand, warp, region
        self.leading, self.size = warp.size, warp.size + integrand.size
        #: About how many microseconds a gradient takes.
        self.cost = 60 + sum(block.work for block in integrand.blocks) / 2000

    @abstractmethod
    def effects(self, point: Array, z: Array) -> Array:
        """Return θ."""

    @abstractmethod
    def conditional(self, point: Array, z: Array) -> tuple[float, Array, Array]:
        """Return the log density of z and the data, and its gradients in the point and in z."""

    def density(self, x: Array) -> tuple[float, Array]:
        point, jacobian, pullback = self.warp(x[: self.leading])
        value, in_point, in_z = self.conditional(point, x[self.leading :])
        in_v = pullback(in_point + self._region.slope(point))
        return value + jacobian + self._region(point), np.concatenate([in_v, in_z])

    def expand(self, x: Array) -> Array:
        point = self.warp.point(x[: self.leading])
        return np.concatenate([point, self.effects(point, x[self.leading :])])


class Refactored(_Joint):
    """`Coordinates` proper, with a factorisation at each point. It suits any scale, even near 0."""

    def __init__(self, coordinates: Coordinates, warp: Warp, region: Region):
        super().__init__(coordinates.integrand, warp, region)
        self._coordinates = coordinates
        self._latest: tuple[bytes | None, Frame | None] = (None, None)
        self.cost = 2.7 * self.cost + self.integrand.pattern.work / 300

    def effects(self, point: Array, z: Array) -> Array:
        frame = self._frame(point)
        return np.full(len(z), np.nan) if frame is None else frame.effects(z)

    def conditional(self, point: Array, z: Array) -> tuple[float, Array, Array]:
        if (frame := self._frame(point)) is None:
            return -np.inf, np.zeros(len(point)), z
        value, in_c, in_z = frame.gradients(z)
        return value, self.integrand.coefficients.pullback(point, in_c), in_z

    def _frame(self, point: Array) -> Frame | None:
        """Remember the latest, as a draw is mostly the last point that was tried."""
        if self._latest[0] != point.tobytes():
            self._latest = point.tobytes(), self._coordinates.at(self.integrand.coefficients(point))
        return self._latest[1]


class Rescaled(_Joint):
    """`Coordinates` to first order: ``θ = exp(Λ δ) (m + J δ + R⁻ᵀ z)`` for a change δ of the point.

    One factorisation serves throughout. Λ makes each effect as centred as its data call for.
    """

    def __init__(self, coordinates: Coordinates, warp: Warp, region: Region):
        super().__init__(coordinates.integrand, warp, region)
        self._coordinates, self._centre = coordinates, warp.point(np.zeros(self.leading))
        middle = self._peak(self._centre)
        self._mean, self._factor = middle.theta, middle.factor
        self.cost += self._factor.pattern.entries / 1000
        self._stretch, self._shift = np.empty((2, self.leading, self.integrand.size))
        steps = np.empty((self.leading, self.leading))
        for k, x in enumerate(0.1 * np.eye(self.leading)):
            steps[k] = warp.point(x) - warp.point(-x)
        for k, step in enumerate(steps):
            up, down = (self._peak(self._centre + x) for x in (step, -step))
            self._stretch[k] = np.log(up.diagonal() / down.diagonal()) / 4
            self._shift[k] = (up.theta - down.theta) / 2 - self._stretch[k] * self._mean
        self._stretch, self._shift = (
            np.linalg.solve(steps, x) for x in (self._stretch, self._shift)
        )
        self._volume = self._stretch.sum(1)

    def effects(self, point: Array, z: Array) -> Array:
        return self._mapped(point - self._centre, z)[0]

    def conditional(self, point: Array, z: Array) -> tuple[float, Array, Array]:
        change = point - self._centre
        theta, scale = self._mapped(change, z)
        integrand = self.integrand
        parts = integrand.at(integrand.coefficients(point))
        value, in_theta = integrand.move(parts, theta, curved=False)
        in_c = sum((part.pullback() for part in parts), np.zeros(len(integrand.numbers)))
        in_point = integrand.coefficients.pullback(point, in_c)
        scaled = in_theta * scale
        in_point += self._shift.dot(scaled) + self._stretch.dot(in_theta * theta) + self._volume
        value += self._volume.dot(change) - self._factor.log_det / 2
        return value, in_point, self._factor.whiten(scaled)

    def misfit(self) -> float:
        """Return the Kullback-Leibler divergence from `Refactored` that the tails reach."""
        rng, divergences = np.random.default_rng(0), []
        axes = 3 * self.warp.root[self.integrand.space.hyper.bounded][:12]
        others = 1.5 * rng.standard_normal((8, self.leading))
        for point in map(self.warp.point, (*axes, *-axes, *others)):
            peak, z = self._peak(point), rng.standard_normal((4, self.integrand.size))
            surrogate, change = peak.integrand, point - self._centre
            heights = [surrogate.move(peak.parts, x, False)[0] for x in self._mapped(change, z)[0]]
            top = surrogate.move(peak.parts, peak.theta, False)[0]
            volume = (peak.factor.log_det - self._factor.log_det) / 2 + self._volume @ change
            divergences.append(top - np.mean(heights) - (z**2).sum(1).mean() / 2 - volume)
        return float(np.max(divergences))

    def _mapped(self, change: Array, z: Array) -> tuple[Array, Array]:
        scale = np.exp(change.dot(self._stretch))
        return scale * (self._mean + change.dot(self._shift) + self._factor.colour(z)), scale

    def _peak(self, point: Array) -> NormalMode:
        return self._coordinates.require(self.integrand.coefficients(point)).peak


def choose_target(laplace: Laplace, attempt: int) -> Target:
    """Choose the coordinates that should give the most effective draws a second."""
    if laplace.is_tangled:
        laplace.patience = _MOST_MISSING_MODES
    parts = regions(laplace.structure.hyper, posterior_mode(laplace))
    return united([_from_laplace(laplace, region, attempt) for region in parts])


def _from_laplace(laplace: Laplace, region: Region, attempt: int) -> Target:
    hyper = laplace.structure.hyper
    warp = Warp(region.mode, hyper.bounded, region.posterior(laplace).value_and_gradient)
    centre = warp.point(np.zeros(hyper.size))
    coordinates = Coordinates(laplace.require(centre))
    rescaled = Rescaled(coordinates, warp, region)
    refactored = Refactored(coordinates, warp, region)
    # Each failed attempt raises the price of coordinates that fit less well.
    slowdown = (1 + rescaled.misfit()) * 5**attempt
    return rescaled if not hyper.size or slowdown * rescaled.cost < refactored.cost else refactored

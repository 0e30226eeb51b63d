"""Removes the error of a Laplace approximation by reweighting draws made around its mode."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, softmax

from ...hierarchy.affine import Affine
from ...hierarchy.operations import Array
from ..contract import Marginal
from ..laws import Gamma, Law, Scaled
from ..newton import information_at
from .chain import Chain
from .coordinates import Coordinates, Frame
from .normal import Target, read_targets

if TYPE_CHECKING:
    from .marginal import Laplace

_SCOUTS = 100  # Draws that serve while the estimate is still moving.
_MOST_ANCHORS = 5


def newton_steps(scores: Array, covariance: Array) -> tuple[Array, Array]:
    """Return the Newton step of the mean score and its Monte Carlo error, in standard errors."""
    errors = np.sqrt(np.diag(covariance))
    steps = (np.nan_to_num(scores) @ covariance)[:, errors > 0] / errors[errors > 0]
    return np.abs(steps.mean(0)), steps.std(0, ddof=1) / np.sqrt(len(steps))


def simulated(laplace: "Laplace") -> Marginal:
    """Return the Monte Carlo marginal that makes no use of a mode."""
    # Imported here because that package builds on this one.
    from ..monte_carlo.marginal import Simulated

    return Simulated(laplace.structure, laplace.notes())


class Reweighted(Marginal):
    """The Monte Carlo likelihood of Geyer and Thompson (1992), in `Coordinates`.

    Draws of z at an `anchor` are reweighted to other points. As z hardly depends on the
    hyperparameters, the weights stay even for several standard errors around the anchor.
    """

    name = "monte_carlo"
    exact = False

    def __init__(self, laplace: "Laplace", anchor: Array, final: bool = False, earlier: int = 0):
        super().__init__(laplace.structure)
        self.laplace, self.space, self.seed = laplace, laplace.space, laplace.seed
        self.anchor, self.final = anchor, final or not len(anchor)
        self._anchors = earlier + 1
        self._coordinates = Coordinates(laplace.require(anchor))
        count = int(np.clip(4e8 / laplace.cost / 100, 200, 2000)) if self.final else _SCOUTS
        self.cost = count * laplace.cost / 10
        chain = Chain(self._at(anchor), np.random.default_rng([self.seed, count])).warm_up(40)
        self._z, self._steps = chain.draw(count), chain.steps
        self._heights = np.array([chain.frame.height(z) for z in self._z])
        width = self.space.size + self.structure.rows
        self._chunks = np.array_split(np.arange(count), min(count // 4, 1 + count * width // 2**18))
        self._level, self._notes = laplace.value(anchor), {"draws": float(count)}
        if self.final:
            self._level, self._notes["log_marginal_mcse"] = chain.log_integral(count // 4)
        self._level -= np.log(count)

    def value(self, point: Array) -> float:
        frame = self._coordinates.at(self.laplace.coefficients(point))
        return -np.inf if frame is None else float(self._level + logsumexp(self._logs(frame)))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        coefficients, totals, gradients = self.laplace.coefficients, [], []
        frame = self._coordinates.at(coefficients(point))
        for chunk in self._chunks if frame else ():
            assert frame is not None
            heights, away, in_z, in_c = frame.densities(self._z[chunk])
            logs = heights - self._heights[chunk]
            if (used := np.isfinite(logs + in_c.sum(1) + in_z.sum(1))).any():
                weights = softmax(logs[used])
                in_map = frame.through_map(away[used], weights[:, None] * in_z[used])
                totals.append(logsumexp(logs[used]))
                gradients.append(weights @ in_c[used] + in_map)
        if not totals:
            return -np.inf, np.full(len(point), np.nan)
        gradient = coefficients.pullback(point, softmax(totals) @ gradients)
        return float(self._level + logsumexp(totals)), gradient

    def information(self, point: Array) -> Array:
        gradient = self.laplace.value_and_gradient(point)[1]
        return information_at(self.laplace, point, gradient, self.structure.hyper.bounded)

    def starts(self) -> list[Array]:
        return [self.anchor]

    def refined(self, points: Array, covariance: Array | None = None) -> Marginal | None:
        weights = softmax(self._logs(self._at(points[0])))
        evenness = 1 / (len(weights) * (weights @ weights))
        if not self.final or evenness < 0.5:
            if self._anchors == _MOST_ANCHORS:
                return simulated(self.laplace)
            return Reweighted(self.laplace, points[0], self.final or evenness > 0.3, self._anchors)
        if covariance is not None and len(covariance):
            frame, pullback = self._at(self.anchor), self.laplace.coefficients.pullback
            scores = [pullback(self.anchor, frame.score(z)) for z in np.array_split(self._z, 20)]
            noise = newton_steps(np.array(scores), covariance)[1]
            self._notes["mcse_in_standard_errors"] = float(noise.max(initial=0.0))
        return None

    def notes(self) -> dict[str, float]:
        return self.laplace.notes() | self._notes

    def draw(self, points: Array, rng: np.random.Generator) -> Array:
        draws, chain = np.empty((len(points), self.space.size)), None
        for k, point in enumerate(points):
            if chain is None or (point != points[k - 1]).any():
                start = self._z[rng.integers(len(self._z))]
                chain = Chain(self._at(point), rng, start)
                chain.steps = self._steps
                chain.draw(3)
            draws[k] = chain.frame.effects(chain.advance())
        return draws

    def affine_laws(self, targets: Sequence[Affine], points: Array) -> list[Law | None]:
        if not targets:
            return []
        readers, coefficients = read_targets(self.space, targets)
        found = [self._moments(readers, point, coefficients(point)) for point in points]
        return [_skewed(*np.stack(moments, axis=1)) for moments in zip(*found, strict=True)]

    def _moments(self, readers: Sequence[Target], point: Array, c: Array) -> list[Array]:
        """Return each target's mean, variance and third central moment.

        Integration by parts leaves only their excess over the normal's to be found from draws.
        """
        frame = self._at(point)
        weights = softmax(self._logs(frame))
        normal = [reader.moments(c, frame.peak, frame.peak.diagonal()) for reader in readers]
        totals = [np.zeros((3, len(centre))) for centre, _ in normal]
        for chunk in self._chunks:
            _, away, in_z, _ = frame.densities(self._z[chunk])
            pushes = frame.factor.colour(np.nan_to_num(in_z)) + away
            for reader, sums in zip(readers, totals, strict=True):
                x, push = reader.changes(c, away), reader.changes(c, pushes)
                sums += [weights[chunk] @ y for y in (push, x * push, x * x * push)]
        moments = []
        for (centre, variance), sums in zip(normal, totals, strict=True):
            mean, square, cube = sums[0], variance + sums[1], 2 * variance * sums[0] + sums[2]
            third = cube - 3 * mean * square + 2 * mean**3
            moments.append(np.array([centre + mean, square - mean**2, third]))
        return moments

    def with_data(
        self, values: Mapping[str, Array] | None = None, kept: Mapping[str, Array] | None = None
    ) -> Marginal:
        return self.laplace.with_data(values, kept)

    def _at(self, point: Array) -> Frame:
        return self._coordinates.require(self.laplace.coefficients(point))

    def _logs(self, frame: Frame) -> Array:
        logs = np.array([frame.height(z) for z in self._z]) - self._heights
        return np.where(np.isfinite(logs), logs, -np.inf)


def _skewed(mean: Array, variance: Array, third: Array) -> Law:
    """Return the shifted gamma law with these moments."""
    sd = np.sqrt(np.maximum(variance, 0.0))
    skewness = np.nan_to_num(third / sd**3)
    shape = 4 / np.clip(np.abs(skewness), 1e-2, 2.0) ** 2
    slope = np.copysign(sd / np.sqrt(shape), skewness)
    return Scaled(Gamma(shape, np.ones(1)), mean - slope * shape, slope)

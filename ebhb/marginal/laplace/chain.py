"""Hamiltonian Monte Carlo for effects that a `Frame` has made nearly standard normal."""

import numpy as np

from ...hierarchy.operations import Array
from .coordinates import Frame
from .integrand import HALF_LOG_TAU

_MOST_STEPS = 96
_TEMPERATURES = 8


class Chain:
    """A chain whose law is the standard normal times ``exp(heat * excess)``.

    The excess is φ(z) + |z|²/2, so a heat of 1 gives the conditional. The normal part of the motion
    is a rotation, done exactly: the step is limited only by how far the conditional is from normal.
    """

    def __init__(self, frame: Frame, rng: np.random.Generator, z: Array | None = None):
        self.frame, self.rng, self.heat, self.steps = frame, rng, 1.0, 3
        self.z = np.zeros(frame.integrand.size) if z is None else z
        self.excess, self.push = self._excess(self.z)

    def warm_up(self, transitions: int, heat: float = 1.0) -> "Chain":
        """Forget the start, and choose the number of steps."""
        self.heat = heat
        for count in range(transitions):
            # Away from equilibrium the energy drifts with the dimension, so that is allowed.
            drift = (5 + 0.01 * len(self.z)) * (2 * count < transitions)
            error = abs(self._transition(drift))
            if not error < max(drift, 0.6):
                self.steps = min(_MOST_STEPS, self.steps + 1 + self.steps // 3)
            elif error < 0.05 and not drift:
                self.steps = max(2, self.steps - 1)
        return self

    def advance(self) -> Array:
        """Make one transition, and return the new state."""
        self._transition(0.0)
        return self.z

    def draw(self, count: int) -> Array:
        """Return the next states, in rows."""
        return np.array([self.advance() for _ in range(count)])

    def log_integral(self, count: int) -> tuple[float, float]:
        """Return log m and its Monte Carlo error: the integral over heat of the mean excess."""
        nodes, weights = np.polynomial.legendre.leggauss(_TEMPERATURES)
        # The mean bends most at the two ends, so the nodes are drawn towards them.
        heats, weights = (1 - np.sin(np.pi * nodes / 2)) / 2, weights * np.cos(np.pi * nodes / 2)
        size, means = len(self.z), []
        for heat in heats:
            self.warm_up(12, heat)
            excess, control = np.empty((2, count))
            for k in range(count):
                z = self.advance()
                # Integration by parts shows that this has mean 0.
                excess[k], control[k] = self.excess, z @ (heat * self.push - z) + size
            slope = np.linalg.lstsq((control - control.mean())[:, None], excess - excess.mean())[0]
            means.append([x.mean() for x in np.array_split(excess - slope * control, 10)])
        batches = weights @ np.array(means) / weights.sum()
        error = batches.std(ddof=1) / np.sqrt(len(batches))
        return float(batches.mean() + HALF_LOG_TAU * size), float(error)

    def _excess(self, z: Array) -> tuple[float, Array]:
        value, gradient = self.frame.density(z)
        return value + 0.5 * (z @ z), gradient + z

    def _transition(self, allowance: float) -> float:
        z, push, momentum = self.z, self.push, self.rng.standard_normal(len(self.z))
        before = 0.5 * (z @ z + momentum @ momentum) - self.heat * self.excess
        # A quarter turn makes a normal draw independent; skewed tails need a little more.
        angle = self.rng.uniform(1.3, 2.3) / self.steps
        cos, sin, kick = np.cos(angle), np.sin(angle), 0.5 * angle * self.heat
        for _ in range(self.steps):
            momentum = momentum + kick * push
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            excess, push = self._excess(z)
            momentum += kick * push
        error = 0.5 * (z @ z + momentum @ momentum) - self.heat * excess - before
        if -np.inf < error < allowance + self.rng.exponential():
            self.z, self.excess, self.push = z, excess, push
        return float(error)

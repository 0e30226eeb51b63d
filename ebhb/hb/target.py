"""What a sampler that follows gradients is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from ..hierarchy.operations import Array

type Density = Callable[[Array], tuple[float, Array]]


class Target(ABC):
    """A posterior in coordinates x, in which it is roughly standard normal.

    Attributes
    ----------
    size : the length of x.
    leading : how many of its first coordinates give the hyperparameters.
    modes : how many modes are laid over each other in it.
    """

    size: int
    leading: int
    modes = 1

    @abstractmethod
    def density(self, x: Array) -> tuple[float, Array]:
        """Return the log density and its gradient. The parts of a posterior share its constant."""

    @abstractmethod
    def expand(self, x: Array) -> Array:
        """Return the draw that x stands for: the point, followed by θ if that is sampled."""

    def fork(self) -> Self:
        """Return a target that no other chain's history affects."""
        return self

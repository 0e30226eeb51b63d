"""Empirical Bayes: estimate the hyperparameters from the marginal likelihood, and plug them in."""

from .fitting import fit
from .profile import Profile
from .result import EBFit

__all__ = ["EBFit", "Profile", "fit"]

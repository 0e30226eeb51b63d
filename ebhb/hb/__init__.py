"""Hierarchical Bayes: sample the hyperparameters under their hyperpriors, and average over them."""

from .fitting import fit
from .result import HBFit

__all__ = ["HBFit", "fit"]

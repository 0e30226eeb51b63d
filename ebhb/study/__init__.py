"""Studies of the two approaches: coverage, sensitivity to hyperpriors, and cross-validation."""

from .cross_validation import Loo, LooComparison, loo
from .frequentist import coverage
from .hyperprior_sensitivity import Sensitivity, sensitivity
from .tallies import Coverage

__all__ = ["Coverage", "Loo", "LooComparison", "Sensitivity", "coverage", "loo", "sensitivity"]

"""Estimators that assume no form for the prior."""

from .npmle import npmle
from .result import NonparametricFit
from .robbins import robbins

__all__ = ["NonparametricFit", "npmle", "robbins"]

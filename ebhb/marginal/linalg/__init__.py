"""Symmetric positive definite matrices of one fixed pattern: analyse once, factorise often."""

from ebhb.marginal.linalg.cholesky import Cholesky, factorise
from ebhb.marginal.linalg.pattern import Pattern
from ebhb.marginal.linalg.rows import Rows

__all__ = ["Cholesky", "Pattern", "Rows", "factorise"]

"""Adaptive quadrature over independent groups with one to three effects each."""

from .marginal import Quadrature

__all__ = ["Quadrature"]

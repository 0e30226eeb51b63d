"""A sparse factor with a low-rank update, so that a constraint on a sum fills nothing in."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray as Array
from scipy import sparse

from .cholesky import Cholesky, factorise
from .pattern import Pattern


def factorise_updated(pattern: Pattern, values: Array, vectors: Array) -> "Cholesky | None":
    """Factorise ``H + V'V`` for a few dense rows V. H alone may be singular, as an ICAR's is."""
    # Doubling one diagonal entry for each row holds H's null direction; the update undoes that.
    pins = np.unique(np.abs(vectors).argmax(axis=1))
    undo = np.zeros((len(pins), pattern.size))
    undo[np.arange(len(pins)), pins] = np.sqrt(np.abs(values[pattern.diagonal[pins]]))
    values[pattern.diagonal[pins]] *= 2.0
    base = factorise(pattern, values)
    if base is None:
        return None
    basis, triangle = np.linalg.qr(base.whiten(np.vstack([vectors, undo])).T)
    signs = np.repeat([1.0, -1.0], [len(vectors), len(pins)])
    small = np.eye(len(triangle)) + (triangle * signs) @ triangle.T
    try:
        # A Cholesky factor, unlike eigenvalues, stays accurate however tight the constraint.
        root = np.linalg.cholesky(small)
    except np.linalg.LinAlgError:
        return None
    return Updated(base, basis, root)


class Updated(Cholesky):
    """The factor ``R (I + Q (T - I) Q')``, for a sparse factor R and orthonormal columns Q."""

    def __init__(self, base: Cholesky, basis: Array, root: Array) -> None:
        self.pattern, self._base, self._basis = base.pattern, base, basis
        self.log_det = base.log_det + 2.0 * float(np.log(np.diag(root)).sum())
        inverse, identity = np.linalg.inv(root), np.eye(len(root))
        self._change = inverse - identity
        self._directions = base.colour(np.ascontiguousarray(basis.T)).T
        self._weighted = self._directions @ (inverse.T @ inverse - identity)

    def whiten(self, b: Array) -> Array:
        x = self._base.whiten(b)
        return x + x @ self._basis @ self._change.T @ self._basis.T

    def colour(self, z: Array) -> Array:
        return self._base.colour(z + z @ self._basis @ self._change @ self._basis.T)

    @cached_property
    def inverse(self) -> Array:
        change = self.pattern.symmetric_outer(self._weighted.T, self._directions.T)
        return self._base.inverse + change

    def variances(self, combinations: sparse.csr_array) -> Array:
        change = (combinations @ self._weighted) * (combinations @ self._directions)
        return self._base.variances(combinations) + change.sum(axis=1)

    def colour_pullback(self, coloured: Array, whitened: Array) -> Array:
        raise TypeError("an updated factor is not differentiated; analyse the full pattern")

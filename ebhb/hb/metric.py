"""A last linear change of coordinates, learnt from a short chain's draws and gradients."""

from dataclasses import dataclass

import numpy as np

from ..hierarchy.operations import Array

_FLATTEST = 0.15  # The least precision that is believed, in units of each coordinate's own.


@dataclass(frozen=True)
class Metric:
    """The map ``x = shift + scale * y + head @ y[:k]``, in which the first k of `scale` are 0.

    So the first k coordinates move each other and all the rest, which are only rescaled.
    """

    shift: Array
    scale: Array
    head: Array

    @classmethod
    def unit(cls, size: int) -> "Metric":
        """Return the map that changes nothing."""
        return cls(np.zeros(size), np.ones(size), np.zeros((size, 0)))

    @classmethod
    def fitted(cls, x: Array, gradients: Array, leading: int) -> "Metric":
        """Return the map from a standard normal to the law of draws in rows.

        Gradients make the estimates far less noisy than draws alone would, near a normal law.
        """
        count, size = x.shape
        k = next((k for k in (size, leading) if 3 * k < count), 0)
        scale = np.clip(x.var(0) / gradients.var(0), 1e-2, 1e2) ** 0.25
        y, slopes = (x - x.mean(0)) / scale, (gradients - gradients.mean(0)) * scale
        precision = _regressed(y[:, :k], -(slopes + y))
        own, across = np.eye(k) + (precision[:k] + precision[:k].T) / 2, precision[k:]
        values, vectors = np.linalg.eigh(own - across.T @ across)
        root = vectors / np.sqrt(np.maximum(values, _FLATTEST)) @ vectors.T
        head = scale[:, None] * np.vstack([root, -across @ root])
        centred = cls(x.mean(0), np.where(np.arange(size) < k, 0.0, scale), head)
        return cls(centred(centred.pullback(gradients.mean(0))), centred.scale, head)

    def __call__(self, y: Array) -> Array:
        return self.shift + self.scale * y + self.head.dot(y[: self.head.shape[1]])

    def pullback(self, gradient: Array) -> Array:
        """Turn a gradient in x into one in y."""
        result = gradient * self.scale
        result[: self.head.shape[1]] = gradient.dot(self.head)
        return result

    def inverse(self, x: Array) -> Array:
        """Return y for x in rows."""
        k, away = self.head.shape[1], x - self.shift
        first = np.linalg.solve(self.head[:k], away[:, :k].T).T
        return np.hstack([first, (away[:, k:] - first @ self.head[k:].T) / self.scale[k:]])


def _regressed(features: Array, responses: Array) -> Array:
    """Return a row of coefficients for each response, each column shrunk by its share of noise."""
    inverse = np.linalg.pinv(features.T @ features, hermitian=True)
    coefficients = responses.T @ features @ inverse
    residuals = responses - features @ coefficients.T
    noise = np.diag(inverse) * (residuals**2).sum() / (len(features) - len(inverse))
    return coefficients * np.fmax(1 - noise / (coefficients**2).sum(0), 0.0)

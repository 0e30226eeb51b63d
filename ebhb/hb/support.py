"""Chooses the few values of the hyperparameters over which conditional laws are averaged."""

from math import prod

import numpy as np
from scipy import stats

from ..hierarchy.operations import Array
from ..hierarchy.reported import is_hyper
from ..marginal.laws import Merged, Normal
from ..marginal.mixture import Mixture
from ..marginal.posterior import Averaged

_FREE_MICROSECONDS = 150_000  # What may be spent on accuracy that is not strictly needed.
_MOST_MICROSECONDS = 3_000_000
_MOST_CELLS = 20_000_000
_SMALL_SHARE = 0.03
_FEWEST = 64  # Draws in a subset.
_TWO_MODES = 0.8  # The share of variance that a cut explains: 0.64 if normal, and 0.75 if uniform.


def support(posterior: Averaged) -> Array:
    """Return points with the mean and covariance of the draws, enough to stand for them.

    With many groups the conditionals barely move across the posterior, and two points for each
    hyperparameter suffice. The more they move, the more draws are kept.
    """
    draws = posterior.sample.reshape(prod(posterior.size), -1)
    size, marginal = draws.shape[1], posterior.marginal
    if not size:
        return draws[:1]
    elements = sum(prod(posterior.shapes[name]) for name in posterior.names)
    if len(draws) <= max(4 * size, _FREE_MICROSECONDS / (elements + marginal.law_cost)):
        return draws
    few = sigma_points(draws)
    names = [name for name in posterior.names if not is_hyper(posterior.structure, name)]
    share, cells, cost = 0.0, 1, marginal.law_cost
    for law in posterior.conditionals(names, few).values():
        law = law.distinct if isinstance(law, Merged) else law
        mixture = Mixture(law, np.full(len(few), 1 / len(few)))
        shares = (mixture.between / mixture.var)[mixture.within > 0]
        share = max(share, np.quantile(np.nan_to_num(shares), 0.999) if len(shares) else 0.0)
        cells += len(mixture.mean)
        cost += len(mixture.mean) * (0.1 if isinstance(law, Normal) else 2.0)
    wanted = max(_FEWEST, min(1500 * share, _MOST_MICROSECONDS / marginal.law_cost))
    needed = 0 if share < _SMALL_SHARE else min(wanted, _MOST_CELLS / cells)
    count = int(max(needed, _FREE_MICROSECONDS / cost))
    if count < max(32, 3 * size):
        return few
    return _subset(draws, count)


def sigma_points(draws: Array) -> Array:
    """Return two points for each coordinate, with the mean and covariance of the draws.

    Such points would fall between modes, so draws that have several give a small subset instead.
    """
    if len(_clusters(draws)) > 1:
        return _subset(draws, _FEWEST)
    axes = np.sqrt(draws.shape[1]) * _root(draws).T
    return draws.mean(0) + np.concatenate([axes, -axes])


def _subset(draws: Array, count: int) -> Array:
    """Return about `count` draws, moved so that each cluster keeps its mean and covariance."""
    if count >= len(draws):
        return draws
    clusters, subsets = _clusters(draws), []
    ends = np.round(np.cumsum([0, *map(len, clusters)]) * count / len(draws)).astype(int)
    for cluster, share in zip(clusters, np.diff(ends), strict=True):
        # The most skewed coordinate is the one that a subset would misrepresent.
        skews = np.abs(np.nan_to_num(stats.skew(cluster)))
        order = np.argsort(cluster[:, skews.argmax()], kind="stable")
        subset = cluster[order[((np.arange(share) + 0.5) * len(cluster) / share).astype(int)]]
        if share > 2 * draws.shape[1]:
            root = _root(cluster)
            white = (subset - subset.mean(0)) @ np.linalg.pinv(root).T
            values, vectors = np.linalg.eigh(white.T @ white / share)
            white = white @ (vectors / np.sqrt(np.maximum(values, 1e-6))) @ vectors.T
            subset = cluster.mean(0) + white @ root.T
        subsets.append(subset)
    return np.concatenate(subsets)


def _clusters(draws: Array) -> list[Array]:
    """Split the draws wherever a coordinate has two clear modes."""
    if len(draws) < _FEWEST or not draws.size:
        return [draws]
    ordered, below = np.sort(draws - draws.mean(0), axis=0), np.arange(1, len(draws))[:, None]
    between = ordered.cumsum(0)[:-1] ** 2 / (below * (len(draws) - below))
    explained = np.nan_to_num(between / draws.var(0)) * (ordered[1:] > ordered[:-1])
    cut, k = np.unravel_index(explained.argmax(), explained.shape)
    if explained[cut, k] < _TWO_MODES:
        return [draws]
    return [
        x for part in np.split(draws[draws[:, k].argsort()], [cut + 1]) for x in _clusters(part)
    ]


def _root(draws: Array) -> Array:
    return np.linalg.qr((draws - draws.mean(0)) / np.sqrt(len(draws)), mode="r").T

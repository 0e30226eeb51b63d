"""Simulated data for the builders' examples. Each returns a builder's first arguments."""

import numpy as np
import pandas as pd
from scipy.special import expit


def varying_intercept(seed: int = 0) -> tuple:
    """Return scores in 30 classes of 1 to 20 pupils: sd 4 between classes and 8 within."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(30), rng.integers(1, 21, 30))
    hours = pd.Series(rng.uniform(0, 10, len(group)), name="hours")
    return rng.normal(50 + 1.5 * hours + rng.normal(0, 4, 30)[group], 8), group, hours


def varying_slope(seed: int = 0) -> tuple:
    """Return 20 growth curves of 8 visits: sds 3 and 0.6 for level and slope, correlation 0.3."""
    rng = np.random.default_rng(seed)
    group, time = np.repeat(np.arange(20), 8), np.tile(np.arange(8.0), 20)
    level, slope = rng.multivariate_normal(
        [20, 2], [[9, 0.54], [0.54, 0.36]], 20, method="cholesky"
    ).T
    return rng.normal(level[group] + slope[group] * time, 1.5), group, time


def logistic(seed: int = 0) -> tuple:
    """Return recoveries in 25 clinics of 5 to 40 patients: sd 0.8 on the logit scale."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(25), rng.integers(5, 41, 25))
    treated = pd.Series(rng.integers(0, 2, len(group)), name="treated")
    logit = -0.5 + 0.7 * treated + rng.normal(0, 0.8, 25)[group]
    return rng.binomial(1, expit(logit)), group, treated


def two_groups(seed: int = 0) -> np.ndarray:
    """Return 2,000 z-scores, a tenth of which have an effect drawn with sd 3."""
    rng = np.random.default_rng(seed)
    return rng.normal((rng.random(2000) < 0.1) * rng.normal(0, 3, 2000), 1)


def ridge(seed: int = 0) -> tuple:
    """Return 40 rows of 200 predictors: coefficients with sd 0.1, noise with sd 1."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((40, 200))
    return x @ (0.1 * rng.standard_normal(200)) + rng.standard_normal(40), x


def spike_and_slab(seed: int = 0) -> tuple:
    """Return 60 rows of 10 predictors, of which the first three matter; noise with sd 1."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((60, 10))
    return x[:, :3] @ [1, -0.8, 0.5] + rng.standard_normal(60), x

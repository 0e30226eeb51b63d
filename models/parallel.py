"""Many parallel problems or many predictors. Called with no arguments, each builds an example."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from . import checks, simulated


def two_groups(
    z: ArrayLike | None = None, se: ArrayLike = 1, group: ArrayLike | None = None
) -> pm.Model:
    """Two-groups model (Efron 2010): each effect is exactly 0, or drawn from a normal."""
    z = checks.numbers(simulated.two_groups() if z is None else z, "z", missing=True)
    se = checks.positive(se, "se", len(z))
    index, labels = checks.groups(group, len(z))
    unit = np.hypot(np.nanstd(z), np.median(se))
    with pm.Model(coords={"group": labels}) as model:
        pi0 = pm.Uniform("pi0", 0, 1)
        tau = pm.HalfCauchy("tau", 2.5 * unit)
        is_null = pm.Bernoulli("is_null", pi0, dims="group")
        slab = pm.Normal("slab", 0, tau, dims="group")
        theta = pm.Deterministic("theta", (1 - is_null) * slab, dims="group")
        pm.Normal("z", theta[index], se, observed=z)
    return model


def _regression(y: ArrayLike, x: ArrayLike | None) -> tuple[np.ndarray, np.ndarray, list, float]:
    """Return the outcome, the predictors, their names and the unit of the outcome."""
    y = checks.numbers(y, "y", missing=True)
    return y, *checks.covariates(x, len(y)), checks.spread(np.nanstd(y))


def _level(y: np.ndarray, unit: float) -> Any:
    """Return an intercept, or 0 for an outcome that is centred already."""
    centred = abs(np.nanmean(y)) < 2 * unit / np.sqrt(np.isfinite(y).sum())
    return 0.0 if centred else pm.Normal("intercept", np.nanmean(y), 10 * unit)


def ridge(y: ArrayLike | None = None, x: ArrayLike | None = None) -> pm.Model:
    """Ridge regression (Hoerl and Kennard 1970), with any number of predictors.

    There is an intercept unless the mean of ``y`` is within two standard errors of 0. One prior
    serves every coefficient, so the columns of ``x`` are taken to share a unit.
    """
    if y is None:
        y, x = simulated.ridge()
    y, x, names, unit = _regression(y, x)
    with pm.Model(coords={"predictor": names}) as model:
        tau = pm.HalfNormal("tau", 2.5 * unit * np.sqrt(len(x)) / np.linalg.norm(x))
        sigma = pm.HalfNormal("sigma", 2.5 * unit)
        beta = pm.Normal("beta", 0, tau, dims="predictor")
        pm.Normal("y", _level(y, unit) + x @ beta, sigma, observed=y)
    return model


def spike_and_slab(
    y: ArrayLike | None = None, x: ArrayLike | None = None, sigma: float | None = None
) -> pm.Model:
    """Variable selection (George and Foster 2000), with independent normal slabs.

    Each predictor is in the model with probability ``w``. Give ``sigma`` if the sd of the noise
    is known. The intercept and ``x`` are as in `ridge`.
    """
    if y is None:
        y, x = simulated.spike_and_slab()
    y, x, names, unit = _regression(y, x)
    known = None if sigma is None else checks.positive(sigma, "sigma", 1).item()
    with pm.Model(coords={"predictor": names}) as model:
        w = pm.Uniform("w", 0, 1)
        tau = pm.HalfNormal("tau", 2.5 * unit * np.sqrt(x.size) / np.linalg.norm(x))
        included = pm.Bernoulli("included", w, dims="predictor")
        slab = pm.Normal("slab", 0, tau, dims="predictor")
        beta = pm.Deterministic("beta", included * slab, dims="predictor")
        pm.Normal(
            "y", _level(y, unit) + x @ beta, known or pm.HalfNormal("sigma", 2.5 * unit), observed=y
        )
    return model

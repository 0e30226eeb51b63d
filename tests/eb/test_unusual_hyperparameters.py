"""Hyperparameters that are angles, or that switch the effects off."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import ebhb

TIME = np.linspace(0, 2 * np.pi, 40, endpoint=False)


@pytest.mark.parametrize("amplitude", [1.0, 0.1])
def test_the_profile_interval_of_an_angle_holds_its_estimate(amplitude):
    with pm.Model() as model:
        phase = pm.VonMises("phase", 0, 1)
        pm.Normal("y", amplitude * pt.sin(TIME + phase), 1, observed=amplitude * np.sin(TIME + 3))
    # The log likelihood falls by 20 amplitude² (1 - cos(turn)).
    half = np.arccos(max(1 - stats.chi2.ppf(0.95, 1) / (40 * amplitude**2), -1))
    interval = ebhb.eb.fit(model).profile("phase").interval
    assert interval == pytest.approx((3 - half, 3 + half), abs=1e-4)


def test_effects_on_the_scale_can_be_switched_off_quietly():
    y = np.sin(TIME)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=4)
        pm.Normal("y", pm.Flat("mean"), pt.exp(pm.Flat("c") + u[np.arange(40) % 4]), observed=y)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        fit = ebhb.eb.fit(model, fixed={"tau": 0})
    assert fit.log_marginal == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum())

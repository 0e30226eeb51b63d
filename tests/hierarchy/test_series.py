import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from ebhb import eb
from ebhb.hierarchy.structure import Structure
from ebhb.marginal.gaussian import Gaussian
from tests.marginal.normal_models import differences

ROWS = np.array([1.0, 2.0])
SERIES = {
    "drift": lambda t, r: pm.GaussianRandomWalk("u", r, t, init_dist=pm.Normal.dist(1, t), steps=8),
    "walks": lambda t, r: pm.GaussianRandomWalk(
        "u", r * ROWS, t * ROWS, init_dist=pm.Normal.dist(ROWS, 2), shape=(2, 5)
    ),
    "second order": lambda t, r: pm.AR(
        "u",
        pt.stack([0.7, r, -r / 2]),
        t,
        constant=True,
        ar_order=2,
        init_dist=pm.Normal.dist([1, -1], t * ROWS),
        steps=9,
    ),
    "panel": lambda t, r: pm.AR(
        "u", r * ROWS[:, None], t * ROWS, ar_order=1, init_dist=pm.Normal.dist(0, 2), shape=(2, 6)
    ),
}


@pytest.mark.parametrize("name", SERIES)
def test_marginal_agrees_with_pymcs_own_density(name):
    with pm.Model() as model:
        u = SERIES[name](pm.HalfFlat("tau"), pm.Flat("rho"))
        y = np.cos(np.arange(np.prod(shape := tuple(u.shape.eval()))))
        pm.Normal("y", u.ravel(), 1, observed=y)
    logp = model.compile_fn(model.logp([u]), inputs=model.value_vars, mode="FAST_COMPILE")

    def slope(x):
        values = {"tau_log__": np.log(0.8), "rho": 0.4}
        return differences(lambda v: logp(values | {"u": v.reshape(shape)}), x, 1.0)

    covariance = np.linalg.inv(-differences(slope, 0 * y, 1.0))
    expected = stats.multivariate_normal(covariance @ slope(0 * y), covariance + np.eye(len(y)))
    marginal, point = Gaussian(Structure.of(model)), np.array([np.log(0.8), 0.4])
    value, gradient = marginal.value_and_gradient(point)
    assert value == pytest.approx(expected.logpdf(y))
    np.testing.assert_allclose(gradient, differences(marginal.value, point), atol=1e-6)


@pytest.mark.parametrize("rho", [1.0, 0.7])
def test_a_series_that_does_not_move_has_a_scale_of_zero(rho):
    time, y = np.arange(120) // 3, np.tile([-1.0, 0.0, 1.0], 40)
    with pm.Model() as model:
        tau, start = pm.HalfFlat("tau"), pm.Normal.dist()
        if rho == 1:
            u = pm.GaussianRandomWalk("u", 0, tau, init_dist=start, steps=39)
        else:
            u = pm.AR("u", [rho], tau, init_dist=start, steps=39)
        pm.Normal("y", u[time], 1, observed=y)
    fit, path = eb.fit(model), rho**time
    assert (fit.at_boundary, fit.hyper.tau) == (("tau",), 0)
    expected = stats.multivariate_normal.logpdf(y, cov=np.eye(120) + np.outer(path, path))
    assert fit.log_marginal == pytest.approx(expected)

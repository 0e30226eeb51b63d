"""Hyperparameters that are angles, signed scales or correlation factors."""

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


RNG = np.random.default_rng(1)
GROUP, X = np.arange(60) % 10, RNG.normal(size=60)
U = RNG.normal(size=10)
Y = U[GROUP] * (1 - 0.5 * X) + 0.3 * RNG.normal(size=60)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize("written", [lambda x: x, abs], ids=["signed", "abs"])
def test_a_scale_of_either_sign_leaves_zero(written, unit):
    def fit(scale):
        with pm.Model():
            u = scale() * pm.Normal("z", shape=10)
            pm.Normal("y", pm.Flat("mean") + u[GROUP], unit, observed=Y * unit)
            return ebhb.eb.fit()

    signed, plain = fit(lambda: written(pm.Normal("tau"))), fit(lambda: pm.HalfNormal("tau"))
    assert signed.log_marginal == pytest.approx(plain.log_marginal, abs=1e-6)
    assert abs(signed.hyper.tau.item()) == pytest.approx(plain.hyper.tau.item(), rel=1e-4)


def test_a_correlation_factor_reaches_its_limit():
    def fit(factor):
        with pm.Model():
            u = pm.MvNormal("u", 0, chol=factor(), shape=(10, 2))
            pm.Normal("y", u[GROUP, 0] + u[GROUP, 1] * X, 1, observed=Y)
            return ebhb.eb.fit()

    apart = fit(lambda: pm.HalfNormal("sd", shape=2)[:, None] * pm.LKJCorr("R", n=2, eta=2))
    whole = fit(lambda: pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0])
    assert apart.at_boundary == ("R",)
    assert apart.hyper.R.values.tolist() == [[1, 0], [-1, 0]]
    assert apart.log_marginal == pytest.approx(whole.log_marginal, abs=1e-6)


def test_a_correlation_factor_keeps_its_prior():
    with pm.Model() as model:
        factor = pm.LKJCorr("R", n=2, eta=2)
        pm.MvNormal("y", 0, chol=factor, observed=np.c_[X, Y][:4])
    fit = ebhb.hb.fit(model, chains=2, cores=1, random_seed=1, progressbar=False)
    rho = np.linspace(-1, 1, 2001)[1:-1, None]
    rows = stats.norm.logpdf(Y[:4], rho * X[:4], np.sqrt(1 - rho**2)).sum(1)
    row = fit.summary().loc["R[1, 0]"]
    mean = np.average(rho[:, 0], weights=np.exp(rows) * (1 - rho[:, 0] ** 2))
    assert row["mean"] == pytest.approx(mean, abs=4 * row["mcse_mean"])


def test_minibatches_are_refused():
    with pm.Model(), pytest.raises(ebhb.ModelError, match="'y' has total_size"):
        pm.Normal("y", pm.Flat("mean"), observed=Y, total_size=600)
        ebhb.eb.fit()


def test_a_normal_prior_on_an_sd_is_cut_at_zero():
    def model(prior):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("u", 0, prior("tau"), shape=10), 1, observed=1.5 * X[:10])
        return built

    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    cut, half = (ebhb.hb.fit(model(x), **options).summary() for x in (pm.Normal, pm.HalfNormal))
    error = np.hypot(cut.loc["tau", "mcse_mean"], half.loc["tau", "mcse_mean"])
    assert cut.loc["tau", "mean"] == pytest.approx(half.loc["tau", "mean"], abs=4 * error)
    with pytest.raises(ebhb.ModelError, match="continuous"):
        ebhb.hb.fit(model(pm.HalfNormal), hyperpriors={"tau": pm.Poisson.dist(2)})

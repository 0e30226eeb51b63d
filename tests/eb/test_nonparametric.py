"""The NPMLE against check values and its own certificate, and Robbins against his formula."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import ebhb
from tests import reference


def means(z, se=1.0):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Flat("mu"), pm.HalfFlat("tau"), shape=len(z))
        pm.Normal("z", theta, pm.HalfFlat("sigma") if se is None else se, observed=z)
    return model


@pytest.mark.parametrize(("variant", "centred"), [("point_normal", True), ("normal", False)])
def test_prostate_on_the_published_grid(variant, centred):
    model = reference.model("prostate", variant, centred)
    fit = ebhb.eb.fit(model, "npmle", grid=np.linspace(-6, 6, 241))
    assert fit.log_marginal == pytest.approx(-9286.00153, abs=1e-5)
    np.testing.assert_allclose(fit.mean["theta"][:3], [0.169184, 2.23196, -0.00318293], rtol=1e-5)
    assert list(fit.prior) == ["theta", "weight"]
    assert not fit.hyper


@settings(max_examples=9, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), family=st.sampled_from(["normal", "poisson", "binomial"]))
def test_no_other_prior_does_better(seed, family):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 50, 80)
    with pm.Model() as model:
        a, b = pm.HalfFlat("a"), pm.HalfFlat("b")
        if family == "normal":
            unit = 10.0 ** rng.integers(-6, 7)
            y, se = unit * (40 + rng.standard_t(3, 80)), unit / np.sqrt(size)
            pm.Normal("y", pm.Normal("theta", a, b, shape=80), se, observed=y)
            density, values = lambda t: stats.norm.pdf(y, t, se), (y.min(), y.max())
        elif family == "poisson":
            y = rng.poisson(size * rng.gamma(0.5, 1, 80))
            pm.Poisson("y", size * pm.Gamma("theta", a, b, shape=80), observed=y)
            density, values = lambda t: stats.poisson.pmf(y, size * t), (0, (y / size).max())
        else:
            y = rng.binomial(size, rng.beta(0.4, 0.6, 80))
            pm.Binomial("y", size, pm.Beta("theta", a, b, shape=80), observed=y)
            density, values = lambda t: stats.binom.pmf(y, size, t), (0, 1)
    fit = ebhb.eb.fit(model, "npmle")
    atoms, weights = fit.prior.to_numpy().T
    joint = weights[:, None] * density(atoms[:, None])
    assert fit.log_marginal == pytest.approx(np.log(joint.sum(0)).sum(), abs=1e-7)
    np.testing.assert_allclose(fit.mean["theta"], atoms @ joint / joint.sum(0), rtol=1e-7)
    # The certificate, on a finer grid than the fit's own, bounds what any prior could gain.
    gain = (density(np.linspace(*values, 20_001)[:, None]) / joint.sum(0)).sum(1).max() - 80
    assert gain < 0.02


def test_tweedies_formula_holds_and_draws_lie_on_the_atoms():
    z = np.random.default_rng(0).normal(np.repeat([0, 3], [150, 50]))
    fit = ebhb.eb.fit(means(z), "npmle", random_seed=1)
    atoms, weights = fit.prior.to_numpy().T

    def log_density(x):
        return np.log(stats.norm.pdf(x[:, None], atoms) @ weights)

    slope = (log_density(z + 1e-5) - log_density(z - 1e-5)) / 2e-5
    np.testing.assert_allclose(fit.mean["theta"], z + slope, atol=1e-7)
    assert np.isin(fit.idata.posterior["theta"], atoms).all()
    assert np.isin(fit.interval()["theta"], atoms).all()
    new = fit.predict_new()["theta"].values
    assert abs(new.mean() - atoms @ weights) < 4 * new.std() / np.sqrt(new.size)


def test_coefficients_in_the_likelihood_are_estimated_with_the_prior():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(80), 6), rng.normal(size=480)
    y = rng.poisson(np.exp(0.5 * x + np.where(group < 30, 1.5, 0.0)))
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfFlat("s"), shape=80)
        pm.Poisson("y", pt.exp(pm.Flat("a") + pm.Flat("b") * x + u[group]), observed=y)
    fit = ebhb.eb.fit(model, "npmle")
    assert fit.log_marginal > ebhb.eb.fit(model).log_marginal + 10
    count = len(fit.prior)

    def loss(v):
        rows = stats.poisson.logpmf(y, np.exp(v[0] * x + v[1 : 1 + count, None]))
        logs = rows.reshape(count, 80, 6).sum(-1) + special.log_softmax(v[1 + count :])[:, None]
        return -special.logsumexp(logs, axis=0).sum()

    atoms, weights = fit.prior.to_numpy().T
    start = np.concatenate([[fit.hyper["b"]], atoms + fit.hyper["a"].item(), np.log(weights)])
    assert loss(start) == pytest.approx(-fit.log_marginal, abs=1e-8)
    free = optimize.minimize(loss, start)
    assert loss(start) - free.fun < 0.01
    assert abs(free.x[0] - fit.hyper["b"]) < 0.05 * fit.hyper_se["b"]
    parametric = ebhb.eb.fit(model).hyper_se["b"].item()
    assert fit.hyper_se["b"] == pytest.approx(parametric, rel=0.15)


def test_covariates_in_the_prior_stay_however_it_is_spelled():
    centred, offset = (
        ebhb.eb.fit(reference.model("bcg", "latitude", x), "npmle") for x in (True, False)
    )
    assert centred.log_marginal == pytest.approx(offset.log_marginal, abs=1e-6)
    np.testing.assert_allclose(centred.mean["theta"], offset.mean["theta"], atol=1e-4)
    assert centred.hyper["b_latitude"] < -3 * centred.hyper_se["b_latitude"] < 0


def test_what_cannot_be_estimated_is_refused():
    z = np.random.default_rng(0).normal(size=30)
    with pytest.raises(ebhb.ModelError, match="noise"):
        ebhb.eb.fit(means(z, None), "npmle")
    for case in ("penicillin", "sleepstudy"):
        with pytest.raises(ebhb.ModelError, match="estimator='ml'"):
            ebhb.eb.fit(reference.model(case), "npmle")
    with pytest.raises(ebhb.ModelError, match="finite values"):
        ebhb.eb.fit(means(z), "npmle", grid=[0, np.nan])
    with pytest.raises(ebhb.ModelError, match="grid= is for"):
        ebhb.eb.fit(means(z), grid=[0, 1])
    with pytest.raises(ebhb.ConvergenceError, match="certificate"):
        ebhb.eb.fit(means(3 * z), "npmle", max_iterations=2)
    with pytest.raises(ebhb.DataError, match="impossible"):
        ebhb.eb.fit(reference.model("pumps"), "npmle", grid=[-1.0, 0.0])


def test_robbins_on_insurance_claims():
    fit = ebhb.eb.fit(reference.model("insurance_claims"), "robbins")
    reference.assert_matches(fit, reference.expected("insurance_claims")["fits"]["robbins"], 1e-9)
    assert np.isnan(fit.interval()["theta"]).all()
    with pytest.raises(ebhb.ModelError, match="no distribution"):
        _ = fit.idata


def test_robbins_approaches_the_gamma_posterior_with_rows_and_exposures():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(50_000), 2)
    y = rng.poisson(0.25 * rng.gamma(2, 1, 50_000)[group])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("s"), shape=50_000)
        pm.Poisson("y", 0.25 * pm.Deterministic("rate", pt.exp(u))[group], observed=y)
    fit, totals = ebhb.eb.fit(model, "robbins"), np.bincount(group, y)
    low = totals < 2
    np.testing.assert_allclose(fit.mean["rate"][low], (2 + totals[low]) / 1.5, rtol=0.04)
    np.testing.assert_allclose(fit.sd["rate"][low], np.sqrt(2 + totals[low]) / 1.5, rtol=0.15)


def test_robbins_needs_poisson_counts_with_equal_exposure():
    with pytest.raises(ebhb.DataError, match="same exposure"):
        ebhb.eb.fit(reference.model("pumps"), "robbins")
    with pytest.raises(ebhb.ModelError, match="Poisson"):
        ebhb.eb.fit(reference.model("rat_tumours"), "robbins")


def test_many_groups_take_few_passes_and_keep_their_outliers(monkeypatch):
    monkeypatch.setattr("ebhb.eb.nonparametric.likelihoods._MOST_KEPT", 0)
    rng, grid = np.random.default_rng(0), np.linspace(-10, 30, 81)
    se = rng.uniform(0.5, 2, 40_000)
    z = np.append(28.0, rng.normal(rng.standard_t(8, 39_999), se[1:]))
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, pm.HalfFlat("tau"), shape=len(z))
        pm.Normal("z", theta, se, observed=z)
    result = ebhb.eb.fit(model, estimator="npmle", grid=grid)
    atoms, weights = result.prior.to_numpy().T
    fitted = weights @ stats.norm.pdf(z, atoms[:, None], se)
    assert result.log_marginal == pytest.approx(np.log(fitted).sum(), abs=1e-6)
    assert (stats.norm.pdf(z, grid[:, None], se) / fitted).mean(1).max() < 1 + 1e-9
    assert result.notes["iterations"] < 10

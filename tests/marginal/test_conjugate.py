"""Each conjugate pair against numerical integration of SciPy's densities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import ebhb
from ebhb.hierarchy.structure import Structure
from ebhb.marginal.conjugate import Conjugate
from ebhb.marginal.conjugate.special import digamma_rising, log_rising
from tests.marginal.normal_models import differences

RNG = np.random.default_rng(3)
GROUP = np.array([0, 0, 0, 1, 2, 2, 3, 3])
T, REAL, COUNTS = RNG.uniform(0.5, 2, 8), RNG.normal(size=8), RNG.poisson(3, 8)
POSITIVE, W = np.exp(REAL), np.array([0.0, 0.5, -0.5, 1.0, 0.2])

# The prior and likelihood in PyMC, then in SciPy. Group 4 has no rows.
PAIRS = {
    "normal": (
        lambda a, b: pm.Normal("theta", a * W, b),
        lambda theta, c: pm.Normal("y", theta, c * T, observed=REAL),
        lambda a, b, j: stats.norm(a * W[j], b),
        lambda theta, c: stats.norm.logpdf(REAL, theta, c * T),
    ),
    "poisson": (
        lambda a, b: pm.Gamma("theta", a, b * np.exp(W)),
        lambda theta, c: pm.Poisson("y", theta * T**c, observed=COUNTS),
        lambda a, b, j: stats.gamma(a, scale=1 / (b * np.exp(W[j]))),
        lambda theta, c: stats.poisson.logpmf(COUNTS, theta * T**c),
    ),
    "binomial": (
        lambda a, b: pm.Beta("theta", a + W**2, b),
        lambda theta, c: pm.Binomial("y", 9, theta, observed=COUNTS),
        lambda a, b, j: stats.beta(a + W[j] ** 2, b),
        lambda theta, c: stats.binom.logpmf(COUNTS, 9, theta),
    ),
    "bernoulli": (
        lambda a, b: pm.Beta("theta", a, b, shape=5),
        lambda theta, c: pm.Bernoulli("y", theta, observed=REAL > 0),
        lambda a, b, j: stats.beta(a, b),
        lambda theta, c: stats.bernoulli.logpmf(REAL > 0, theta),
    ),
    "exponential": (
        lambda a, b: pm.Gamma("theta", mu=a, sigma=1 / b, shape=5),
        lambda theta, c: pm.Exponential("y", theta * T, observed=POSITIVE),
        lambda a, b, j: stats.gamma((a * b) ** 2, scale=1 / (a * b**2)),
        lambda theta, c: stats.expon.logpdf(POSITIVE, scale=1 / (theta * T)),
    ),
    "gamma": (
        lambda a, b: pm.Exponential("theta", b, shape=5),
        lambda theta, c: pm.Gamma("y", c, theta, observed=POSITIVE),
        lambda a, b, j: stats.expon(scale=1 / b),
        lambda theta, c: stats.gamma.logpdf(POSITIVE, c, scale=1 / theta),
    ),
    "variance": (
        lambda a, b: pm.InverseGamma("theta", a + 3, b, shape=5),
        lambda theta, c: pm.Normal("y", c, pt.sqrt(theta) * T, observed=REAL),
        lambda a, b, j: stats.invgamma(a + 3, scale=b),
        lambda theta, c: stats.norm.logpdf(REAL, c, np.sqrt(theta) * T),
    ),
    "precision": (
        lambda a, b: pm.Gamma("theta", a, b, shape=5),
        lambda theta, c: pm.Normal("y", c, tau=theta, observed=REAL),
        lambda a, b, j: stats.gamma(a, scale=1 / b),
        lambda theta, c: stats.norm.logpdf(REAL, c, theta**-0.5),
    ),
}
VALUES = {"a": 2.3, "b": 1.7, "c": 1.2}


def build(pair):
    prior, likelihood = PAIRS[pair][:2]
    with pm.Model() as model:
        a, b, c = (pm.HalfNormal(name) for name in "abc")
        theta = prior(a, b)
        pm.Deterministic("bent", pt.exp(-theta))
        likelihood(theta[GROUP], c)
    return model


@pytest.mark.parametrize("pair", PAIRS)
def test_marginal_and_conditional_match_integration(pair):
    model = build(pair)
    fixed = {name: VALUES[name] for name in ebhb.describe(model).hyperparameters}
    fit = ebhb.eb.fit(model, fixed=fixed, random_seed=1)
    assert fit.integration == "conjugate"
    interval, total = fit.interval(0.9), 0.0
    for j in range(5):
        prior = PAIRS[pair][2](VALUES["a"], VALUES["b"], j)
        low, high = prior.support()

        def integral(function, upper=high, prior=prior, low=low, j=j):
            def integrand(theta):
                rows = PAIRS[pair][3](theta, VALUES["c"])[j == GROUP].sum()
                return function(theta) * np.exp(prior.logpdf(theta) + rows)

            return integrate.quad(
                integrand,
                max(low, -30),
                min(upper, 200),
                epsabs=0,
                epsrel=1e-9,
                points=[0.01] if upper > 0.01 else None,
            )[0]

        mass = integral(lambda x: 1)
        total += np.log(mass)
        mean = integral(lambda x: x + 1) / mass - 1
        assert fit.mean["theta"][j] == pytest.approx(mean, abs=1e-7)
        assert fit.sd["theta"][j] ** 2 == pytest.approx(
            integral(lambda x, m=mean: (x - m) ** 2) / mass, rel=1e-5
        )
        assert integral(lambda x: 1, float(interval["theta"][j, 0])) / mass == pytest.approx(0.05)
        assert fit.mean["bent"][j] == pytest.approx(integral(lambda x: np.exp(-x)) / mass, rel=1e-6)
    assert fit.log_marginal == pytest.approx(total, abs=1e-7)
    np.testing.assert_allclose(interval["bent"], np.exp(-interval["theta"].values[:, ::-1]))
    drawn = fit.idata.posterior["theta"].mean(("chain", "draw"))
    assert (abs(drawn - fit.mean["theta"]) < 4 * fit.sd["theta"] / np.sqrt(4000)).all()


@pytest.mark.parametrize("pair", PAIRS)
def test_gradient_matches_finite_differences(pair):
    marginal = Conjugate(Structure.of(build(pair)))

    @settings(derandomize=True, max_examples=15, deadline=None)
    @given(st.lists(st.floats(-2, 2), min_size=3, max_size=3))
    def check(point):
        point = np.array(point[: marginal.structure.hyper.size])
        steps = 1e-5 * np.eye(len(point))
        value, gradient = marginal.value_and_gradient(point)
        assert value == pytest.approx(marginal.value(point))
        differences = (marginal.values(point + steps) - marginal.values(point - steps)) / 2e-5
        np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-5)

    check()


@pytest.mark.parametrize("long_form", [False, True])
def test_dirichlet_multinomial(long_form):
    rng = np.random.default_rng(0)
    table = np.array([rng.multinomial(20, p) for p in rng.dirichlet([2, 3, 5], 40)])
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", pm.HalfFlat("a", shape=3), shape=table.shape)
        if long_form:
            group, category = np.divmod(np.repeat(np.arange(table.size), table.ravel()), 3)
            pm.Categorical("y", shares[group], observed=category)
        else:
            pm.Multinomial("y", 20, shares, observed=table)
    fit = ebhb.eb.fit(model)
    a = fit.hyper["a"].values

    def exact(a):
        orders = (special.gammaln(21) - special.gammaln(table + 1).sum(1)).sum()
        return stats.dirichlet_multinomial.logpmf(table, a, 20).sum() - long_form * orders

    assert fit.integration == "conjugate"
    assert fit.log_marginal == pytest.approx(exact(a), abs=1e-8)
    assert all(exact(a + step) < exact(a) for step in 0.01 * np.vstack([np.eye(3), -np.eye(3)]))
    np.testing.assert_allclose(fit.mean["shares"], (table + a) / (20 + a.sum()))
    upper = stats.beta.ppf(0.975, table + a, 20 + a.sum() - table - a)
    np.testing.assert_allclose(fit.interval()["shares"].sel(ci_bound="upper"), upper)
    np.testing.assert_allclose(
        fit.idata.posterior["shares"].mean(("chain", "draw")), fit.mean["shares"], atol=0.007
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(-8, 60), st.integers(0, 300))
def test_rising_factorials_do_not_cancel(log_shape, count):
    a, y = np.exp([log_shape]), np.array([float(count)])
    assert log_rising(a, y)[0] == pytest.approx(
        np.log(a + np.arange(count)).sum(), rel=1e-12, abs=1e-11
    )
    assert digamma_rising(a, y)[0] == pytest.approx((1 / (a + np.arange(count))).sum(), rel=1e-10)


def test_identical_groups_are_merged():
    counts = np.random.default_rng(0).negative_binomial(2, 0.5, 20_000)
    with pm.Model() as model:
        pm.Poisson(
            "y",
            pm.Gamma("theta", pm.HalfFlat("a"), pm.HalfFlat("b"), shape=len(counts)),
            observed=counts,
        )
    fit = ebhb.eb.fit(model)
    a, b = float(fit.hyper["a"]), float(fit.hyper["b"])
    assert len(fit.marginal.groups.counts) == len(np.unique(counts))
    assert fit.log_marginal == pytest.approx(stats.nbinom.logpmf(counts, a, b / (1 + b)).sum())
    np.testing.assert_allclose(fit.mean["theta"], (counts + a) / (1 + b))


def test_many_distinct_groups_use_tables_of_counts():
    rng = np.random.default_rng(0)
    n = rng.integers(1, 120, 4000)
    y = rng.binomial(n, rng.beta(2, 5, len(n)))
    fit = ebhb.eb.fit(ebhb.models.binomial(y, n))
    a, b = float(fit.hyper["kappa"]) * np.array([fit.hyper["phi"], 1 - fit.hyper["phi"]])
    assert fit.log_marginal == pytest.approx(stats.betabinom.logpmf(y, n, a, b).sum(), abs=1e-7)


def test_a_contrast_of_normal_effects_is_exact():
    with ebhb.models.eight_schools() as model:
        pm.Deterministic("gap", model["theta"][0] - model["theta"][2])
        pm.Deterministic("best", model["theta"].argmax())
    fit = ebhb.eb.fit(model, fixed={"tau": 8}, random_seed=0)
    mean, sd = fit.mean["theta"].values, fit.sd["theta"].values
    assert fit.mean["gap"] == pytest.approx(mean[0] - mean[2])
    assert fit.sd["gap"] == pytest.approx(np.hypot(sd[0], sd[2]))
    best = np.random.default_rng(1).normal(mean, sd, (200_000, 8)).argmax(1)
    assert fit.mean["best"] == pytest.approx(best.mean(), abs=4 * best.std() / np.sqrt(4000))


NEAR_MISSES = {
    "a rate with a floor": lambda g, p: pm.Poisson("y", g + 0.1, observed=COUNTS),
    "a squared rate": lambda g, p: pm.Poisson("y", g**2, observed=COUNTS),
    "two rates a row": lambda g, p: pm.Poisson("y", g + g[::-1], observed=COUNTS),
    "a root of two rates": lambda g, p: pm.Poisson("y", pt.sqrt(g * g[::-1]), observed=COUNTS),
    "a gamma sd": lambda g, p: pm.Normal("y", 0, g, observed=REAL),
    "a gamma scale": lambda g, p: pm.Exponential("y", scale=g, observed=POSITIVE),
    "a gamma shape": lambda g, p: pm.Gamma("y", g, g, observed=POSITIVE),
    "a share of a probability": lambda g, p: pm.Binomial("y", 9, 0.9 * p, observed=COUNTS),
    "censoring": lambda g, p: pm.Censored(
        "y", pm.Poisson.dist(g), None, 3, observed=COUNTS.clip(0, 3)
    ),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_misses_are_declined(case):
    with pm.Model() as model:
        a = pm.HalfNormal("a")
        NEAR_MISSES[case](pm.Gamma("g", a, 1, shape=8), pm.Beta("p", a, 1, shape=8))
    hierarchy = ebhb.describe(model)
    assert hierarchy.integration != "conjugate"
    assert hierarchy.declined["conjugate"]


@pytest.mark.parametrize("covariate", [False, True])
def test_many_groups_are_summed_block_by_block(covariate):
    rng = np.random.default_rng(0)
    x, se, y = rng.uniform(0.5, 2, (3, 70_000))
    with pm.Model() as model:
        mean = pm.Flat("b") * (x if covariate else 1)
        pm.Normal("y", pm.Normal("u", mean, pm.HalfFlat("tau"), shape=len(y)), se, observed=y)

    def exact(point):
        mean = point[0] * (x if covariate else 1)
        return stats.norm.logpdf(y, mean, np.hypot(se, np.exp(point[1]))).sum()

    marginal, point = Conjugate(Structure.of(model)), np.array([0.3, -0.2])
    value, gradient = marginal.value_and_gradient(point)
    np.testing.assert_allclose([value, *marginal.values(np.array([point] * 2))], exact(point))
    np.testing.assert_allclose(gradient, differences(exact, point), 1e-6)

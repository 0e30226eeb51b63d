"""However a hierarchy is written, it has one answer, and that answer is the right one."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import ebhb

RNG = np.random.default_rng(5)
J, N = 12, 96
GROUP = RNG.permutation(np.arange(N) % J)
Z, X, U = np.eye(J)[GROUP], RNG.normal(2, 1, N), RNG.normal(size=(J, 2))
Y = 1 + 0.5 * X + 1.5 * U[GROUP, 0] + 0.7 * U[GROUP, 1] * X + RNG.normal(size=N)
BINARY = 1 * (RNG.logistic(size=N) < X - 2 + 1.5 * U[GROUP, 0])
EXPOSURE = RNG.uniform(0.5, 3, N)
COUNTS = RNG.poisson(EXPOSURE * np.exp(0.7 * U[GROUP, 0]))
FRAME = pd.DataFrame({"y": Y, "x": X, "g": GROUP.astype(str), "binary": BINARY})


def tau():
    return pm.HalfNormal("tau", 3)


def standard(name="z"):
    return pm.Normal(name, shape=J)


def loop(make):
    return pt.stack([make(f"u{j}") for j in range(J)])[GROUP]


# Each gives every row its group's N(0, tau²) deviation.
DEVIATIONS = {
    "centred": lambda: pm.Normal("u", 0, tau(), shape=J)[GROUP],
    "dims": lambda: pm.Normal("u", 0, tau(), dims="g")[GROUP],
    "precision": lambda: pm.Normal("u", 0, tau=pm.Gamma("precision", 1, 1), shape=J)[GROUP],
    "variance": lambda: pm.Normal("u", 0, pt.sqrt(pm.InverseGamma("v", 1, 1)), shape=J)[GROUP],
    "log scale": lambda: pm.Normal("u", 0, pt.exp(pm.Normal("log_tau")), shape=J)[GROUP],
    "non-centred": lambda: pm.Deterministic("u", tau() * standard())[GROUP],
    "scaled late": lambda: standard()[GROUP] * tau(),
    "divided": lambda: -(standard() / pt.sqrt(pm.Gamma("precision", 1, 1)))[GROUP],
    "wide offsets": lambda: (pm.Normal("z", 0, 2, shape=J) * tau() / 2)[GROUP],
    "one-hot": lambda: Z @ pm.Normal("u", 0, tau(), shape=J),
    "one-hot, non-centred": lambda: tau() * pm.math.dot(Z, standard()),
    "one-hot, summed": lambda: (Z * pm.Normal("u", 0, tau(), shape=J)).sum(1),
    "sparse": lambda: pytensor.sparse.structured_dot(
        pytensor.sparse.as_sparse(sparse.csr_matrix(Z)), pm.Normal("u", 0, tau(), shape=(J, 1))
    )[:, 0],
    "pm.Data": lambda: pm.Normal("u", 0, tau(), shape=J)[pm.Data("group", GROUP)],
    "take": lambda: pt.take(pm.Normal("u", 0, tau(), shape=(3, 4)).ravel(), GROUP),
    "loop": lambda: (lambda s: loop(lambda name: pm.Normal(name, 0, s)))(tau()),
    "loop, non-centred": lambda: (lambda s: loop(lambda name: s * pm.Normal(name)))(tau()),
    "MvNormal": lambda: pm.MvNormal("u", np.zeros(J), tau() ** 2 * np.eye(J))[GROUP],
    "log of a log-normal": lambda: pt.log(pm.LogNormal("u", 0, tau(), shape=J))[GROUP],
    "initval": lambda: pm.Normal("u", 0, pm.HalfNormal("tau", initval=9), shape=J)[GROUP],
}


def fit(build):
    with pm.Model(coords={"g": range(J)}) as model:
        build()
    return ebhb.eb.fit(model)


def line():
    return pm.Flat("a") + pm.Normal("b") * X


def dense_normal(hyper, covariance):
    return stats.multivariate_normal.logpdf(
        Y,
        hyper["a"].item() + hyper["b"].item() * X,
        covariance + hyper["sigma"].item() ** 2 * np.eye(N),
    )


def intercepts(spelling):
    return fit(
        lambda: pm.Normal("y", line() + DEVIATIONS[spelling](), pm.HalfNormal("sigma"), observed=Y)
    )


def logistic(spelling):
    return fit(lambda: pm.Bernoulli("y", logit_p=line() + DEVIATIONS[spelling](), observed=BINARY))


@pytest.fixture(scope="module")
def plain_intercepts():
    result = intercepts("centred")
    expected = dense_normal(result.hyper, result.hyper["tau"].item() ** 2 * Z @ Z.T)
    assert result.log_marginal == pytest.approx(expected, abs=1e-8)
    return result


@pytest.fixture(scope="module")
def plain_logistic():
    result = logistic("centred")
    a, b, scale = (result.hyper[name].item() for name in ("a", "b", "tau"))
    z = np.linspace(-9, 9, 1001)
    rows = special.log_expit((2 * BINARY - 1) * (a + b * X + scale * z[:, None]))
    expected = special.logsumexp(rows @ Z, 0, b=stats.norm.pdf(z)[:, None] * (z[1] - z[0])).sum()
    assert result.log_marginal == pytest.approx(expected, abs=1e-5)
    return result


def assert_same(result, plain, names=("a", "b")):
    assert result.log_marginal == pytest.approx(plain.log_marginal, abs=1e-5)
    for name in names:
        assert result.hyper[name].item() == pytest.approx(plain.hyper[name].item(), rel=1e-4)
        assert result.hyper_se[name].item() == pytest.approx(plain.hyper_se[name].item(), rel=2e-3)


@pytest.mark.parametrize("spelling", DEVIATIONS)
def test_varying_intercepts(spelling, plain_intercepts):
    assert_same(intercepts(spelling), plain_intercepts)


@pytest.mark.parametrize("spelling", DEVIATIONS)
def test_logistic(spelling, plain_logistic):
    assert_same(logistic(spelling), plain_logistic)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda m: pm.Bernoulli("y", pm.math.invlogit(m), observed=BINARY),
        lambda m: pm.Bernoulli("y", 1 / (1 + pt.exp(-m)), observed=BINARY),
        lambda m: pm.Binomial("y", 1, logit_p=m, observed=pm.Data("outcome", BINARY)),
        lambda m: pm.Categorical("y", logit_p=pt.stack([0 * m, m], -1), observed=BINARY),
        lambda m: pm.OrderedLogistic("y", m, np.zeros(1), observed=BINARY, compute_p=False),
        lambda m: pm.Potential("y", pm.logp(pm.Bernoulli.dist(logit_p=m), BINARY)),
        lambda m: pm.CustomDist("y", m, logp=lambda y, m: y * m - pt.softplus(m), observed=BINARY),
        lambda m: [pm.Bernoulli(f"y{k}", logit_p=m[k::2], observed=BINARY[k::2]) for k in (0, 1)],
    ],
)
def test_logistic_likelihoods(likelihood, plain_logistic):
    assert_same(fit(lambda: likelihood(line() + DEVIATIONS["non-centred"]())), plain_logistic)


def factor():
    return pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def by_hand():
    sd, rho = pm.HalfNormal("sd", shape=2), pm.Uniform("rho", -1, 1)
    return pt.stack([[1, rho], [rho, 1]]) * pt.outer(sd, sd)


def conditionally():
    first = pm.Normal("first", 0, tau(), shape=J)
    return pt.stack([first, pm.Normal("second", pm.Normal("c") * first, pm.HalfNormal("s"))], 1)


SLOPES = {
    "chol": lambda: pm.MvNormal("u", np.zeros(2), chol=factor(), shape=(J, 2)),
    "cov": lambda: pm.MvNormal("u", np.zeros(2), by_hand(), shape=(J, 2)),
    "tau": lambda: pm.MvNormal("u", np.zeros(2), tau=by_hand(), shape=(J, 2)),
    "L @ z": lambda: pt.dot(factor(), pm.Normal("z", shape=(2, J))).T,
    "z @ L.T": lambda: pm.Normal("z", shape=(J, 2)) @ factor().T,
    "einsum": lambda: pt.einsum("ik,jk->ji", factor(), pm.Normal("z", shape=(J, 2))),
    "conditionally": conditionally,
}


def slopes(spelling):
    def build():
        u = SLOPES[spelling]()
        pm.Normal("y", line() + u[GROUP, 0] + u[GROUP, 1] * X, pm.HalfNormal("sigma"), observed=Y)

    return fit(build)


@pytest.mark.parametrize("spelling", SLOPES)
def test_correlated_slopes(spelling):
    plain = slopes("chol")
    a, b, c = plain.hyper["factor"].values
    rows = np.column_stack([np.ones(N), X]) @ [[a, 0], [b, c]]
    assert plain.log_marginal == pytest.approx(dense_normal(plain.hyper, rows @ rows.T * (Z @ Z.T)))
    assert_same(slopes(spelling), plain)


def positive(name):
    return pm.HalfNormal(name)


RATES = {
    "shape and rate": lambda: pm.Gamma("u", positive("a"), positive("b"), shape=J)[GROUP],
    "mean and sd": lambda: pm.Gamma("u", mu=positive("m"), sigma=positive("s"), dims="g")[GROUP],
    "frailty": lambda: pt.exp(pm.Flat("c")) * pm.Gamma("u", a := positive("a"), a, shape=J)[GROUP],
    "one-hot": lambda: Z @ pm.Gamma("u", positive("a"), positive("b"), shape=J),
    "unit rate": lambda: (pm.Gamma("u", positive("a"), 1, shape=J) / positive("b"))[GROUP],
    "reciprocal": lambda: 1 / pm.InverseGamma("u", positive("a"), positive("b"), shape=J)[GROUP],
    "exp of a log": lambda: pt.exp(
        pt.log(pm.Gamma("u", positive("a"), positive("b"), shape=J))[GROUP]
    ),
}


@pytest.mark.parametrize("spelling", RATES)
def test_poisson_gamma(spelling):
    plain, other = (
        fit(lambda x=x: pm.Poisson("y", RATES[x]() * EXPOSURE, observed=COUNTS))
        for x in ("shape and rate", spelling)
    )
    assert_same(other, plain, names=())


def test_labelled_tensors(plain_intercepts):
    with pm.Model(coords={"g": range(J), "row": range(N)}) as model:
        x, group, y = (
            pmd.Data(name, v, dims="row") for name, v in (("x", X), ("group", GROUP), ("data", Y))
        )
        u = pmd.Normal("u", 0, pmd.HalfNormal("tau"), dims="g")
        mean = pmd.Normal("a") + pmd.Normal("b") * x + u[group]
        pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=y, dims="row")
    assert_same(ebhb.eb.fit(model), plain_intercepts)


@pytest.mark.parametrize("options", [{}, {"noncentered": False}, {"center_predictors": False}])
def test_bambi_reports_the_uncentred_intercept(options, plain_intercepts):
    bambi = pytest.importorskip("bambi")
    model = bambi.Model("y ~ x + (1|g)", FRAME, **options)
    result = ebhb.eb.fit(model)
    assert not model.built
    assert result.log_marginal == pytest.approx(plain_intercepts.log_marginal)
    for ours, theirs in (("hyper",) * 2, ("hyper_se",) * 2):
        expected = getattr(plain_intercepts, theirs)["a"].item()
        assert getattr(result, ours)["Intercept"].item() == pytest.approx(expected, rel=1e-4)
    held = ebhb.eb.fit(model, fixed={"Intercept": 0.25})
    plain = ebhb.eb.fit(plain_intercepts.structure.source, fixed={"a": 0.25})
    assert held.log_marginal == pytest.approx(plain.log_marginal)
    assert result.profile("Intercept").interval == pytest.approx(
        plain_intercepts.profile("a").interval, rel=1e-4
    )


def test_bambi_logistic_and_slopes(plain_logistic):
    bambi = pytest.importorskip("bambi")
    result = ebhb.eb.fit(bambi.Model("binary ~ x + (1|g)", FRAME, family="bernoulli"))
    assert result.log_marginal == pytest.approx(plain_logistic.log_marginal, abs=1e-5)
    report = ebhb.compare(bambi.Model("y ~ x + (x|g)", FRAME), random_seed=0)
    assert {"1|g[0]", "x|g[0]"} <= set(report.table.index)
    assert report.hb.diagnostics.ok
    assert (
        abs(report.hb.mean["Intercept"] - report.eb.hyper["Intercept"])
        < 0.3 * report.hb.sd["Intercept"]
    )

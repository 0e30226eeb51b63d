"""Simulation-based calibration of `hb.fit` (Talts et al. 2018).

If the truth is drawn from the prior and the data from the truth, the truth's rank among posterior
draws is uniform. The draws here come from NumPy, and not from ebhb's own simulator.
"""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ebhb

GROUP = np.repeat(np.arange(8), 5)
X = np.sin(np.arange(40.0))


def conjugate(rng):
    a, b = rng.gamma(4, 1, 2)
    theta = rng.beta(a, b, 8)
    with pm.Model() as model:
        shapes = pm.Gamma("a", 4, 1), pm.Gamma("b", 4, 1)
        pm.Binomial("y", 12, pm.Beta("theta", *shapes, shape=8), observed=rng.binomial(12, theta))
    return model, {"a": a, "b": b, "theta": theta}


def regression(rng, logistic):
    slope, tau, sigma = rng.normal(), abs(rng.normal()), rng.lognormal(0, 0.3)
    theta = rng.normal(0, tau, 8)
    truth, mean = {"slope": slope, "tau": tau, "theta": theta}, slope * X + theta[GROUP]
    with pm.Model() as model:
        effects = pm.Normal("theta", 0, pm.HalfNormal("tau", 1), shape=8)
        predictor = pm.Normal("slope") * X + effects[GROUP]
        if logistic:
            pm.Binomial("y", 3, logit_p=predictor, observed=rng.binomial(3, special.expit(mean)))
        else:
            pm.Normal(
                "y", predictor, pm.LogNormal("sigma", 0, 0.3), observed=rng.normal(mean, sigma)
            )
    return model, truth if logistic else truth | {"sigma": sigma}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate", "integration"),
    [
        (conjugate, "conjugate"),
        (lambda rng: regression(rng, logistic=False), "gaussian"),
        (lambda rng: regression(rng, logistic=True), "quadrature"),
    ],
    ids=["conjugate", "gaussian", "logistic"],
)
def test_ranks_are_uniform(simulate, integration):
    rng, ranks = np.random.default_rng(0), []
    for seed in range(80):
        model, truth = simulate(rng)
        fit = ebhb.hb.fit(model, "collapsed", draws=200, chains=1, random_seed=seed)
        draws = fit.to_datatree(thin=4)["posterior"]
        # One effect a data set, since those of one data set are not independent.
        below = [(draws[name].values[0] < x).sum(0).flat[0] for name, x in truth.items()]
        ranks.append((below + rng.random(len(below))) / 51)
    assert fit.hierarchy.integration == integration
    for name, column in zip(truth, np.transpose(ranks), strict=True):
        assert stats.kstest(column, "uniform").pvalue > 0.002, name
        # That test is weak against a posterior which is too narrow or too wide; this one is not.
        assert 0.001 < stats.chi2.cdf((special.ndtri(column) ** 2).sum(), 80) < 0.999, name

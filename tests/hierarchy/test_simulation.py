"""Simulated data against PyMC's own forward sampling."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from ebhb.hierarchy.simulation import Simulator
from ebhb.hierarchy.structure import Structure

PRIORS = {
    "normal": lambda tau: pm.Normal("u", 1, tau, shape=4),
    "student": lambda tau: pm.StudentT("u", nu=3, mu=1, sigma=tau, shape=4),
    "gamma": lambda tau: pm.Gamma("u", 3, tau, shape=4),
    "zero sum": lambda tau: pm.ZeroSumNormal("u", tau, shape=4),
    "correlated": lambda tau: pm.MvNormal("u", 0, tau * (np.eye(4) + 1), shape=4),
    "mixture": lambda tau: pm.NormalMixture("u", [0.3, 0.7], [-3, 3], tau, shape=4),
    "series": lambda tau: pm.AR("u", [0.8], tau, init_dist=pm.Normal.dist(), shape=4),
}
LIKELIHOODS = {
    "censored": lambda u: pm.Censored("y", pm.Normal.dist(u), 0, None, observed=np.ones(4)),
    "truncated": lambda u: pm.Truncated(
        "y", pm.Poisson.dist(1 + u**2), 1, None, observed=np.ones(4)
    ),
}


@pytest.mark.parametrize("kind", [*PRIORS, *LIKELIHOODS])
def test_draws_follow_the_model_and_the_seed(kind):
    with pm.Model() as model:
        u = PRIORS.get(kind, PRIORS["normal"])(pm.HalfFlat("tau"))
        LIKELIHOODS.get(kind, lambda u: pm.Normal("y", u, observed=np.ones(4)))(u)
    simulate, rng = Simulator(Structure.of(model), ["u"]), np.random.default_rng(0)
    ours = np.array([simulate({"tau": 2.0}, rng)[1]["y"] for _ in range(500)])
    theirs = pm.draw(pm.do(model, {"tau": 2.0})["y"], 500, 1, mode="FAST_COMPILE")
    for summary in ([0, 0, 0, 1], [0, 0, 1, -1], [1, 1, 1, 1]):
        assert stats.ks_2samp(ours @ summary, theirs @ summary, method="asymp").pvalue > 0.001
    again = simulate({"tau": 2.0}, np.random.default_rng(0))[1]["y"]
    np.testing.assert_array_equal(again, ours[0])

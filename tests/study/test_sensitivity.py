"""Sensitivity against integration on a grid under each hyperprior."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot

import ebhb
from tests import reference
from tests.study.designs import SE, Y, schools_posterior

LOG_PRIORS = {
    "as written": lambda mu, tau: -(mu**2) / 50 - np.log1p(tau**2 / 25),
    "narrow": lambda mu, tau: -(mu**2) / 50 - tau**2 / 18,
    "bounded": lambda mu, tau: -(mu**2) / 50 + np.where(tau < 6, 0, -np.inf),
    "far": lambda mu, tau: -((mu - 30) ** 2) / 8 - np.log1p(tau**2 / 25),
}


@cache
def schools():
    hyperpriors = {
        "narrow": {"tau": pm.HalfNormal.dist(3)},
        "bounded": {"tau": pm.Uniform.dist(0, 6)},
        "far": {"mu": pm.Normal.dist(30, 2)},
    }
    return ebhb.sensitivity(reference.model("eight_schools"), hyperpriors, random_seed=1)


@pytest.mark.parametrize("label", LOG_PRIORS)
def test_each_posterior_matches_a_grid(label):
    weights, means, sds = schools_posterior(LOG_PRIORS[label])
    mean = weights @ means
    sd = np.sqrt(weights @ (sds**2 + means**2) - mean**2)
    rows = schools().table.loc[label]
    # Four standard errors of 1,000 effective draws.
    assert (np.abs(rows["mean"] - mean) < 4 * sd / 1000**0.5).all()
    np.testing.assert_allclose(rows["sd"], sd, rtol=4 / 2000**0.5)


def test_draws_are_reweighted_only_where_they_can_be():
    overview = schools().overview
    assert list(overview["method"]) == ["sampled", "reweighted", "reweighted", "sampled", "ml"]
    assert overview.loc["far", "pareto_k"] > 0.7


def test_what_moves_is_named():
    result = schools()
    assert "hyperprior matters" in result.findings[0]
    assert result.table.loc["far", "moved"].all() and result.table.loc["far", "crossed"].any()
    assert not result.table.loc["narrow", "crossed"].any()
    assert result.hyper_table.loc[("EB", "tau"), "median"] == 0
    assert max(map(len, repr(result).splitlines())) <= 80 and "now exclude" in result._repr_html_()
    assert len(result.plot().axes[0].get_yticks()) == 8
    assert [ax.get_title("left") for ax in result.plot("hyperparameters").axes] == ["mu", "tau"]
    pyplot.close("all")


def test_a_hyperprior_that_allows_more_is_refitted_though_its_weights_are_even():
    with pm.Model() as model:
        theta = pm.Normal("theta", 8, pm.Uniform("tau", 0, 2), shape=8)
        pm.Normal("y", theta, SE, observed=Y)
    result = ebhb.sensitivity(model, {"wider": {"tau": pm.Uniform.dist(0, 50)}}, random_seed=1)
    assert result.overview.loc["wider", "method"] == "sampled"
    assert result.hyper_table.loc[("wider", "tau"), "upper"] > 10


def test_many_groups_leave_nothing_to_the_hyperprior():
    other = {"other": {"kappa": pm.Pareto.dist(1.0, 1)}}
    result = ebhb.sensitivity(reference.model("rat_tumours"), other, random_seed=1)
    assert result.findings[0] == "These hyperpriors agree on all 71 groups."
    assert result.reference.iloc[0] == pytest.approx(0.14, abs=0.01)


def test_an_improper_model_is_judged_from_the_first_alternative():
    result = ebhb.sensitivity(reference.model("baseball"), {"weak": "weak"}, random_seed=1)
    assert list(result.overview.index) == ["weak", "EB"]
    assert "improper" in result.findings[-1]


@pytest.mark.parametrize("hyperpriors", [None, {"tau": pm.HalfNormal.dist(1)}, {"EB": "weak"}])
def test_alternatives_need_labels_of_their_own(hyperpriors):
    with pytest.raises(ebhb.ModelError, match="label"):
        ebhb.sensitivity(reference.model("eight_schools"), hyperpriors)

"""The textbook examples, and the classic data sets against other packages' answers."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ebhb
from tests import reference

BATCH_MEANS = np.array([1505.0, 1528, 1564, 1498, 1600, 1470])
MARRIAGES = np.array([7, 9, 8, 7, 7, 6, 6, 5, 5, 7, 9, 10, 8, 8, 8, 7])
TEN = 11  # The year with ten marriages.


def close(expected):
    return pytest.approx(expected, rel=1e-5)


def marriages():
    with pm.Model() as model:
        theta = pm.Gamma("theta", pm.Gamma("alpha", 1, 1), pm.Gamma("beta", 1, 1), shape=16)
        pm.Poisson("x", theta, observed=MARRIAGES)
    return model


def test_normal_means_with_known_variances():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Flat("eta"), 40, shape=6)
        pm.Normal("y", theta, np.sqrt(500), observed=BATCH_MEANS)
    eb, hb = ebhb.eb.fit(model), ebhb.hb.fit(model, random_seed=1)
    assert eb.mean["theta"][[0, 4]].values == close([1510.36, 1582.74])
    assert eb.sd["theta"].values ** 2 == close(380.952)
    assert (abs(hb.mean["theta"] - eb.mean["theta"]) < 4 * hb.mcse["theta"]).all()
    assert (abs(hb.sd["theta"] - np.sqrt(400.794)) < 4 * hb.mcse_sd["theta"]).all()


def test_poisson_gamma_with_known_shape():
    fit = ebhb.eb.fit(marriages(), fixed={"alpha": 1})
    assert (fit.hyper["beta"], fit.log_marginal) == (close(0.136752), close(-48.8807))
    assert fit.mean["theta"][TEN] == close(9.67669)
    assert fit.interval()["theta"][TEN].values == close([4.83057, 16.1780])
    assert fit.hyper_se["alpha"] == 0
    by_moments = ebhb.eb.fit(marriages(), "moments", fixed={"alpha": 1})
    assert by_moments.hyper["beta"] == close(0.136752)


@pytest.mark.parametrize(
    ("fixed", "mean", "interval"),
    [({"alpha": 1}, 9.60609, [4.77805, 16.1140]), (None, 8.87287, [4.92028, 14.1092])],
)
def test_marriage_rates_by_hb(fixed, mean, interval):
    fit = ebhb.hb.fit(marriages(), fixed=fixed, random_seed=2)
    assert abs(fit.mean["theta"][TEN] - mean) < 4 * fit.mcse["theta"][TEN]
    assert (
        abs(fit.interval()["theta"][TEN] - interval) < 4 * fit.mcse_interval()["theta"][TEN]
    ).all()


@pytest.mark.parametrize("estimator", ["ml", "moments"])
def test_marriage_rates_reach_the_poisson_limit(estimator):
    fit = ebhb.eb.fit(marriages(), estimator)
    assert fit.at_boundary == ("alpha", "beta")
    assert fit.hyper["alpha"] == np.inf
    assert fit.log_marginal == pytest.approx(
        stats.poisson.logpmf(MARRIAGES, 7.3125).sum(), abs=1e-9
    )
    assert fit.interval()["theta"].values == pytest.approx(7.3125, rel=1e-8)
    assert (fit.sd["theta"] == 0).all()
    assert fit.idata.posterior["theta"].values == pytest.approx(7.3125, rel=1e-8)


@pytest.mark.parametrize(
    ("case", "estimator", "fixed", "expected"),
    [
        ("dyestuff", "ml", {"sigma": 50, "sd_batch": 40}, [1510.36, 1582.74]),
        ("dyestuff", "james_stein", {"sigma": 50}, [1507.99, 1590.35]),
        ("dyestuff2", "james_stein", {"sigma": 4}, [5.66560, 5.66560]),
        ("dyestuff", "james_stein", {"sd_batch": 40}, [1517.92, 1558.37]),
        ("dyestuff", "james_stein", {"sd_batch": np.sqrt(4000)}, [1505, 1600]),
    ],
)
def test_one_way_layout(case, estimator, fixed, expected):
    fit = ebhb.eb.fit(reference.model(case), estimator, fixed=fixed)
    assert (fit.hyper["intercept"] + fit.mean["u_batch"])[[0, 4]].values == close(expected)


def test_one_way_moments_are_the_analysis_of_variance():
    fit = ebhb.eb.fit(reference.model("dyestuff"), "moments")
    batches = reference.data("dyestuff").groupby("batch")["y"]
    within = batches.var().mean()
    assert fit.hyper["sigma"] ** 2 == close(within)
    assert fit.hyper["sd_batch"] ** 2 == close(batches.mean().var() - within / 5)


FITS = {
    "eight_schools": "ml dl pm",
    "baseball": "ml james_stein ml_arcsine",
    "rat_tumours": "ml",
    "pumps": "ml",
    "insurance_claims": "ml",
    "scotland_lip": "ml ml_aff",
    "bcg": "ml dl pm ml_latitude dl_latitude pm_latitude",
    "dyestuff": "ml",
    "dyestuff2": "ml",
}


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("case", "name"), [(c, x) for c, names in FITS.items() for x in names.split()]
)
def test_reference_fits(case, name, centred):
    estimator = {"dl": "moments", "pm": "paule_mandel", "ja": "james_stein"}.get(name[:2], "ml")
    fit = ebhb.eb.fit(reference.model(case, name, centred), estimator)
    assert fit.integration == "conjugate"
    reference.assert_matches(
        fit, reference.expected(case)["fits"][name], rtol=1e-4, log_marginal_atol=1e-6
    )


def test_marshall():
    fit = ebhb.eb.fit(reference.model("pumps"), "moments")
    assert (fit.hyper["alpha"], fit.hyper["beta"]) == (close(0.303522), close(1.41741))
    assert fit.mean["theta"][[0, 9]].values == close([0.0554081, 1.87151])


def test_kleinman():
    fit = ebhb.eb.fit(reference.model("rat_tumours"), "moments")
    assert (fit.hyper["phi"], fit.hyper["kappa"]) == (close(0.143924), close(20.5604))


@pytest.mark.parametrize("centred", [True, False])
def test_chung_penalty(centred):
    fit = ebhb.eb.fit(reference.model("eight_schools", centred=centred), "penalized")
    assert fit.hyper["tau"] == close(6.30535)
    at_estimate = ebhb.eb.fit(fit.structure.source, fixed={x: fit.hyper[x] for x in ("mu", "tau")})
    assert fit.log_marginal == pytest.approx(at_estimate.log_marginal)


@pytest.mark.parametrize(
    ("case", "variant", "estimator", "reason"),
    [
        ("pumps", None, "james_stein", "normal-means"),
        ("pumps", None, "paule_mandel", "normal-means"),
        ("pumps", None, "penalized", "no such sd"),
        ("eight_schools", None, "james_stein", "equally well"),
        ("scotland_lip", "ml_aff", "moments", "covariates"),
        ("eight_schools", None, "mle", "Choose from: ml"),
    ],
)
def test_an_estimator_that_does_not_apply_says_why(case, variant, estimator, reason):
    with pytest.raises(ebhb.ModelError, match=reason):
        ebhb.eb.fit(reference.model(case, variant), estimator)

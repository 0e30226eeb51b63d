import dataclasses

import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict

import ebhb

SAMPLING = {"chains": 4, "cores": 1, "random_seed": 1, "quiet": True}


def said(diagnostics):
    return " ".join(diagnostics.findings)


@pytest.mark.slow
def test_a_centred_funnel_from_pm_sample_is_caught():
    found = ebhb.diagnose(pm.sample(model=ebhb.models.eight_schools(), **SAMPLING))
    assert not found.ok and "tau is small" in said(found)
    page = found.to_html()
    assert all(f"<h3>{x}</h3>" in page for x in ("Trace", "Rank", "Energy", "Divergences"))


@pytest.mark.slow
def test_two_modes_and_a_stuck_chain_from_pm_sample_are_caught():
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 10) ** 2, 0.5, observed=25.0)
        starts = [{"x": x} for x in (-5.0, 5.0, -5.0, 5.0)]
        assert "two modes" in said(ebhb.diagnose(pm.sample(initvals=starts, **SAMPLING)))
    with pm.Model():
        pm.NormalMixture("x", [0.5, 0.5], [0, 50], [1, 1e-6])
        starts = [{"x": x} for x in (0.0, 0.0, 50.0, 0.0)]
        trace = pm.sample(initvals=starts, step=pm.Metropolis(tune=False), **SAMPLING)
    assert "Chain 2 is stuck" in said(ebhb.diagnose(trace))


@pytest.mark.parametrize("chains", [1, 4])
def test_the_page_copes_with_bare_stuck_and_discrete_draws(chains):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(chains, 200, 2))
    theta[0] = 0.5
    posterior = {
        "theta": theta,
        "k": rng.integers(0, 2, (chains, 200)),
        "c": np.ones((chains, 200)),
    }
    tree = from_dict({"posterior": posterior}, dims={"theta": ["g"]}, coords={"g": ["a/b", "<b>"]})
    page = ebhb.diagnose(tree).to_html()
    assert "theta[&lt;b&gt;]" in page and "<h3>Trace</h3>" in page and "Converged" not in page


def test_a_boundary_is_a_finding_and_not_a_failure(schools):
    found = ebhb.diagnose(schools.eb)
    assert found.ok and "tau is on a boundary" in said(found)
    assert ebhb.diagnose(schools.hb) is schools.hb.diagnostics


def test_an_estimate_short_of_the_maximum_fails(labelled):
    optimum = dataclasses.replace(labelled.eb.optimum, gradient=np.array([0.1, 0.1]))
    found = ebhb.diagnose(dataclasses.replace(labelled.eb, optimum=optimum))
    assert found.verdict == "not converged" and "short of the maximum" in said(found)


def test_other_things_are_refused():
    with pytest.raises(ebhb.ModelError, match="not Model"):
        ebhb.diagnose(ebhb.models.pumps())

"""Default HB on every classic data set, and the three samplers against each other."""

import numpy as np
import pytest

import ebhb
from tests import reference

pytestmark = pytest.mark.slow

# The others have one spelling.
NORMAL = "eight_schools bcg dyestuff dyestuff2 sleepstudy radon penicillin cbpp toenail grouseticks"
CASES = [(case, True) for case in reference.CASES if case not in ("prostate", "insteval")]
CASES += [(case, False) for case in NORMAL.split()]


@pytest.mark.parametrize(("case", "centred"), CASES)
def test_defaults_converge(case, centred):
    fit = ebhb.hb.fit(reference.model(case, centred=centred), hyperpriors="weak", random_seed=0)
    table = fit.diagnostics.table
    assert fit.diagnostics.ok, fit.diagnostics
    assert table.loc[table["hyperparameter"], "ess_bulk"].min() >= 1000


@pytest.mark.parametrize("case", ["sleepstudy", "radon", "penicillin", "cbpp", "toenail"])
def test_the_samplers_agree(case):
    model = reference.model(case, centred=False)
    collapsed, *others = (
        ebhb.hb.fit(model, sampler, "weak", draws=draws, random_seed=1)
        for sampler, draws in (("collapsed", 2500), ("joint", 2500), ("pymc", 10_000))
    )
    statistics = [
        (lambda fit: fit.mean, lambda fit: fit.mcse),
        (lambda fit: fit.interval(), lambda fit: fit.mcse_interval()),
    ]
    for value, error in statistics:
        ours, our_error = value(collapsed), error(collapsed)
        for other in others:
            z = (value(other) - ours) / np.hypot(error(other), our_error)
            # A correlation's diagonal is constant. 5 is the 1% point of the worst of thousands.
            worst = {
                name: float(abs(x).where(other.sd[name] > 1e-9, 0).max()) for name, x in z.items()
            }
            assert max(worst.values()) < 5, (other.sampler, worst)

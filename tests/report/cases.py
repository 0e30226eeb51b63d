"""Models that several of the report's tests share."""

import pymc as pm

from tests.schools import SE, Y, normal_means

QUICK = {"random_seed": 1, "progressbar": False, "cores": 1}
LABELS = ["<b>", "a/b", "$x$", "Zoë", "=1+1", "<script>alert(1)</script>", "long " * 30, "$\\frac{"]


def doubled_schools(labels=range(8), centred=True, se_factor=1.0):
    """Eight schools with the effects doubled, so that the estimate of tau is not 0."""
    priors = {"mu": lambda: pm.Normal("mu", 0, 50), "tau": lambda: pm.HalfCauchy("tau", 20)}
    return normal_means(2 * Y, se_factor * SE, centred, labels, **priors)

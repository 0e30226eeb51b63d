"""Models that several of the report's tests share."""

import pymc as pm

from ebhb.models import datasets

QUICK = {"random_seed": 1, "progressbar": False, "cores": 1}
LABELS = ["<b>", "a/b", "$x$", "Zoë", "=1+1", "<script>alert(1)</script>", "long " * 30, "$\\frac{"]


def doubled_schools(labels=range(8), centred=True, se_factor=1.0):
    """Eight schools with the effects doubled, so that the estimate of tau is not 0."""
    data = datasets.eight_schools()
    with pm.Model(coords={"school": labels}) as model:
        mu, tau = pm.Normal("mu", 0, 50), pm.HalfCauchy("tau", 20)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            z = pm.Normal("z", dims="school")
            theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("y", theta, se_factor * data.se.to_numpy(), observed=2.0 * data.y.to_numpy())
    return model

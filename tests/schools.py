"""The eight schools, and the normal-means model that tests all over the suite vary."""

import pymc as pm

from ebhb.models import datasets

SCHOOLS = datasets.eight_schools()
Y, SE = SCHOOLS.y.to_numpy(float), SCHOOLS.se.to_numpy(float)


def normal_means(y=Y, se=SE, centred=True, labels=None, mu=None, tau=None):
    """`mu` and `tau` make the prior's mean and sd, which are otherwise flat."""
    size = {"shape": len(y)} if labels is None else {"dims": "school"}
    with pm.Model(coords=None if labels is None else {"school": labels}) as model:
        mean, sd = mu() if mu else pm.Flat("mu"), tau() if tau else pm.HalfFlat("tau")
        if centred:
            theta = pm.Normal("theta", mean, sd, **size)
        else:
            theta = pm.Deterministic(
                "theta", mean + sd * pm.Normal("z", **size), dims=size.get("dims")
            )
        pm.Normal("y", theta, se, observed=y, dims=size.get("dims"))
    return model

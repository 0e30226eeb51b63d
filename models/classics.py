"""Classic hierarchies with their data. `datasets` holds the tables and their sources."""

import numpy as np
import pymc as pm

from . import datasets


def eight_schools() -> pm.Model:
    """Coaching effects in eight schools (Rubin 1981): EB estimates no spread at all."""
    data = datasets.eight_schools()
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("y", theta, data["se"].to_numpy(), observed=data["y"].to_numpy(), dims="school")
    return model


def baseball() -> pm.Model:
    """Batting averages of 18 players after 45 at bats (Efron and Morris 1975)."""
    data = datasets.baseball()
    with pm.Model(coords={"player": data["player"]}) as model:
        phi = pm.Uniform("phi", 0, 1)
        kappa = pm.Pareto("kappa", alpha=1.5, m=1)
        theta = pm.Beta("theta", phi * kappa, (1 - phi) * kappa, dims="player")
        pm.Binomial("hits", 45, theta, observed=data["hits"].to_numpy(), dims="player")
    return model


def rat_tumours() -> pm.Model:
    """Tumour rates in 71 groups of rats (Tarone 1982)."""
    data = datasets.rat_tumours()
    with pm.Model(coords={"experiment": data["experiment"]}) as model:
        phi = pm.Uniform("phi", 0, 1)
        kappa = pm.Pareto("kappa", alpha=1.5, m=1)
        alpha = pm.Deterministic("alpha", phi * kappa)
        beta = pm.Deterministic("beta", (1 - phi) * kappa)
        theta = pm.Beta("theta", alpha, beta, dims="experiment")
        rats, tumours = data["n"].to_numpy(), data["y"].to_numpy()
        pm.Binomial("y", rats, theta, observed=tumours, dims="experiment")
    return model


def pumps() -> pm.Model:
    """Failure rates of ten pumps (Gaver and O'Muircheartaigh 1987)."""
    data = datasets.pumps()
    with pm.Model(coords={"pump": data["pump"]}) as model:
        alpha = pm.Exponential("alpha", 1)
        beta = pm.Gamma("beta", 0.1, 1)
        theta = pm.Gamma("theta", alpha, beta, dims="pump")
        hours, failures = data["exposure"].to_numpy(), data["y"].to_numpy()
        pm.Poisson("y", theta * hours, observed=failures, dims="pump")
    return model


def marriage_rates() -> pm.Model:
    """Italian marriage rates, 1936 to 1951: counts that vary less than a Poisson's."""
    data = datasets.marriage_rates()
    with pm.Model(coords={"year": data["year"]}) as model:
        alpha = pm.Gamma("alpha", 1, 1)
        beta = pm.Gamma("beta", 1, 1)
        theta = pm.Gamma("theta", alpha, beta, dims="year")
        pm.Poisson("y", theta, observed=data["y"].to_numpy(), dims="year")
    return model


def bcg() -> pm.Model:
    """Meta-analysis of 13 trials of the BCG vaccine (Colditz et al. 1994)."""
    data = datasets.bcg()
    with pm.Model(coords={"trial": data["trial"]}) as model:
        mu = pm.Normal("mu", 0, 4)
        tau = pm.HalfNormal("tau", 1)
        theta = pm.Normal("theta", mu, tau, dims="trial")
        se = np.sqrt(data["vi"].to_numpy())
        pm.Normal("y", theta, se, observed=data["yi"].to_numpy(), dims="trial")
    return model

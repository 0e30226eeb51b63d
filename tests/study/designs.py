"""Models that the tests of several studies share."""

import numpy as np

from tests.schools import SCHOOLS, SE, Y, normal_means


def flat_schools(y=Y, centred=True, se=SE):
    return normal_means(y, se, centred, list(SCHOOLS.school))


def schools_on_a_grid(log_prior=lambda mu, tau: 0 * mu, y=Y):
    """Return mu, tau, each school's log likelihood and the log prior, on a plain fine grid."""
    mu, log_tau = np.meshgrid(np.linspace(-150, 170, 641), np.linspace(-7, 6.5, 271))
    mu, tau = mu.reshape(-1, 1), np.exp(log_tau).reshape(-1, 1)
    total = SE**2 + tau**2
    rows = -0.5 * (np.log(2 * np.pi * total) + (y - mu) ** 2 / total)
    return mu, tau, rows, (log_prior(mu, tau) + np.log(tau))[:, 0]


def schools_posterior(log_prior=lambda mu, tau: 0 * mu, y=Y):
    """Return the grid's weights, and the conditional means and sds of the schools."""
    mu, tau, rows, prior = schools_on_a_grid(log_prior, y)
    weights = np.exp(rows.sum(1) + prior - (rows.sum(1) + prior).max())
    kept = tau**2 / (tau**2 + SE**2)
    return weights / weights.sum(), mu + kept * (y - mu), SE * np.sqrt(kept)

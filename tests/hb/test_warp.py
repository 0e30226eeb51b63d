from functools import partial

import numpy as np
import pytest
from scipy import special

from ebhb.hb.mode import Mode
from ebhb.hb.warp import Warp
from ebhb.marginal.newton import whitening
from tests.marginal.normal_models import differences


def shared_variance(u):
    """Two log scales whose variances add up to nearly 1, and a coefficient."""
    total, shares = np.logaddexp(2 * u[0], 2 * u[1]), special.softmax(2 * u[:2])
    value = -(total**2) / 0.002 + u[0] + u[1] - u[2] ** 2 / 2
    return value, np.append(1 - 2000 * total * shares, -u[2])


def warped(warp, v):
    point, jacobian, pullback = warp(v)
    value, gradient = shared_variance(point)
    return value + jacobian, pullback(gradient)


@pytest.fixture(scope="module")
def warp():
    point = (5e-4 - np.log(2) / 2) * np.array([1.0, 1.0, 0.0])
    bounded = np.array([True, True, False])
    information = -differences(lambda u: shared_variance(u)[1], point)
    return Warp(Mode(point, whitening(information, bounded), True), bounded, shared_variance)


def test_jacobian_and_gradient_agree_with_finite_differences(warp):
    density, remainders = partial(warped, warp), []
    for v in 2.5 * np.random.default_rng(0).normal(size=(12, 3)):
        expected = differences(lambda x: density(x)[0], v, 1e-6)
        np.testing.assert_allclose(density(v)[1], expected, rtol=1e-4, atol=1e-5)
        remainders.append(warp(v)[1] - np.linalg.slogdet(differences(warp.point, v))[1])
    assert np.abs(remainders).max() < 1e-6


def test_a_bent_ridge_becomes_nearly_standard_normal(warp):
    v = np.random.default_rng(0).normal(size=(1000, 3))
    weights = special.softmax([warped(warp, x)[0] + x @ x / 2 for x in v])
    assert 1 / (weights @ weights) > 900

"""Polynomial shortcuts to functions that are known in closed form."""

import numpy as np
import pytest

from ebhb.marginal.region import Region
from ebhb.marginal.shortcut import POSTERIOR_ERROR, Shortcut


def counts(events, size):
    """Return a Poisson log likelihood in `size` log rates, its region, and points from that."""
    region = Region(np.zeros(size), np.eye(size) / np.sqrt(events))
    points = region.place(np.random.default_rng(0).standard_t(12, (300, size)))
    return lambda x: events * (x - np.exp(x)).sum(1), region, points


@pytest.mark.parametrize(("events", "size"), [(30, 1), (300, 3), (1e5, 8)])
def test_a_narrow_posterior_is_a_polynomial_and_its_tails_are_exact(events, size):
    exact, region, points = counts(events, size)
    shortcut = Shortcut.of(exact, region)
    assert np.abs(shortcut.values(points, exact) - exact(points)).max() < POSTERIOR_ERROR
    np.testing.assert_array_equal(shortcut.values(far := region.cross(9.0)[1:], exact), exact(far))


def test_many_coordinates_take_the_first_rough_values_that_a_quadratic_can_mend():
    exact, region, points = counts(50, 20)
    poor, good = (lambda x, k=k: exact(x) + 3 + (x**2 + k * x**3).sum(1) for k in (5, 0))
    shortcut = Shortcut.of(exact, region, [poor, good])
    assert shortcut.rough is good
    np.testing.assert_allclose(shortcut.values(points, exact), exact(points), rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "flaw", [lambda u: np.abs(u - 1), lambda u: np.where(u < 3, 0, -np.inf)], ids=["corner", "wall"]
)
def test_what_is_not_smooth_has_no_shortcut(flaw):
    region = Region(np.zeros(2), np.eye(2))
    assert Shortcut.of(lambda x: flaw(x[:, 0]) - (x**2).sum(1) / 2, region) is None

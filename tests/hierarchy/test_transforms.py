import numpy as np
import pymc as pm
import pytest

from ebhb.hierarchy.structure import Structure
from tests.marginal.normal_models import differences


@pytest.mark.parametrize("n", [2, 3, 4])
def test_a_covariance_has_the_same_prior_in_the_coordinates_for_sampling(n):
    with pm.Model() as model:
        root = pm.LKJCholeskyCov("packed", n=n, eta=2, sd_dist=pm.HalfNormal.dist(2))[0]
        pm.MvNormal("y", np.zeros(n), chol=root, observed=np.ones(n))
    searched = Structure.of(model)
    usual, polar = searched.hyper, searched.with_hyperpriors({}).hyper

    def mapped(point):
        return usual.point(polar.natural(point))

    point = np.sin(np.arange(1.0, polar.size + 1))
    np.testing.assert_allclose(polar.point(polar.natural(point)), point)
    volume = np.linalg.slogdet(differences(mapped, point))[1]
    assert polar.log_prior(point) == pytest.approx(usual.log_prior(mapped(point)) + volume)

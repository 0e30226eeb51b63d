"""Requests that cannot fit are refused with their size and an alternative, under a real cap."""

import multiprocessing
import pickle
import resource
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytest

import ebhb

CAP = 4 * 2**30


@pytest.fixture(scope="module")
def capped():
    limit = (resource.RLIMIT_DATA, (CAP, CAP))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, resource.setrlimit, limit) as pool:
        yield lambda work: pool.submit(run, cloudpickle.dumps(work)).result(timeout=300)


def run(pickled):
    pickle.loads(pickled)()


def million():
    return ebhb.models.normal(np.random.default_rng(0).normal(0, 2, 10**6), 1)


def test_every_draw_of_a_million_effects(capped):
    with pytest.raises(ebhb.ModelError, match=r"32.* GB.*\.interval\(\).*thin="):
        capped(lambda: ebhb.eb.fit(million()).idata)
    with pytest.raises(ebhb.ModelError, match=r"GB.*sampler='collapsed'"):
        capped(lambda: ebhb.hb.fit(million(), sampler="joint"))


@pytest.mark.slow
def test_a_million_effects_are_saved_without_their_draws(capped, tmp_path):
    capped(lambda: ebhb.eb.fit(million()).save(tmp_path / "fit.nc"))
    assert (tmp_path / "fit.nc").stat().st_size < 100e6
    assert ebhb.load(tmp_path / "fit.nc").interval()["theta"].shape == (10**6, 2)


def test_an_enumeration_over_forty_predictors(capped):
    x = np.random.default_rng(0).normal(size=(200, 41))
    with pytest.raises(ebhb.ModelError, match=r"(?s)2\^40 subsets.*integration='auto'"):
        capped(lambda: ebhb.eb.fit(ebhb.models.spike_and_slab(x[:, 0], x[:, 1:]), "ml", "discrete"))


def test_a_dense_hessian_of_200_000_effects(capped):
    def fit():
        # Two factors crossed at random have a sparse Hessian whose Cholesky factor is dense.
        rng = np.random.default_rng(0)
        first, second = rng.integers(100_000, size=(2, 10**6))
        with pm.Model():
            u, v = (pm.Normal(x, 0, pm.HalfNormal(f"sd_{x}"), shape=100_000) for x in "uv")
            pm.Normal("y", u[first] + v[second], 1, observed=rng.normal(size=10**6))
            ebhb.eb.fit(integration="laplace")

    with pytest.raises(ebhb.ModelError, match=r"200,000 effects .* GB.*sampler='pymc'"):
        capped(fit)

"""The kernels and their worker processes, on densities whose answers are known."""

import multiprocessing
import os
import signal
import threading
import time

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ebhb.errors import ConvergenceError
from ebhb.hb.chains import planned, sample_target
from ebhb.hb.draws import Settings
from ebhb.hb.hamiltonian import Plan, run_hamiltonian
from ebhb.hb.metric import Metric
from ebhb.hb.target import Target
from ebhb.hb.workers import run_jobs


class Written(Target):
    def __init__(self, density, size):
        self._density, self.size, self.leading = density, size, size

    def density(self, x):
        with np.errstate(all="ignore"):
            return self._density(x)

    def expand(self, x):
        return x.copy()


def sample(target, how):
    return sample_target(target, planned(target, how), how, 0.8)


def assert_has_law(draws, law):
    for share in (0.01, 0.1, 0.5, 0.9, 0.99):
        below = 1.0 * (draws < law.ppf(share))
        assert abs(below.mean() - share) < 4 * az.mcse(below)


def log_gamma(x):
    return (0.7 * x - np.exp(x)).sum(), 0.7 - np.exp(x)


def funnel(x):
    squares = x[1:] @ x[1:] * np.exp(-1.5 * x[0])
    in_first = -x[0] + 0.75 * (squares - 2)
    return -(x[0] ** 2 + squares + 3 * x[0]) / 2, np.append(in_first, -x[1:] * np.exp(-1.5 * x[0]))


@pytest.mark.parametrize(
    ("density", "law"), [(log_gamma, stats.loggamma(0.7)), (funnel, stats.norm)]
)
def test_steps_that_are_far_too_long_are_refined_without_bias(density, law):
    plan = Plan(Metric(np.zeros(3), np.full(3, 1.5), np.zeros((3, 0))), step=1.2)
    draws = run_hamiltonian(
        Written(density, 3), plan, Settings(15_000, None, 1, 1, 0), lambda: None
    )
    assert (draws.stats["n_steps"] > 2).mean() > 0.1
    assert_has_law(draws.positions[..., 0], law)


def test_a_normal_law_is_learnt_and_takes_few_steps():
    mean, sd = np.linspace(-1, 1, 50), np.linspace(0.7, 1.4, 50)
    target = Written(lambda x: (-(((x - mean) / sd) ** 2).sum() / 2, (mean - x) / sd**2), 50)
    draws = sample(target, Settings(1000, None, 2, 1, 0))
    assert draws.stats["n_steps"].mean() < 2
    assert_has_law((draws.positions[..., 0] - mean[0]) / sd[0], stats.norm)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(1, 60), st.integers(0, 5))
def test_a_metrics_inverse_and_pullback_agree_with_its_matrix(size, leading):
    x, noise = np.random.default_rng(size).normal(size=(2, 100, size))
    metric = Metric.fitted(x, -x - 0.3 * x[:, :1] + 0.1 * noise, min(leading, size))
    matrix = np.array([metric(y) - metric.shift for y in np.eye(size)])
    np.testing.assert_allclose(metric.inverse(x) @ matrix + metric.shift, x, atol=1e-9)
    np.testing.assert_allclose(metric.pullback(x[0]), matrix @ x[0], atol=1e-9)


def test_nuts_takes_over_far_from_the_standard_normal():
    precision = np.linalg.inv([[1, 0.9995], [0.9995, 1]])
    target = Written(lambda x: (-x @ precision @ x / 2, -precision @ x), 2)
    assert sample(target, Settings(20, 50, 1, 1, 0)).kernel == "NUTS"


@pytest.mark.parametrize("nuts", [False, True])
@pytest.mark.parametrize("cores", [1, 2])
def test_an_interruption_keeps_the_draws_made(cores, nuts):
    parent, count = os.getpid(), iter(range(10**9))
    sent = multiprocessing.get_context().Lock()

    def density(x):
        if next(count) == 5000 and sent.acquire(block=False):
            os.kill(parent, signal.SIGINT)
        return -x @ x / 2, -x

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    draws = sample(Written(density, 2), Settings(10**6, 100, 2, cores, 0, nuts=nuts))
    assert draws.interrupted
    assert 500 < draws.positions.shape[1] < 10**6
    assert np.isfinite(draws.positions).all()
    assert not multiprocessing.active_children()


def test_a_workers_error_ends_the_run():
    def fail(tick):
        raise ConvergenceError("no start")

    with pytest.raises(ConvergenceError, match="no start"):
        run_jobs([lambda tick: time.sleep(600), fail], 2, lambda steps: None)
    assert not multiprocessing.active_children()


def test_workers_end_with_their_parent():
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def job(tick):
        sender.send(None)
        time.sleep(60)

    parent = context.Process(target=run_jobs, args=([job, job], 2, lambda steps: None))
    parent.start()
    sender.close()
    receiver.recv(), receiver.recv()
    parent.kill()
    parent.join()
    # The pipe closes only when every process that holds it has gone.
    assert receiver.poll(30)
    with pytest.raises(EOFError):
        receiver.recv()

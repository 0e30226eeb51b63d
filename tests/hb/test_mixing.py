import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from ebhb.hb.mixing import statistics


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    chains=st.integers(1, 4),
    length=st.integers(8, 300),
    memory=st.floats(-0.9, 0.999),
    digits=st.sampled_from([0, 1, 12]),
)
def test_statistics_are_those_of_arviz(chains, length, memory, digits):
    noise = np.random.default_rng(length).normal(size=(3, chains, length))
    x = signal.lfilter([1], [1, -memory], noise).round(digits)
    with np.errstate(all="ignore"):
        expected = [
            *np.quantile(x, [0.025, 0.5, 0.975], axis=(1, 2)),
            array_stats.mcse(x),
            array_stats.ess(x, method="bulk"),
            array_stats.ess(x, method="tail", prob=(0.05, 0.95)),
            array_stats.rhat(x),
        ]
        np.testing.assert_allclose(statistics(x).T, expected, rtol=1e-8)

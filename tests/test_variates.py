"""The functions run as plain Python here; the samplers' tests run them compiled."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmm import variates
from tests.exactness import LEVEL

CONCENTRATIONS = st.floats(-200, 100).map(lambda power: 10.0**power)


def follows(draws, law):
    return stats.kstest(draws, law.cdf).pvalue > LEVEL


@numba.njit
def stream(key, size):
    return np.array([variates.keyed_uniform(key, counter) for counter in range(size)])


def test_keyed_uniforms_are_the_published_splitmix64_stream():
    outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert stream(0, 4)[1:].tolist() == [((bits >> 12) + 0.5) / 2**52 for bits in outputs]
    assert stream(0, 1)[0] > 0


def test_keyed_uniforms_are_uniform_and_independent():
    rng = np.random.default_rng(0)
    one, other = (stream(variates.draw_key(rng), 100_000) for _ in range(2))
    assert follows(one, stats.uniform())
    for pair in [(one, other), (one[1:], one[:-1]), (one[2:], one[:-2])]:
        assert stats.chisquare(np.histogram2d(*pair, 10, [(0, 1)] * 2)[0].ravel()).pvalue > LEVEL


@pytest.mark.parametrize("shape", [0.02, 0.7, 1.0, 40.0])
def test_log_gamma_variates(shape):
    rng = np.random.default_rng(0)
    assert follows([variates.log_gamma_variate(shape, rng) for _ in range(10_000)], stats.loggamma(shape))


def test_log_gamma_variates_of_a_shape_that_would_underflow():
    rng = np.random.default_rng(0)
    assert follows([-1e-50 * variates.log_gamma_variate(1e-50, rng) for _ in range(10_000)], stats.expon())


def test_the_small_share_of_a_beta_variate_keeps_its_precision():
    rng = np.random.default_rng(0)
    assert follows([variates.beta_shares(3.0, 0.02, rng)[1] for _ in range(10_000)], stats.beta(0.02, 3.0))
    assert variates.beta_shares(1.0, 0.0, rng) == (1.0, 0.0)


def dirichlet(concentrations, rng):
    values = np.array(concentrations, float)
    variates.dirichlet_in_place(values, rng)
    return values


def test_dirichlet_margins():
    rng = np.random.default_rng(0)
    draws = np.array([dirichlet([0.1, 2.0, 0.0, 0.9], rng) for _ in range(5_000)])
    assert follows(draws[:, 0], stats.beta(0.1, 2.9))
    assert follows(draws[:, 1], stats.beta(2.0, 1.0))
    assert not draws[:, 2].any()


def test_a_dirichlet_of_tiny_concentrations_picks_a_corner_in_proportion():
    rng = np.random.default_rng(0)
    ones = sum(dirichlet([1e-80, 3e-80], rng)[0] == 1 for _ in range(5_000))
    assert stats.binomtest(int(ones), 5_000, 0.25).pvalue > LEVEL


@settings(derandomize=True, deadline=None)
@given(st.lists(CONCENTRATIONS, min_size=2, max_size=6))
def test_shares_sum_to_one_at_any_concentration(concentrations):
    rng = np.random.default_rng(0)
    assert dirichlet(concentrations, rng).sum() == pytest.approx(1.0, abs=1e-14)
    assert sum(variates.beta_shares(*concentrations[:2], rng)) == pytest.approx(1.0, abs=1e-14)


@pytest.mark.parametrize("width", [0.1, 1.0, 50.0])
def test_slice_steps_keep_a_skewed_and_bounded_law(width):
    """The narrowest width runs out of steps, and the widest only shrinks."""

    def log_density(x, here):
        return math.log(here + x) - here - x if here + x > 0 else -math.inf

    rng = np.random.default_rng(0)
    before = after = rng.gamma(2.0, size=5_000)
    for _ in range(4):
        after = after + [variates.slice_step(log_density, here, width, rng) for here in after.tolist()]
    assert (after != before).all()
    assert follows(after, stats.gamma(2.0))


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_slice_step_with_no_density_stays_put(value):
    assert variates.slice_step(lambda x, given: value, None, 1.0, np.random.default_rng(0)) == 0.0

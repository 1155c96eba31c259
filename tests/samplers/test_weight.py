"""The automatic likelihood weight."""

import numpy as np
import pytest
from scipy.signal import lfilter

import hdphmm
from benchmarks.shapes import SHAPES, levels
from benchmarks.workloads import hamming_error, sticky_matrix, sticky_workload
from hdphmm.samplers.weight import correlation_time

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")


def fit(data, weight="auto", emission=None):
    model = hdphmm.HDPHMM(emission, likelihood_weight=weight)
    return model.fit(data, chains=2, warmup=20, draws=40, seed=0, progress=False)


def slow_noise(shape, phi, rng):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.standard_normal(shape), axis=0)


def test_correlation_time_of_an_autoregression():
    values = np.ascontiguousarray(slow_noise((100_000, 2), 0.8, np.random.default_rng(0)))
    one_run, lags = np.zeros(len(values), np.int64), np.arange(200)
    # Summing about 30 lags of 200,000 values gives a standard error of 9 × sqrt(4 × 30 / 200,000) = 0.22.
    assert correlation_time(values, one_run, lags) == pytest.approx(9.0, abs=0.9)
    assert correlation_time(values, np.arange(len(values)), lags) == 1.0


def test_correlated_noise_lowers_the_weight_and_keeps_the_states():
    rng = np.random.default_rng(3)
    case = sticky_workload(4_000, 2, 3, 5.0, rng, stay=0.995)
    data = case.means[case.path] + slow_noise(case.data.shape, 0.8, rng)
    post = fit(data)
    assert 1 / 18 < post.likelihood_weight < 1 / 4.5  # The correlation time is 9.
    assert hamming_error(case.path, post.states) < 0.05
    assert hamming_error(case.path, fit(data, 1.0).states) > 0.3
    assert fit(data, emission=hdphmm.AutoRegressive()).likelihood_weight > 0.4


def test_one_regime_of_slow_noise_is_one_state():
    assert set(fit(slow_noise(2_000, 0.7, np.random.default_rng(4))).states) == {0}


def test_oversampling_changes_no_state():
    rng = np.random.default_rng(5)
    case = sticky_workload(800, 2, 4, 5.0, rng)
    post = fit(np.repeat(case.data, 5, axis=0) + rng.normal(0, 0.05, (4_000, 2)))
    assert len(set(post.states)) == 4
    assert hamming_error(np.repeat(case.path, 5), post.states) < case.viterbi_error() + 0.01


@pytest.mark.parametrize("name", ["skewed noise", "skewed, 30 columns", "heavy tails", "uniform noise"])
def test_the_shape_of_independent_noise_costs_no_regime_its_label(name):
    case = SHAPES[name](np.random.default_rng(77))
    post, plain = fit(case.data), fit(case.data, 1.0)
    assert post.likelihood_weight < 1
    assert post.n_states.mean() < 5 < plain.n_states.mean()
    assert hamming_error(case.path, post.states) < 0.05


def test_the_diagnosis_names_the_families_for_such_noise():
    skewed, clean = (SHAPES[name](np.random.default_rng(77)).data for name in ("skewed noise", "200 steps"))
    note = fit(skewed, 1.0).diagnose().advice[0]
    assert all(words in note for words in ("alternate at random", "StudentT()", "Mixture()"))
    assert "weight of 0.30" in fit(skewed, 0.3).diagnose().advice[0]
    assert "Mixture()" not in fit(clean).diagnose().verdict


@pytest.mark.parametrize(("stay", "apart"), [(0.5, 4.0), (0.65, 2.2), (0.35, 2.2)])
def test_fast_states_that_lie_apart_or_have_memory_keep_weight_one(stay, apart):
    case = levels(3_000, sticky_matrix(2, stay), [0, apart], np.random.default_rng(77))
    post = fit(case.data)
    assert post.likelihood_weight == 1
    assert len(set(post.states)) == 2


def test_symbols_keep_weight_one_and_a_number_fixes_it():
    symbols = np.array(list("abc"))[np.digitize(slow_noise(500, 0.9, np.random.default_rng(6)), [-0.5, 0.5])]
    assert fit(symbols).likelihood_weight == 1
    assert fit(symbols, 0.4).likelihood_weight == 0.4

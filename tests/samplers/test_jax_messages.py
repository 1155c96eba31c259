"""The JAX recursions against a sum over every path."""

from itertools import product

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import chisquare

from hdphmm.samplers import jax_evidence
from hdphmm.samplers import jax_messages as messages

STEPS, STATES = 5, 3
PATHS = np.array(list(product(range(STATES), repeat=STEPS)))
gradient = jax.jit(jax.value_and_grad(jax_evidence.log_evidence, (0, 1, 2)))


def log(weights):
    with np.errstate(divide="ignore"):
        return np.log(weights)


def path_scores(log_start, log_transitions, log_likelihoods):
    steps = np.arange(STEPS)
    matrices = np.broadcast_to(log_transitions, (STEPS - 1, STATES, STATES))
    moves = matrices[steps[:-1], PATHS[:, :-1], PATHS[:, 1:]]
    return log_start[PATHS[:, 0]] + moves.sum(1) + log_likelihoods[steps, PATHS].sum(1)


def enumerated(*arrays):
    scores = path_scores(*(np.asarray(array, float) for array in arrays))
    weights, visits = np.exp(scores - logsumexp(scores)), np.eye(STATES)[PATHS]
    counts = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
    counts = counts.sum(0, keepdims=True) if len(arrays[1]) == 1 else counts
    return logsumexp(scores), np.einsum("p,ptk->tk", weights, visits), counts


def problem(seed, matrices=1, smallest=None, spread=1.0):
    rng = np.random.default_rng(seed)
    start, transitions = rng.dirichlet(np.ones(STATES)), rng.dirichlet(np.ones(STATES), (matrices, STATES))
    if smallest is not None:
        transitions[(rng.random(transitions.shape) < 0.6) & ~np.eye(STATES, dtype=bool)] = smallest
        start[0] = smallest
    return log(start), log(transitions), spread * rng.standard_normal((STEPS, STATES))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize("matrices", [1, STEPS - 1])
@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    seed=st.integers(0, 10_000),
    smallest=st.sampled_from([None, 0.0, 1e-300, 1e-140, 1e-30, 1e-14]),
    spread=st.sampled_from([1.0, 30.0, 300.0, 1e7]),
)
def test_evidence_and_gradient_equal_enumeration(dtype, tolerance, matrices, seed, smallest, spread):
    arrays = [array.astype(dtype) for array in problem(seed, matrices, smallest, spread)]
    evidence, marginals, counts = enumerated(*arrays)
    with jax.enable_x64(dtype == np.float64):
        value, slopes = gradient(*arrays)
        alone = jax_evidence.log_evidence(*arrays)
    assert value.dtype == dtype
    np.testing.assert_allclose([value, alone], evidence, atol=tolerance * spread, rtol=tolerance / 100)
    for found, expected in zip(slopes, (marginals[0], counts, marginals), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_a_state_that_underflows_can_still_win():
    arrays = log([0.5, 0.5]), log(np.eye(2))[None], np.array([[0, -2000.0], [-5000.0, 0]])
    found = jax_evidence.posterior(*arrays)
    assert found.log_evidence == pytest.approx(-2000 + np.log(0.5))
    np.testing.assert_array_equal(found.marginals, [[0, 1], [0, 1]])


def test_impossible_data_give_minus_infinity_and_no_nan():
    start, transitions, likelihoods = problem(0)
    likelihoods[2] = -np.inf
    value, slopes = gradient(*(array.astype(np.float32) for array in (start, transitions, likelihoods)))
    assert value == -np.inf
    assert not any(slope.any() for slope in slopes)


@pytest.mark.parametrize("smallest", [None, 0.0])
def test_float32_stays_accurate_on_a_long_sequence(smallest):
    start, transitions, _ = problem(1, smallest=smallest)
    transitions = transitions - logsumexp(transitions, -1, keepdims=True)
    arrays = start, transitions, np.random.default_rng(0).standard_normal((200_000, STATES)) - 3
    single = jax_evidence.posterior(*arrays)
    with jax.enable_x64(True):
        double = jax_evidence.posterior(*arrays)
    np.testing.assert_allclose(single.log_evidence, double.log_evidence, rtol=1e-6)
    np.testing.assert_allclose(single.marginals, double.marginals, atol=1e-4)
    np.testing.assert_allclose(single.counts, double.counts, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("matrices", [1, STEPS - 1])
def test_smoothing_in_overlapping_blocks_counts_each_move_once(matrices, monkeypatch):
    monkeypatch.setattr(jax_evidence, "_PAIRS_AT_ONCE", 3 * STATES**2)
    arrays = problem(4, matrices, smallest=0.0)
    for found, expected in zip(
        jax.jit(jax_evidence._logged_posterior)(*arrays), enumerated(*arrays), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@jax.jit
def sampled_paths(log_start, log_transitions, log_likelihoods, uniforms):
    moves = messages.matrix_moves(log_transitions)
    filtered, _ = messages.forward(log_start, moves, log_likelihoods)
    return jax.vmap(lambda row: messages.sample_backward(filtered, moves, row))(uniforms)


def agreement(paths, scores):
    """The chi-squared p-value of sampled paths, with the rare ones pooled."""
    counts = np.bincount(np.ravel_multi_index(np.asarray(paths).T, (STATES,) * STEPS), minlength=len(PATHS))
    expected = len(paths) * np.exp(scores - logsumexp(scores))
    assert not counts[expected == 0].any()
    cells = np.where(expected < 10, expected.argmax(), np.arange(len(PATHS)))
    counts, expected = np.bincount(cells, counts), np.bincount(cells, expected)
    return chisquare(counts[expected > 0], expected[expected > 0]).pvalue


def test_paths_follow_the_exact_posterior():
    start, transitions, likelihoods = problem(2, STEPS - 1, smallest=0.0)
    paths = sampled_paths(start, transitions, likelihoods, np.random.default_rng(0).random((20_000, STEPS)))
    assert agreement(paths, path_scores(start, transitions, likelihoods)) > 1e-3
    assert agreement(paths, path_scores(start, transitions, 0.8 * likelihoods)) < 1e-9


def test_extreme_uniforms_never_choose_a_forbidden_state():
    start, transitions, likelihoods = log([0, 1, 0]), log(np.eye(STATES))[None], np.zeros((STEPS, STATES))
    uniforms = np.repeat([[0.0], [1.0]], STEPS, axis=1)
    assert (sampled_paths(start, transitions, likelihoods, uniforms) == 1).all()
    likelihoods[2, 1] = -np.inf
    assert (sampled_paths(start, transitions, likelihoods, uniforms) == -1).all()

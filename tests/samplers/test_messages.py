"""Message passing against a sum over every path."""

from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax

from hdphmm.samplers import paths
from hdphmm.samplers.messages import filter_forward, pad_transitions, smooth_backward
from hdphmm.variates import draw_key, keyed_uniform
from tests.exactness import LEVEL


def enumerate_paths(log_likelihood, first, weights):
    """Every path (n, steps) and its log weight. weights : (steps, K + 1, K), the last row for first steps."""
    steps, states = log_likelihood.shape
    every = np.array(list(product(range(states), repeat=steps)))
    sources = np.where(first[:steps], states, np.roll(every, 1, axis=1))
    with np.errstate(divide="ignore"):
        logs = np.log(weights[range(steps), sources, every]) + log_likelihood[range(steps), every]
    return every, logs.sum(axis=1)


def padded(log_likelihood):
    return np.pad(log_likelihood, [(0, 0), (0, -log_likelihood.shape[1] % 8)], mode="edge")


def forward(log_likelihood, first, transitions, slices=None, cap=0.0):
    slices, wide = np.zeros(len(first)) if slices is None else slices, padded(log_likelihood)
    return filter_forward(
        wide, first, pad_transitions(transitions), slices, cap, np.zeros((len(wide) + 1, wide.shape[1]))
    )


def assert_smooths(log_likelihood, first, transitions):
    steps, states = log_likelihood.shape
    every, logs = enumerate_paths(log_likelihood, first, np.tile(transitions, (steps, 1, 1)))
    messages, sums, shifts = forward(log_likelihood, first, transitions)
    assert (np.log(sums) + shifts).sum() == pytest.approx(logsumexp(logs), rel=1e-11, abs=1e-11)
    smooth_backward(messages, first, pad_transitions(transitions), np.ones(messages.shape[1]))
    expected = np.einsum("p,ptk->tk", softmax(logs), np.eye(states)[every])
    np.testing.assert_allclose(messages[1:, :states], expected, atol=1e-8)
    assert not messages[1:, states:].any()


@st.composite
def models(draw, scales):
    """Sizes lie on both sides of a vector's length, and of that at which states with no message are skipped."""
    states, steps = draw(st.sampled_from([(1, 3), (2, 1), (2, 8), (3, 6), (7, 4), (8, 4), (9, 4), (41, 3)]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    first = np.concatenate([[True], rng.random(steps - 1) < 0.2, [True]])
    log_likelihood = draw(st.sampled_from(scales)) * rng.normal(size=(steps, states)) - 1e3 * rng.random()
    return log_likelihood, first, rng.dirichlet(np.full(states, 0.5), states + 1)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(models([0.0, 1.0, 50.0, 400.0, 1e6]))
def test_evidence_and_smoothed_probabilities(model):
    assert_smooths(*model)


@pytest.mark.parametrize("gap", [30.0, 100.0, 320.0, 800.0, 1e7])
def test_a_far_likelier_state_that_is_out_of_reach(gap):
    transitions = np.array([[0.5, 0.5, 0.0], [0.2, 0.8, 0.0], [0.1, 0.1, 0.8], [0.3, 0.7, 0.0]])
    log_likelihood = np.random.default_rng(0).normal(size=(6, 3)) - [gap, gap, 0.0]
    assert_smooths(log_likelihood, paths.first_steps(np.array([0, 4, 6])), transitions)


def test_a_transition_of_tiny_probability_that_the_data_force():
    transitions = np.array([[1.0, 1e-150], [1e-150, 1.0], [0.5, 0.5]])
    log_likelihood = np.array([[0.0, -1e4], [0.0, -1e4], [-1e4, 0.0], [-1e4, 0.0]])
    assert_smooths(log_likelihood, paths.first_steps(np.array([0, 4])), transitions)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(models([1.0, 10.0]), st.sampled_from([1.0, 0.1, 1e-3]))
def test_slices_allow_and_reweigh_transitions(model, cap):
    log_likelihood, first, transitions = model
    slices = np.random.default_rng(0).random(len(log_likelihood)) * min(cap, transitions.max(axis=1).min())
    weights = np.where(transitions > slices[:, None, None], np.maximum(transitions, cap), 0.0)
    _, sums, shifts = forward(log_likelihood, first, transitions, slices, cap)
    expected = logsumexp(enumerate_paths(log_likelihood, first, weights)[1])
    assert (np.log(sums) + shifts).sum() == pytest.approx(expected, rel=1e-11, abs=1e-11)


def test_a_long_block_does_not_underflow():
    first, transitions = paths.first_steps(np.array([0, 20_000])), np.full((3, 2), 0.5)
    _, sums, shifts = forward(np.tile([-700.0, -701.0], (20_000, 1)), first, transitions)
    np.testing.assert_allclose(np.log(sums) + shifts, np.logaddexp(-700, -701) - np.log(2), rtol=1e-13)


def test_with_no_possible_path_the_sums_are_zero_and_the_path_stays():
    log_likelihood, transitions = np.array([[0.0, -np.inf], [-np.inf, 0.0], [0.0, 0.0]]), np.eye(2)[[0, 1, 0]]
    first, path = paths.first_steps(np.array([0, 3])), np.array([0, 1, 1], np.int32)
    assert forward(log_likelihood, first, transitions)[1].tolist() == [1.0, 0.0, 0.0]
    paths.redraw_block(
        padded(log_likelihood), path, first, 0, pad_transitions(transitions), 0.0, 1, np.empty((4, 8))
    )
    assert path.tolist() == [0, 1, 1]


@pytest.mark.parametrize("cap", [0.0, 0.2, 1.0])
@pytest.mark.parametrize("block", [range(5), range(1, 4), range(3, 5)], ids=str)
def test_redrawing_a_block_keeps_the_law_of_the_path(block, cap):
    rng, first = np.random.default_rng(0), paths.first_steps(np.array([0, 3, 5]))
    log_likelihood, transitions = (
        0.3 * rng.normal(size=(5, 2)),
        np.array([[0.85, 0.15], [0.4, 0.6], [0.3, 0.7]]),
    )
    every, logs = enumerate_paths(log_likelihood, first, np.tile(transitions, (5, 1, 1)))
    before = rng.choice(every, 20_000, p=softmax(logs)).astype(np.int32)
    after, wide, matrix = before.copy(), padded(log_likelihood[block]), pad_transitions(transitions)
    for path in after:
        for _ in range(2):
            paths.redraw_block(wide, path, first, block.start, matrix, cap, draw_key(rng), np.empty((6, 8)))
    assert np.flatnonzero((after != before).mean(axis=0) > 0).tolist() == list(block)
    seen = np.bincount(after @ 2 ** np.arange(5)[::-1], minlength=len(every))
    assert stats.chisquare(seen, len(after) * softmax(logs)).pvalue > LEVEL


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1), min_size=1))
def test_visits_stop_at_changes_and_at_the_ends_of_sequences(sequences):
    lengths = [len(list(run)) for own in sequences for _, run in groupby(own)]
    stops = paths.visit_stops(np.concatenate(sequences), np.cumsum([0, *map(len, sequences)]))
    assert stops.tolist() == np.cumsum(lengths).tolist()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 3_000), st.sampled_from([1.0, 0.01, 1e-5]), st.integers(0, 2**32))
def test_the_smallest_slices_are_those_of_every_step(steps, cap, seed):
    rng = np.random.default_rng(seed)
    path, key = rng.integers(3, size=steps, dtype=np.int32).repeat(20)[:steps], draw_key(rng)
    first = np.concatenate([[True], rng.random(steps - 1) < 0.002, [True]])
    transitions, counts = rng.dirichlet(np.full(4, 0.3), 4), paths.count_transitions(path, first, 3)
    used = transitions[np.where(first[:-1], 3, np.roll(path, 1)), path]
    with np.errstate(over="ignore"):
        slices = np.array([keyed_uniform(key, 2 * step) for step in range(steps)]) * np.minimum(used, cap)
    expected = tuple(slices[own].min(initial=cap) for own in (first[:-1], ~first[:-1]))
    assert paths.smallest_slices(path, first, counts, transitions, cap, key) == expected

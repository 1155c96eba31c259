"""Phases of one regime are joined, and nothing else is."""

from dataclasses import replace

import numpy as np
import pytest

import hdphmm
from benchmarks.shapes import SHAPES, cycle, fixed_runs, levels
from benchmarks.workloads import hamming_error
from hdphmm.posterior.phases import joined_draws
from hdphmm.samplers.paths import expand_runs

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")


def fit(data, **options):
    return hdphmm.HDPHMM().fit(data, chains=2, warmup=30, draws=30, seed=0, progress=False, **options)


@pytest.fixture(scope="module")
def regular():
    case = fixed_runs([0, 5, 10], 12, 200, np.random.default_rng(0))
    return case, fit(case.data)


def test_runs_of_one_length_are_one_state_each(regular):
    case, post = regular
    assert post.n_states.min() > 4
    assert hamming_error(case.path, post.states) < 0.01
    assert np.mean(post.paths() % post.probabilities.shape[1] == case.path) > 0.99
    assert post.summary()["dwell"].to_numpy() == pytest.approx(12, rel=0.1)
    assert post.summary()["mean"].to_numpy() == pytest.approx([0, 5, 10], abs=0.3)
    assert post.usage()["share"].to_numpy() == pytest.approx(1 / 3, abs=0.01)
    moves = post.transitions()["probability"].to_numpy().reshape(3, 3)
    assert moves == pytest.approx(cycle(3, 1 / 12), abs=0.02)


def test_paths_keep_every_draws_partition(regular):
    post = regular[1]
    for chain, paths, counts in zip(post.run.chains, post.paths(), post.n_states, strict=True):
        for draw, path, count in zip(chain.stored, paths, counts, strict=True):
            assert len(set(path)) == len(set(zip(path, expand_runs(draw.runs), strict=True))) == count


def test_scores_and_simulations_are_those_of_the_exact_draws(regular, monkeypatch):
    case, post = regular
    score, forecast = post.score(case.data[:200]), post.forecast(20, draws=50, seed=0).values
    monkeypatch.setattr("hdphmm.posterior.labelled.regimes_in_phases", lambda *_: [])
    apart = replace(post)
    assert len(set(apart.states)) > 4
    assert apart.score(case.data[:200]) == score
    np.testing.assert_array_equal(apart.forecast(20, draws=50, seed=0).values, forecast)


def in_phases(orders, means, rng):
    """A fit that starts at the truth: visits pass through one of these orders of states, 4 steps in each."""
    path = np.repeat(np.concatenate([orders[i] for i in rng.integers(len(orders), size=300)]), 4)
    return fit(rng.normal(np.take(means, path)), init=path, split_merge=False)


@pytest.mark.parametrize(("shift", "regimes"), [(0.0, 2), (0.45, 4)])
def test_phases_stay_apart_if_they_differ_by_less_than_one_visit_shows(shift, regimes):
    post = in_phases([[0, 1, 2, 3]], [0, shift, 2 * shift, 9], np.random.default_rng(0))
    assert len(set(post.states)) == regimes


@pytest.mark.parametrize(("orders", "joined"), [("0123 0124 013 014", True), ("0123 014", False)])
def test_phases_stay_apart_if_they_lead_to_different_states(orders, joined):
    orders = [list(map(int, order)) for order in orders.split()]
    post = in_phases(orders, [0, 0, 0, 9, -9], np.random.default_rng(0))
    assert list(map(bool, post.labelled.phases)) == [joined, joined]


def test_one_stray_step_keeps_no_phases_apart():
    path = np.tile(np.repeat([0, 1, 2], 5), 300)
    path[16] = 3
    post = fit(np.random.default_rng(0).normal(np.take([0, 0, 9, -30], path)), init=path, split_merge=False)
    assert all(post.labelled.phases)


def test_a_state_of_one_draw_is_no_phase_if_it_emits_otherwise(regular):
    post = regular[1]
    chain, family = post.run.chains[0], post.run.problem.family
    draw, (joined, *_) = chain.stored[0], joined_draws(chain, post.labelled.phases[0], family)
    phase, other = np.argmax(joined.ranks == 1), joined.owners != joined.owners[np.argmax(joined.ranks == 1)]
    parameters = draw.parameters.copy()
    parameters[phase] = parameters[other][0]
    chain = replace(chain, stored=(draw._replace(parameters=parameters),))
    (altered,) = joined_draws(chain, post.labelled.phases[0], family)
    assert np.count_nonzero(altered.owners == altered.owners[phase]) == 1


def test_the_diagnosis_says_so(regular):
    assert "phases" in regular[1].diagnose().advice[0]


def test_brief_patterns_and_equal_states_that_never_adjoin_stay_apart():
    for name in ("AAAB", "equal emissions"):
        case = SHAPES[name](np.random.default_rng(0))
        assert len(set(fit(case.data).states)) == 4


def test_close_states_in_turn_stay_apart_if_their_changes_can_be_seen():
    case = levels(8_000, cycle(3, 0.02), [0, 0.7, 6], np.random.default_rng(0))
    assert len(set(fit(case.data, init=case.path).states)) == 3

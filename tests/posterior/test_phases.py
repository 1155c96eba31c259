"""Phases of one regime are joined, and nothing else is."""

import numpy as np
import pytest

import hdphmm
from benchmarks.shapes import SHAPES, cycle, fixed_runs, levels
from benchmarks.workloads import hamming_error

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
    assert np.mean(post.paths() == case.path) > 0.99
    assert post.summary()["dwell"].to_numpy() == pytest.approx(12, rel=0.1)
    assert post.summary()["mean"].to_numpy() == pytest.approx([0, 5, 10], abs=0.3)
    for draw in post.labelled.draws:
        assert draw.transitions.sum(axis=1) == pytest.approx(1)


@pytest.mark.arviz
def test_the_diagnosis_says_so(regular):
    assert "phases" in regular[1].diagnose().advice[0]


def test_brief_patterns_and_equal_states_that_never_adjoin_stay_apart():
    for name in ("AAAB", "equal emissions"):
        case = SHAPES[name](np.random.default_rng(0))
        assert len(set(fit(case.data).states)) == 4


def test_close_states_in_turn_stay_apart_if_their_changes_can_be_seen():
    case = levels(8_000, cycle(3, 0.02), [0, 0.7, 6], np.random.default_rng(0))
    assert len(set(fit(case.data, init=case.path).states)) == 3

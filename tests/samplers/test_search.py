"""Warm-up finds the states, however they differ."""

import numpy as np
import pytest

import hdphmm
from benchmarks.shapes import OVERLAPPING, SHAPES, cycle, symbols
from benchmarks.workloads import HARDER, hamming_error, sticky_workload, workload
from hdphmm.samplers.debris import drop_debris

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")


def quick_fit(data, **options):
    options = {"chains": 2, "warmup": 20, "draws": 30, "seed": 0, "progress": False} | options
    return hdphmm.HDPHMM().fit(data, **options)


@pytest.mark.parametrize("name", ["S", "M", *HARDER])
def test_the_default_fit_gives_the_right_answer_at_weight_one(name):
    case = workload(name, 77)
    post = quick_fit(case.data, **({"chains": 1, "warmup": 5, "draws": 5} if name == "40 states" else {}))
    assert len(np.unique(post.states)) == case.n_states
    assert hamming_error(case.path, post.states) <= case.viterbi_error() + 0.01
    assert post.likelihood_weight == 1


def test_without_the_search_many_dimensions_keep_one_state():
    case = sticky_workload(5_000, 10, 6, 1.0, np.random.default_rng(1))
    assert quick_fit(case.data, warmup=0, draws=5, split_merge=False).n_states.max() < 6
    assert (quick_fit(case.data, warmup=1, draws=5, split_merge=False).n_states == 6).all()


@pytest.mark.parametrize("moving", [1.0, 0.4])
def test_a_fast_cycle_is_three_states_and_not_correlated_noise(moving):
    rng = np.random.default_rng(2)
    path = np.cumsum(rng.random(900) < moving) % 3
    post = quick_fit(rng.normal(6.0 * path))
    assert hamming_error(path, post.states) < 0.01
    assert post.likelihood_weight == 1


@pytest.mark.parametrize(
    "name", ["cycle of symbols", "cycle, 8 symbols", "restless levels", "up and down", "random symbols"]
)
def test_states_that_show_only_in_the_order_are_found(name):
    case = SHAPES[name](np.random.default_rng(77))
    post = quick_fit(case.data.astype(str) if case.emission else case.data)
    assert len(np.unique(post.states)) == case.n_states
    assert hamming_error(case.path, post.states) <= case.viterbi_error() + 0.05


def test_without_restarts_a_cycle_of_overlapping_symbols_is_missed(monkeypatch):
    monkeypatch.setattr("hdphmm.samplers.search.best_restart", lambda *_: None)
    case = SHAPES["cycle of symbols"](np.random.default_rng(77))
    assert hamming_error(case.path, quick_fit(case.data.astype(str)).states) > 0.3


def test_a_restart_on_an_excerpt_carries_over_to_a_long_series():
    case = symbols(12_000, cycle(4, 0.99), OVERLAPPING, np.random.default_rng(77))
    post = quick_fit(case.data.astype(str), chains=1, draws=5)
    assert hamming_error(case.path, post.states) <= case.viterbi_error() + 0.01


def test_the_search_respects_a_truncation():
    assert quick_fit(workload("S", 0).data, sampler="weak-limit", truncation=3).n_states.max() == 3


def test_scattered_steps_lose_their_state_and_a_real_rare_one_keeps_it():
    rng = np.random.default_rng(3)
    case = sticky_workload(70_000, 3, 4, 3.0, rng)
    truth, path, data = case.path.astype(np.int32), case.path.astype(np.int32), case.data
    truth[500:530], path[500:530], data[500:530] = 4, 4, rng.normal(12, 1, (30, 3))
    # The steps of the first scattered state to go may pass to the second, which must go too.
    path[rng.choice(np.flatnonzero(truth == 0)[100:], 110, replace=False)] = np.repeat([5, 6], [50, 60])
    problem = quick_fit(data, chains=1, warmup=0, draws=1).run.problem
    shard = problem.shard()
    state = drop_debris(problem.sampler.start(shard, path, rng), shard)
    assert state.n_states == 5 and hamming_error(truth, shard.path) < 110 / 70_000
    assert (state.counts == shard.tally(5)[0]).all()

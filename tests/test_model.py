"""`HDPHMM.fit` and the labels of its result."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdphmm
from benchmarks.workloads import workload
from hdphmm.posterior import decoding
from hdphmm.posterior.alignment import match_labels
from hdphmm.samplers import run, runner
from hdphmm.samplers.paths import expand_runs, run_lengths

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")
TRUTH = np.repeat([0, 1, 0, 2], 60)
SERIES = np.random.default_rng(1).normal(np.array([0.0, 9.0, -9.0])[TRUTH])


def fit(data=SERIES, model=None, **options):
    options = {"chains": 2, "warmup": 20, "draws": 40, "seed": 0, "progress": False} | options
    return (model or hdphmm.HDPHMM()).fit(data, **options)


@pytest.mark.parametrize("sampler", ["beam", "direct", "weak-limit"])
def test_the_result_is_consistent(sampler):
    post = fit(sampler=sampler)
    paths, probabilities = post.paths(), post.probabilities
    assert (post.states == TRUTH).all()
    assert paths.shape == (2, 40, len(TRUTH))
    assert [[len(set(path)) for path in chain] for chain in paths] == post.n_states.tolist()
    assert (paths == TRUTH).mean() > 0.97
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.argmax(axis=1) == post.states).all()
    assert np.allclose(post.summary()["mean"], [0, 9, -9], atol=0.5)


def test_results_keep_names_and_dates():
    dates = pd.date_range("2020-01-01", periods=120)
    post = fit({"a": pd.Series(SERIES[:120], dates), "b": pd.Series(SERIES[120:], dates)})
    assert post.states["b"].index.equals(dates)
    assert post.segments().iloc[-1].tolist() == ["b", 2, dates[60], dates[-1], 60]


def test_workers_change_no_draw():
    data = workload("M", 0).data
    posts = [fit(data, draws=5, warmup=2, workers=workers) for workers in (1, 2, 4)]
    assert all(np.array_equal(post.paths(), posts[0].paths()) for post in posts)
    assert not np.array_equal(fit(data, draws=5, warmup=2, seed=1).paths(), posts[0].paths())


def test_thinning_keeps_every_third_sweep():
    assert np.array_equal(
        fit(thin=3, draws=10).run.traced("alpha"), fit(draws=30).run.traced("alpha")[:, 2::3]
    )


def test_init_is_where_chains_start():
    post = fit(init=np.array(list("abc"))[TRUTH], warmup=0, draws=1, split_merge=False)
    assert (post.paths() == TRUTH).mean() > 0.99


@pytest.mark.parametrize("sampler", ["beam", "direct"])
def test_known_labels_constrain_and_number_the_states(sampler):
    known = np.full(len(TRUTH), None)
    known[[200, 10, 150]] = "down", "early", "late"
    post = fit(known=known, sampler=sampler)
    assert (post.paths()[..., [200, 10, 150]] == [0, 1, 2]).all()
    assert post.states[[200, 10, 150]].tolist() == [0, 1, 2]
    assert post.summary()["known as"].tolist()[:3] == ["down", "early", "late"]


def test_ctrl_c_returns_the_draws_so_far(monkeypatch):
    whole, advance = fit(draws=400), runner.advance_chain

    def interrupted(problem, chain, *settings):
        if len(chain.trace) > 0:
            raise KeyboardInterrupt
        return advance(problem, chain, *settings)

    monkeypatch.setattr(runner, "advance_chain", interrupted)
    with pytest.warns(hdphmm.FitWarning, match="Interrupted"):
        post = fit(draws=400)
    draws = post.n_states.shape[1]
    assert 0 < draws < 400
    assert np.array_equal(post.run.traced("log_joint"), whole.run.traced("log_joint")[:, :draws])


def test_past_the_budget_paths_are_thinned_and_counts_are_not(monkeypatch):
    whole = fit(draws=100)
    monkeypatch.setattr(run, "DRAW_BUDGET", 20_000)
    post = fit(draws=100)
    assert post.run.stride > 1
    assert np.array_equal(post.n_states, whole.n_states)
    assert np.array_equal(np.diff(post.paths()) != 0, np.diff(whole.paths()[:, :: post.run.stride]) != 0)


def test_decoding_blocks_never_show(monkeypatch):
    post = fit([SERIES[:50], SERIES[50:51], SERIES[51:]])
    whole = np.concatenate(post.probabilities)
    monkeypatch.setattr(decoding, "_BLOCK", 25)
    assert np.allclose(np.concatenate(fit([SERIES[:50], SERIES[50:51], SERIES[51:]]).probabilities), whole)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_matching_keeps_every_partition(pairs):
    path, reference = (
        np.unique(own, return_inverse=True)[1].astype(np.int32) for own in zip(*pairs, strict=True)
    )
    assert (expand_runs(run_lengths(path)) == path).all()
    labels = match_labels(run_lengths(path), run_lengths(reference), 0)
    assert len(set(labels)) == path.max() + 1
    assert (
        match_labels(run_lengths(path), run_lengths(path.max() - path), 0)[path] == path.max() - path
    ).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler": "nuts"}, "sampler must be"),
        ({"draws": 0}, "draws must be"),
        ({"chains": 1.5}, "chains must be"),
        ({"seed": -1}, "seed must be"),
        ({"truncation": 5}, "weak-limit"),
        ({"slice_cap": 2}, "slice_cap"),
        ({"init": [0, 1]}, "one label per step"),
        ({"init": [0] * 239 + [None]}, "row 239"),
        ({"init": TRUTH, "sampler": "weak-limit", "truncation": 2}, "3 labels"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(hdphmm.HDPHMMError, match=words):
        fit(**options)


def run_python(code, **variables):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables
    )
    assert result.returncode == 0, result.stderr
    return result


def test_a_plain_fit_imports_nothing_heavy_and_compiles_nothing_twice():
    fit().summary()
    code = (
        "import sys, numpy, hdphmm; rows = numpy.random.default_rng(0).normal(size=(77, 3)); "
        "post = hdphmm.HDPHMM().fit(rows, draws=30); repr(post), post.summary(); "
        "print({'jax', 'numpyro', 'arviz', 'xarray', 'matplotlib', 'h5py', 'scipy.stats'} & set(sys.modules))"
    )
    result = run_python(code)
    assert result.stdout.strip() == "set()"
    assert "compiling" not in result.stderr


def test_compilation_is_announced_once_and_needs_no_writable_folder(tmp_path):
    code = "import numpy; from hdphmm.samplers.paths import relabel; relabel(*numpy.zeros((2, 3), 'int32'))"
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stderr.count("once per install") == 1
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stderr == ""
    nowhere = "from numba.core import caching; caching.CacheImpl._locator_classes = []; "
    assert "No folder is writable" in run_python(nowhere + code).stderr


def test_digits_in_text_are_symbols_where_the_user_says_so():
    cards = np.array(["8", "10", "1.5"])[TRUTH].tolist()
    model, table = hdphmm.HDPHMM(hdphmm.Categorical()), pd.DataFrame({"card": cards, "level": SERIES})
    post = fit(cards, model)
    assert (post.states == TRUTH).all()
    assert post.summary()["p[10]"].argmax() == 1
    assert post.predict(["10"] * 5).tolist() == [1] * 5
    assert set(model.prior_predictive(cards, 1, seed=0)[0].data) <= set(cards)
    mixed = hdphmm.HDPHMM(hdphmm.Independent({"card": hdphmm.Categorical()}))
    assert (fit(table, mixed, chains=1).states == TRUTH).all()
    with pytest.raises(hdphmm.DataError, match="'level'"):
        fit(table.astype(str), mixed)
    with pytest.raises(hdphmm.DataError, match=r"Categorical\(\)"):
        fit(cards)


@pytest.mark.parametrize("blank", [None, -1])
def test_known_labels_may_be_any_text(blank):
    known = [["1.5", "2.5", "3"][state] if step % 20 == 0 else blank for step, state in enumerate(TRUTH)]
    post = fit(known=known, chains=1)
    assert (post.states == TRUTH).all()
    assert post.summary()["known as"].tolist() == ["1.5", "2.5", "3"]


def test_no_training_step_is_in_a_state_not_yet_seen():
    post = fit([0.0, np.nan, np.nan, np.nan, 5.0], hdphmm.HDPHMM(alpha=50, gamma=50, kappa=0), chains=1)
    unseen = post.probabilities.shape[1] - 1
    assert (post.probabilities.argmax(axis=1) == unseen).any()
    np.testing.assert_array_equal(post.states, post.probabilities[:, :unseen].argmax(axis=1))
    assert post.summary().notna().all(axis=None) and post.transitions().notna().all(axis=None)

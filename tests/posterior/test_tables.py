"""The tables of transitions and of usage."""

import numpy as np
import pytest

from benchmarks.workloads import markov_path
from hdphmm import HDPHMM, ModelError

QUICK = {"chains": 2, "warmup": 30, "draws": 50, "seed": 0, "progress": False, "workers": 1}


def test_transitions_recover_a_one_way_cycle():
    rng, cycle = np.random.default_rng(0), 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, axis=1)
    post = HDPHMM().fit(rng.normal(10.0 * markov_path(cycle, 2_000, rng)), **QUICK)
    table, narrow = post.transitions(0.99), post.transitions(0.5)
    matrix = table.probability.unstack()
    # Each row rests on about 670 transitions.
    np.testing.assert_allclose(matrix, cycle, atol=4 * np.sqrt(0.09 / 670))
    np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=0.005)
    assert ((table.low < narrow.low) & (narrow.high < table.high)).all()
    assert (table.high - table.low)[0, 1] == pytest.approx(2 * 2.58 * np.sqrt(0.09 / 670), rel=0.4)
    with pytest.raises(ModelError, match="level"):
        post.transitions(90)


def test_usage_counts_the_sampled_paths():
    rng = np.random.default_rng(0)
    data = {"b": rng.normal(np.repeat([0.0, 4], [60, 20])), "a": rng.normal(4, 1, 40), ("c", 1): [2.0]}
    post = HDPHMM().fit(data, **QUICK)
    table, paths = post.usage(0.8), np.split(post.paths().reshape(100, -1), [80, 120], axis=1)
    assert table.index.unique("sequence").tolist() == list(data)
    for (name, state), row in table.iterrows():
        shares = (paths[list(data).index(name)] == state).mean(axis=1)
        np.testing.assert_allclose(
            row, [shares.mean(), *np.quantile(shares, [0.1, 0.9]), np.mean(shares > 0)]
        )
    assert table.share["b", 0] == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_printed_summary_shows_the_means_and_a_state_that_never_ends(columns):
    post = HDPHMM(gamma=1e-6).fit(np.random.default_rng(0).normal(size=(80, columns)), **QUICK)
    summary = post.summary()
    assert summary["dwell"][0] > 1e9
    for text in (repr(summary), summary._repr_html_(), post._repr_html_()):
        assert "no end" in text and "mean" in text and "e+1" not in text
    assert "..." not in repr(summary) + repr(post.forecast(2, draws=20, seed=0))

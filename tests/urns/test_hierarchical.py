import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from hdphmm.errors import DataError, ModelError
from hdphmm.urns import HierarchicalHoppeRUP, HoppeRUP, HoppeUrn, oracle, transition_counts
from tests.urns.reference import (
    LEVEL,
    canonical,
    distributed_as,
    follows,
    oracle_histories,
    partitions,
    quick,
)

EXACT = json.loads((Path(__file__).parents[1] / "exact.json").read_text())
STICKY = HierarchicalHoppeRUP(1.5, 2.0, 0.8)
weights = st.floats(0.01, 100)


@pytest.mark.parametrize("case", EXACT["prior"])
def test_log_prob_matches_the_exact_values(case):
    process = HierarchicalHoppeRUP(alpha=case["alpha"], gamma=case["gamma"], kappa=case["kappa"])
    assert np.exp(process.log_prob(case["path"])) == pytest.approx(case["probability"], rel=1e-10)


@quick
@given(
    st.lists(st.lists(st.integers(0, 2), max_size=6), min_size=1, max_size=3),
    st.tuples(weights, weights, st.just(0.0) | weights),
    st.sampled_from([None, [0.5, 0.3, 0.2]]),
)
def test_log_prob_is_the_sum_over_oracle_draws(paths, settings, shares):
    process = HierarchicalHoppeRUP(*settings, colours=shares)
    total = sum(oracle_histories(paths, *settings, shares).values())
    assert process.log_prob(paths) == pytest.approx(np.log(total), abs=1e-10)
    following = sum(oracle_histories([*paths[:-1], [*paths[-1], 0]], *settings, shares).values())
    if shares or any(0 in path for path in paths):
        assert process.predict(paths).prob(0) == pytest.approx(following / total)
    assert process.predict(paths).weights.sum() == pytest.approx(1)


def test_several_sequences_sum_to_one_in_any_container():
    assert sum(np.exp(STICKY.log_prob([x[:2], x[2:3], x[3:]])) for x in partitions(5)) == pytest.approx(1)
    paths = [[0, 0, 1], [2, 1, 1]]
    for same in np.array(paths), [pd.Series(path) for path in paths], [[], *paths], [[7, 7, 3], [0, 3, 3]]:
        assert STICKY.log_prob(same) == STICKY.log_prob(paths)
    assert STICKY.log_prob(paths) != pytest.approx(STICKY.log_prob(np.ravel(paths)))
    assert STICKY.log_prob(dict(zip("ab", paths, strict=True))) == STICKY.log_prob(paths)
    for table in np.zeros((5, 1)), pd.DataFrame(paths):
        with pytest.raises(DataError, match="table of shape"):
            STICKY.log_prob(table)


@pytest.mark.parametrize(
    ("alpha", "kappa"), [(2.0, 0.0), (5.0, 50.0), (1e6, 50.0), (1e-3, 1e6), (300.0, 1e4)]
)
def test_a_long_path_matches_quadrature_over_beta(alpha, kappa):
    path = np.random.default_rng(0).random(500).repeat(10) < 0.3
    counts = np.array([[transition_counts(path)[i, j] for j in (0, 1)] for i in (0, 1)])
    share = np.linspace(0, 1, 20_001)[1:-1]
    beta = np.array([share, 1 - share]).T
    balls = alpha * beta[:, None, :] + kappa * np.eye(2)
    logs = (special.gammaln(balls + counts) - special.gammaln(balls)).sum(axis=(1, 2))
    logs -= (special.gammaln(alpha + kappa + counts.sum(axis=1)) - special.gammaln(alpha + kappa)).sum()
    logs += np.log(beta[:, int(path[0])]) + stats.beta(2, 4).logpdf(share)
    expected = logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), share))
    assert HierarchicalHoppeRUP(alpha, 6.0, kappa, [1, 2]).log_prob(path) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("settings", [(5, 3, 50), (200, 200, 20), (1e-8, 1e-8, 1e12), (1e12, 1e12, 1e-300)])
def test_hard_paths_of_5000_steps_obey_the_chain_rule(settings):
    process = HierarchicalHoppeRUP(*settings)
    for path in process.sample(5000, seed=0), np.zeros(5000, dtype=int), np.arange(5000) // 9 % 300:
        before, after = process.log_prob(path[:-1]), process.log_prob(path)
        assert -np.inf < after < 1e-9
        assert after - before == pytest.approx(process.predict(path[:-1]).log_prob(path[-1:]), abs=1e-7)


def test_leaving_out_high_degrees_changes_nothing(monkeypatch):
    process = HierarchicalHoppeRUP(20.0, 0.5, 3.0)
    paths = process.sample(3000, seed=0), np.zeros(3000, dtype=int)
    shortened = [process.log_prob(path) for path in paths]
    weights = oracle.log_black_weights
    assert len(weights(np.arange(1.0, 3000), 20.0, -60.0)) < 300
    monkeypatch.setattr(oracle, "log_black_weights", lambda offsets, black, _: weights(offsets, black, -1e9))
    assert [process.log_prob(path) for path in paths] == pytest.approx(shortened, rel=1e-13)


def test_extreme_weights_give_the_simpler_urns():
    path = STICKY.sample(2000, seed=3)
    assert HierarchicalHoppeRUP(1e15, 2.0).log_prob(path) == pytest.approx(HoppeUrn(2.0).log_prob(path))
    known = HierarchicalHoppeRUP(1.5, 1e15, colours=stats.poisson(2))
    assert known.log_prob(path) == pytest.approx(HoppeRUP(1.5, stats.poisson(2)).log_prob(path))
    assert known.log_prob([0, -1]) == -np.inf


def test_unknown_colours_paint_the_label_process():
    process, rng = HierarchicalHoppeRUP(1.5, 2.0, 0.8, stats.norm()), np.random.default_rng(0)
    density = stats.norm.logpdf([0.3, -1]).sum()
    assert process.log_prob([0.3, 0.3, -1]) == pytest.approx(STICKY.log_prob([0, 0, 1]) + density)
    assert process.predict([0.3, 0.3, -1]).rest == pytest.approx(STICKY.predict([0, 0, 1]).prob(2))
    trace = process.trace(5000, rng)
    assert canonical(trace.path) == tuple(trace.labels)
    law = {labels: np.exp(STICKY.log_prob(labels)) for labels in partitions(4)}
    for draw in process.sample, lambda n, rng: process.sample_limit(seed=rng).sample(n, rng):
        drawn = np.array([draw(4, rng) for _ in range(600)])
        assert follows(list(map(canonical, drawn)), law)
        assert distributed_as(drawn[:, 3], stats.norm())


def test_a_long_trace_follows_the_rule_of_the_infinite_hmm():
    trace = HierarchicalHoppeRUP(300.0, 4.0, 40.0).trace(20_000, seed=0)
    assert trace.from_oracle.sum() > 3000  # Several batches of oracle draws.

    def surprises(alpha, gamma, kappa):
        """How far, in standard errors, three kinds of step are from their expected numbers."""
        urns, asked, events, chances = np.zeros((99, 99)), np.eye(99)[0], [], []
        for state, following, black in zip(
            trace.labels, trace.labels[1:], trace.from_oracle[1:], strict=False
        ):
            total = urns[state].sum() + alpha + kappa
            events.append([black, not black and following == state, black and following == 0])
            first = alpha * asked[0] / (asked.sum() + gamma)
            chances.append(np.array([alpha, urns[state, state] + kappa, first]) / total)
            urns[state, following] += 1
            asked[following] += black
        chances = np.array(chances)
        return abs((events - chances).sum(axis=0)) / np.sqrt((chances * (1 - chances)).sum(axis=0))

    assert surprises(300.0, 4.0, 40.0).max() < stats.norm.isf(LEVEL / 6) < surprises(240.0, 4.0, 40.0).max()


def test_predict_given_the_oracle_counts():
    following = HierarchicalHoppeRUP(2.0, 1.0, 3.0).predict([0, 0, 1, 0], oracle_counts={1: 1, 0: 2})
    assert following.atoms() == pytest.approx({0: (1 + 3 + 1) / 7, 1: (1 + 0.5) / 7, 2: 0.5 / 7})
    trace = STICKY.trace(50, seed=1)
    assert STICKY.predict(trace.path, trace.oracle_counts).weights.sum() == pytest.approx(1)
    for counts in {0: 1}, {0: 9, 1: 1}, [1, 1]:
        with pytest.raises(DataError, match="oracle_counts"):
            STICKY.predict([0, 1], counts)


def test_oracle_counts_are_drawn_from_their_posterior():
    paths, rng = [[0, 0, 1, 0, 1, 1, 2], [2, 2, 0, 0]], np.random.default_rng(0)
    drawn = [tuple(Counter(STICKY.sample_oracle_counts(paths, rng)).elements()) for _ in range(1500)]

    def law(kappa):
        joint = oracle_histories(paths, 1.5, 2.0, kappa)
        return {counts: p / sum(joint.values()) for counts, p in joint.items()}

    assert follows(drawn, law(0.8))
    assert not follows(drawn, law(1.6))


def test_given_beta_a_sticky_row_is_a_dirichlet_process():
    process = HierarchicalHoppeRUP(4.0, 9.0, 2.0, colours=[1, 2])
    chains = [process.sample_limit(seed=seed) for seed in range(600)]
    beta, stay = np.array([(chain.first.prob(0), chain.row(0).prob(0)) for chain in chains]).T
    assert distributed_as(beta, stats.beta(3, 6))
    assert distributed_as(stats.beta.cdf(stay, 4 * beta + 2, 4 * (1 - beta)), stats.uniform())
    assert not distributed_as(stats.beta.cdf(stay, 4 * beta + 1, 4 * (1 - beta)), stats.uniform())


@pytest.mark.parametrize(
    ("settings", "name"), [((0, 1, 0), "alpha"), ((1, np.inf), "gamma"), ((1, 1, -1), "kappa")]
)
def test_invalid_weights_are_refused(settings, name):
    with pytest.raises(ModelError, match=name):
        HierarchicalHoppeRUP(*settings)

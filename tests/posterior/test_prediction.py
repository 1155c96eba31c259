"""predict, smooth, filter and score, against path enumeration, hmmlearn and each other."""

import copy
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import nbinom, poisson

from hdphmm import HDPHMM, AutoRegressive, Categorical, DataError, ModelError, Poisson, Posterior
from hdphmm.posterior import decoding
from hdphmm.posterior.budget import chosen_draws
from hdphmm.posterior.filtering import pointwise_log_likelihood

QUICK = {"chains": 2, "warmup": 20, "draws": 10, "seed": 0, "progress": False, "workers": 1}
SERIES = np.random.default_rng(0).normal(np.repeat([0.0, 4, 0, -4, 4, 0], 25))
NEW = np.array([0, 7, np.nan, 30.0])


@cache
def counts_fit(weight):
    model = HDPHMM(Poisson(shape=2.0, rate=0.5), 2.0, 1.0, 3.0, likelihood_weight=weight)
    return model.fit([1, 0, 2, 9, 8, 11, 1, 9], **QUICK | {"draws": 2})


@cache
def series_fit(order=0):
    return HDPHMM(AutoRegressive(order=order) if order else None).fit(SERIES, **QUICK)


def enumerate_paths(draw, counts, weight, start=None):
    """Every path and its joint density, written from the model's definition alone."""
    rates, beta = -draw.parameters[:, 0], draw.transitions[-1]
    states = len(beta)
    rows = np.vstack([draw.transitions[:-1], (2.0 * beta + 3.0 * np.eye(states)[-1]) / 5.0])
    grid = np.linspace(1e-6, 150, 300_001)
    prior = grid * np.exp(-0.5 * grid)
    likelihood = np.ones((len(counts), states))
    for step in np.flatnonzero(~np.isnan(counts)):
        likelihood[step, :-1] = poisson.pmf(counts[step], rates) ** weight
        likelihood[step, -1] = np.average(poisson.pmf(counts[step], grid) ** weight, weights=prior)
    paths = np.array(list(product(range(states), repeat=len(counts))))
    first = beta if start is None else start @ rows
    joint = first[paths[:, 0]] * rows[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    return paths, joint * likelihood[np.arange(len(counts)), paths].prod(axis=1)


def enumerated_smooth(post, counts):
    result = np.zeros((len(counts), post.probabilities.shape[1]))
    for draw, labels in zip(post.labelled.draws, post.labelled.labels, strict=True):
        paths, joint = enumerate_paths(draw, counts, post.likelihood_weight)
        for step, states in enumerate(paths.T):
            np.add.at(result[step], np.append(labels, -1)[states], joint / joint.sum())
    return result / len(post.labelled.draws)


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_smooth_and_filter_match_path_enumeration(weight):
    post = counts_fit(weight)
    np.testing.assert_allclose(post.smooth(NEW), enumerated_smooth(post, NEW), atol=1e-6)
    filtered = [enumerated_smooth(post, NEW[: step + 1])[-1] for step in range(len(NEW))]
    np.testing.assert_allclose(post.filter(NEW), filtered, atol=1e-6)
    assert np.abs(post.filter(NEW) - post.smooth(NEW)).max() > 0.01


@pytest.mark.parametrize("weight", [1.0, 0.3])
def test_score_is_the_log_mean_of_unweighted_densities(weight):
    post = counts_fit(weight)
    totals = [
        np.log(np.mean([enumerate_paths(draw, NEW[:stop], 1.0)[1].sum() for draw in post.labelled.draws]))
        for stop in range(1, len(NEW) + 1)
    ]
    assert type(post.score(NEW)) is float
    assert post.score(NEW) == pytest.approx(totals[-1], abs=1e-6)
    np.testing.assert_allclose(post.score(NEW, per_step=True), np.diff(totals, prepend=0), atol=1e-6)


def test_score_continues_from_the_weighted_filter():
    model = HDPHMM(Poisson(shape=2.0, rate=0.5), 2.0, 1.0, 3.0, likelihood_weight=0.3)
    training = np.array([1.0, 12, 9])
    post, densities = model.fit(training, **QUICK | {"draws": 2}), []
    for draw in post.labelled.draws:
        paths, joint = enumerate_paths(draw, training, 0.3)
        end = np.bincount(paths[:, -1], joint) / joint.sum()
        densities.append(enumerate_paths(draw, NEW[:2], 1.0, end)[1].sum())
    assert post.score(NEW[:2], continues=True) == pytest.approx(np.log(np.mean(densities)), abs=1e-6)


def test_densities_of_all_possible_data_sum_to_one():
    model = HDPHMM(Categorical(symbols=["a", "b", "c"]), likelihood_weight=0.5)
    post = model.fit(list("ccbcbbbbcc"), **QUICK)
    for continues in (False, True):
        scores = [post.score(list(word), continues=continues) for word in product("abc", repeat=3)]
        assert logsumexp(scores) == pytest.approx(0, abs=1e-9)


def test_a_long_score_does_not_collapse_onto_one_draw(monkeypatch):
    """With noisy draws from few data, the best single draw predicts a long series far worse than their average."""
    rng = np.random.default_rng(0)
    model = HDPHMM(Categorical(symbols=30, concentration=1.0), gamma=1e-6)
    post, new = model.fit(rng.integers(30, size=30), **QUICK | {"draws": 50}), rng.integers(30, size=500)
    passes = post.training.passes(post.training.read(new, {}), False, post.labelled.decoder)
    terms = np.array([passed.log_densities for passed in passes.filtered()])
    whole, stepwise = logsumexp(terms.sum(axis=1), b=0.01), logsumexp(terms, axis=0, b=0.01).sum()
    score = post.score(new)
    assert stepwise > whole + 20 and score == pytest.approx(stepwise, abs=5)
    endings = [post.score(np.append(new[:40], last), per_step=True)[-1] for last in range(30)]
    assert logsumexp(endings) == pytest.approx(0, abs=1e-9)
    monkeypatch.setattr(decoding, "_BLOCK", 64)
    assert post.score(new) == pytest.approx(score)


def test_a_default_fit_to_words_finds_their_spelling():
    """From one state, splits alone find almost none of it, and score little above the letters' frequencies."""
    words = np.random.default_rng(0).choice(
        ["the ", "cat ", "sat ", "on ", "my ", "hat ", "and ", "dog "], 300
    )
    letters = list("".join(words))
    post, shares = HDPHMM().fit(letters[:600], **QUICK), pd.Series(letters).value_counts(normalize=True)
    # A word of about 3.75 letters carries log 8 nats, and the letters alone about 2.3 each.
    assert post.score(letters[600:]) / len(letters[600:]) > shares @ np.log(shares) / 2


def test_a_far_value_belongs_to_an_unseen_state():
    post = counts_fit(1.0)
    assert post.filter([500.0])[0, -1] > 0.999
    remainder = np.mean([draw.transitions[-1, -1] for draw in post.labelled.draws])
    assert post.score([500.0]) == pytest.approx(np.log(remainder) + nbinom.logpmf(500, 2, 1 / 3))


def test_one_fixed_draw_matches_hmmlearn():
    hmm = pytest.importorskip("hmmlearn.hmm")
    data = np.column_stack([SERIES, np.random.default_rng(1).normal(SERIES / 2 + 100)])
    run = HDPHMM().fit(data, **QUICK | {"chains": 1, "draws": 1}).run
    (draw,) = run.chains[0].stored
    transitions = draw.transitions.copy()
    transitions[:, :-1], transitions[:, -1] = transitions[:, :-1] + 1e-3, 0.0
    transitions /= transitions.sum(axis=1, keepdims=True)
    chain = replace(run.chains[0], stored=(draw._replace(transitions=transitions),))
    post, named = Posterior(replace(run, chains=(chain,))), run.problem.family.describe(draw.parameters)
    peer = hmm.GaussianHMM(len(draw.parameters), "full")
    peer.startprob_, peer.transmat_ = transitions[-1, :-1], transitions[:-1, :-1]
    peer.means_ = np.column_stack([named["mean[0]"], named["mean[1]"]])
    cross = named["sd[0]"] * named["sd[1]"] * named["correlation[0, 1]"]
    peer.covars_ = np.array([[named["sd[0]"] ** 2, cross], [cross, named["sd[1]"] ** 2]]).transpose(2, 0, 1)
    new, lengths, own = data[::-1] + 0.3, [70, 1, 79], post.labelled.labels[0]
    assert post.score(new, lengths=lengths) == pytest.approx(peer.score(new, lengths))
    expected = peer.predict_proba(new, lengths)
    np.testing.assert_allclose(post.smooth(new, lengths=lengths)[:, own], expected, atol=1e-9)
    expected = [peer.predict_proba(new[: step + 1])[-1] for step in range(40)]
    np.testing.assert_allclose(post.filter(new)[:40, own], expected, atol=1e-9)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.sampled_from([0, 2]), st.integers(1, 149), st.floats(-1e6, 1e6), st.booleans())
def test_later_rows_change_no_earlier_value(order, cut, value, continues):
    post, changed = series_fit(order), np.where(np.arange(len(SERIES)) < cut, SERIES, value)
    for call in (post.filter, lambda new, **how: post.score(new, per_step=True, **how)):
        before, after = call(SERIES, continues=continues), call(changed, continues=continues)
        assert np.array_equal(before[:cut], after[:cut]) and np.isfinite(after).all()


@pytest.mark.parametrize("order", [0, 2])
def test_continuing_equals_joining_the_data(order):
    post, new = series_fit(order), SERIES[20:60]
    for call in (post.filter, post.smooth):
        joined = call(np.append(SERIES, new))[len(SERIES) :]
        np.testing.assert_allclose(call(new, continues=True), joined, atol=1e-10)
        assert np.abs(call(new) - joined).max() > 1e-4


@pytest.mark.parametrize(("order", "continues"), list(product([0, 2], [False, True])))
def test_the_online_filter_gives_the_rows_of_the_filter(order, continues):
    post, new = series_fit(order), np.append(SERIES[10:55], [1e4, 0.0, 0.1, 0.2])
    online = post.online_filter(continues=continues)
    copy.copy(online).update(-4.0)
    for refused in (np.inf, [1.0, 2.0], "text"):
        with pytest.raises(DataError):
            online.update(refused)
    rows = [online.update(value) for value in new]
    np.testing.assert_allclose(rows, post.filter(new, continues=continues), atol=1e-9)


def test_the_online_filter_takes_named_and_missing_rows():
    frame = pd.DataFrame({"x": SERIES, "y": SERIES[::-1]})
    post, new = HDPHMM().fit(frame, **QUICK), frame[:4].mask(frame[:4].index.to_series() == 2, axis=0)
    online = post.online_filter()
    rows = [new.iloc[0], dict(new.iloc[1][::-1]), None, new.to_numpy()[3]]
    np.testing.assert_allclose([online.update(row) for row in rows], post.filter(new), atol=1e-9)


def test_blocks_never_show(monkeypatch):
    def results():
        post = HDPHMM().fit(SERIES, lengths=[7, 1, 13, 129], **QUICK | {"draws": 2})
        how = {"continues": True, "lengths": [14, 1, 7, 8]}
        new = SERIES[15:45]
        return post.filter(new, **how), post.smooth(new, **how), post.score(new, per_step=True, **how)

    whole = results()
    monkeypatch.setattr(decoding, "_BLOCK", 7)
    for blocked, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(blocked, expected, atol=1e-10)


def long_table():
    table = pd.DataFrame({"y": SERIES, "id": np.repeat(["b", "a"], 75), "t": np.tile(np.arange(75), 2)})
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        (SERIES, {}),
        (SERIES, {"lengths": [26, 1, 123]}),
        (SERIES, {"known": [0] * 30 + [None] * 110 + [1] * 10}),
        (long_table(), {"sequence": "id", "time": "t"}),
        (pd.Series(SERIES, pd.date_range("2020", periods=150)[::-1]), {"time": False}),
        (pd.Series(SERIES, pd.date_range("2020", periods=150)[::-1]), {}),
        (pd.Series(np.where(SERIES > 1, "up", "down")), {}),
    ],
)
def test_the_training_data_get_the_fits_own_states(data, keywords):
    post = HDPHMM().fit(data, **QUICK, **keywords)
    assert np.array_equal(post.predict(data), post.states)
    assert np.array_equal(post.smooth(data), post.probabilities)
    assert np.array_equal(np.argmax(np.asarray(post.smooth(data)), axis=1), post.states)


def test_sequences_continue_by_name_and_score_apart():
    table = long_table()
    post, new = HDPHMM().fit(table, sequence="id", time="t", **QUICK), {"a": [2.0, 2.1], "b": [2.0]}
    both = post.filter(new, continues=True)
    for name, rows in new.items():
        earlier = table[table.id == name].sort_values("t").y
        np.testing.assert_allclose(both[name], post.filter(np.append(earlier, rows))[75:], atol=1e-10)
        online = post.online_filter(continues=True, sequence=name)
        np.testing.assert_allclose(online.update(rows[0]), both[name][0], atol=1e-10)
    assert post.score(new) == pytest.approx(post.score(new["a"]) + post.score(new["b"]))
    shifted = table.assign(y=table.y + 0.1)
    pd.testing.assert_frame_equal(post.filter(shifted), post.filter(shifted, sequence="id", time="t"))
    with pytest.raises(DataError, match="no sequence 'c'"):
        post.filter({"c": [1.0]}, continues=True)
    with pytest.raises(DataError, match="Pass a dict"):
        post.score([1.0], continues=True)
    with pytest.raises(DataError, match="sequence="):
        post.online_filter(continues=True)
    with pytest.raises(ModelError, match="True or False"):
        post.filter([1.0], continues="a")


def test_dates_are_kept_and_must_follow_the_training_data():
    series = pd.Series(SERIES, pd.date_range("2020", periods=150))
    post = HDPHMM().fit(series[:100], **QUICK)
    assert post.score(series[100:], continues=True, per_step=True).index.equals(series.index[100:])
    with pytest.raises(DataError, match="run to 2020-04-09"):
        post.filter(series[99:], continues=True)


def test_pointwise_log_likelihoods_are_one_step_ahead_and_unweighted():
    post = counts_fit(0.3)
    terms, counts = pointwise_log_likelihood(post.labelled), post.run.problem.data.values[:3, 0]
    assert terms.shape == (2, 2, 8)
    for own, draw in zip(terms.reshape(4, 8), post.labelled.draws, strict=True):
        assert own[:3].sum() == pytest.approx(np.log(enumerate_paths(draw, counts, 1.0)[1].sum()), abs=1e-6)
    assert chosen_draws(post.run, 1, 8).tolist() == [[1], [3]]
    np.testing.assert_allclose(pointwise_log_likelihood(post.labelled, 1), terms[:, 1:])


def test_threads_and_kept_probabilities_never_show(monkeypatch):
    def results(post):
        ahead = post.forecast(3, draws=5, seed=0).probabilities
        terms, check = post.score(SERIES, per_step=True), post.check(draws=40)
        return post.states, post.probabilities, post.filter(SERIES), terms, ahead, check.replicated

    monkeypatch.setattr(decoding, "_BLOCK", 16)
    post = HDPHMM().fit(SERIES, **QUICK | {"draws": 3, "workers": 1})
    expected = results(post)
    post.probabilities[:] = -1
    assert post.labelled.passes.kept and (post.probabilities >= 0).all()
    monkeypatch.setattr("hdphmm.posterior.labelled.MOST_KEPT", 0)
    for workers in (2, 16):
        for found, own in zip(results(replace(post, workers=workers)), expected, strict=True):
            np.testing.assert_array_equal(found, own)

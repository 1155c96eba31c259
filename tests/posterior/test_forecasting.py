"""New paths, replicates and forecasts."""

from collections import Counter
from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare, kstest, norm

from benchmarks.forecast_coverage import covered
from hdphmm import HDPHMM, AutoRegressive, Categorical, DataError, Gaussian, ModelError, Poisson, Posterior
from hdphmm.posterior.replicates import replicated_values
from hdphmm.posterior.walks import Walker
from hdphmm.samplers.run import Draw
from hdphmm.urns import HierarchicalHoppeRUP

QUICK = {"chains": 2, "warmup": 20, "draws": 20, "seed": 0, "progress": False, "workers": 1}
SERIES = np.random.default_rng(0).normal(np.repeat([0.0, 6, 0, -6, 0, 6], 25))
DATED = pd.Series(SERIES, pd.bdate_range("2020-01-01", periods=150), name="y")
WAVE = 10 * np.sin(np.arange(200) / 4) + np.random.default_rng(0).normal(0, 0.02, 200)


@cache
def dated_fit():
    return HDPHMM().fit(DATED, **QUICK)


@cache
def wave_fit():
    return HDPHMM(AutoRegressive(order=2)).fit(WAVE[:180], **QUICK)


@pytest.mark.parametrize(("kappa", "right"), [(1.0, True), (3.0, False)])
def test_walks_through_the_remainder_follow_the_urns(kappa, right):
    """Given only a first state drawn from the prior, the rest of the path must follow the prior."""
    rng, count = np.random.default_rng(0), 2_000
    run = HDPHMM(Poisson(), 2.0, 1.5, kappa).fit([1], **QUICK | {"chains": 1, "draws": 1}).run
    (chain,), stored = run.chains, []
    for share in rng.beta(1, 1.5, count):
        stay = rng.beta(2.0 * share + 1.0, 2.0 * (1 - share))
        stored.append(
            Draw(*chain.stored[0])._replace(transitions=np.array([[stay, 1 - stay], [share, 1 - share]]))
        )
    chain = replace(chain, stored=tuple(stored), trace=chain.trace.repeat(count, axis=0))
    walker, found = Walker(Posterior(replace(run, chains=(chain,))).labelled, rng), Counter()
    for number in range(count):
        path, parameters = walker.walk(number, np.array([0, 3]), np.zeros(1, np.int32))
        assert len(np.unique(parameters, axis=0)) > path.max()
        found[tuple(pd.factorize(np.append(0, path))[0])] += 1
    expected = np.exp([HierarchicalHoppeRUP(2.0, 1.5, 1.0).log_prob(path) for path in found])
    assert len(found) == 15
    assert (chisquare(list(found.values()), count * expected).pvalue > 1e-3) == right


def test_the_weak_limit_never_passes_its_truncation():
    post = HDPHMM(Poisson(), 5.0, 5.0, 0.0).fit([1, 2], "weak-limit", truncation=3, **QUICK)
    assert max(len(np.unique(each.states)) for each in post.replicate(40, seed=0)) <= 2
    assert max(len(np.unique(path)) for path in post.forecast(200, draws=40, seed=0).paths) == 3


def test_forecasts_agree_with_the_filter_and_the_score():
    model = HDPHMM(Categorical(symbols=["a", "b", "c"]), 2.0, 2.0, 3.0)
    post, count = model.fit(list("c" * 12 + "b" * 12), **QUICK | {"draws": 200}), 1_600
    for after in (None, ["c"]):
        forecast = post.forecast(3, draws=count, after=after, seed=0)
        ahead = post.filter([*(after or []), None, None, None], continues=True)[-3:]
        np.testing.assert_allclose(forecast.probabilities, ahead, atol=1e-10)
        # Two estimates from 400 draws, and the noise of the simulation.
        error = 4 * 0.5 * np.sqrt(1 / count + 1 / 400)
        np.testing.assert_allclose((forecast.paths == 1).mean(axis=0), ahead[:, 1], atol=error)
        scores = [post.score([*(after or []), symbol], continues=True, per_step=True)[-1] for symbol in "abc"]
        np.testing.assert_allclose(forecast.symbols()[0], np.exp(scores), atol=error)
        assert forecast.summary().symbol.iloc[0] == ("c" if after else "b")
    assert set(forecast.draws.ravel()) == set("abc")
    with pytest.raises(ModelError, match="symbols"):
        forecast.interval()


def test_noise_has_no_likelihood_weight():
    data = np.random.default_rng(0).normal(1000, 3, 3_000)
    post = HDPHMM(gamma=1e-6, likelihood_weight=0.25).fit(data, **QUICK)
    assert kstest(post.forecast(1, draws=500, seed=0).draws[:, 0], norm(1000, 3).cdf).pvalue > 1e-3
    assert replicated_values(post.labelled, 5, seed=0).std() == pytest.approx(3, rel=0.05)


def test_intervals_cover_as_often_as_they_say():
    """benchmarks/forecast_coverage.py has the run of 500 series."""
    hits = covered("Gaussian", 40, level=0.7)[:, 0].sum()
    assert binomtest(hits, 40, 0.7).pvalue > 0.01
    assert binomtest(hits, 40, 0.95).pvalue < 0.01 and binomtest(hits, 40, 0.35).pvalue < 0.01


def test_dates_continue_and_seeds_repeat():
    post = dated_fit()
    forecast = post.forecast(4, draws=200, seed=1)
    low, high = forecast.interval(0.5)
    for part in (forecast.mean, forecast.median, low, high, forecast.probabilities, forecast.summary()):
        assert part.index.equals(pd.bdate_range("2020-07-29", periods=4))
    assert low.name == "y" and (low > 4).all() and (high < 8).all() and forecast.draws.shape == (200, 4)
    assert np.array_equal(post.forecast(4, draws=200, seed=1).draws, forecast.draws)
    assert not np.array_equal(post.forecast(4, draws=200, seed=2).draws, forecast.draws)
    later = post.forecast(2, draws=200, after=pd.Series(-6.0, pd.to_datetime(["2020-07-31"])), seed=1).median
    assert later.index.equals(pd.bdate_range("2020-08-03", periods=2)) and (later < -3).all()


@pytest.mark.parametrize("added", [0, 1, 7])
def test_an_autoregression_carries_on_from_its_last_values(added):
    forecast = wave_fit().forecast(5, draws=100, after=WAVE[180 : 180 + added] if added else None, seed=0)
    np.testing.assert_allclose(forecast.median, WAVE[180 + added :][:5], atol=0.5)


def test_an_autoregression_carries_on_across_missing_last_values():
    forecast = wave_fit().forecast(2, draws=100, after=[np.nan] * 3, seed=0)
    np.testing.assert_allclose(forecast.median, WAVE[183:185], atol=0.5)


def test_covariates_are_given_and_never_simulated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    frame = pd.DataFrame({"x": x, "y": rng.normal(3 * x, 0.1), "id": np.repeat(["b", "a"], 60)})
    post = HDPHMM(Gaussian(covariates=["x"])).fit(frame, sequence="id", **QUICK)
    one = post.forecast(2, draws=50, sequence="a", covariates={"x": [1.0, -2.0]}, seed=0)
    np.testing.assert_allclose(one.median, [3, -6], atol=0.2)
    future = pd.DataFrame({"id": ["a", "b"], "x": [1.0, 2.0]})
    both = post.forecast(1, draws=50, covariates=future, seed=0).median
    np.testing.assert_allclose([both["a"], both["b"]], [[3], [6]], atol=0.2)
    assert post.replicate(1)[0].data.x.equals(frame.x)
    assert set(post.check(draws=40).table.column) == {"y", ""}
    for wrong, message in [(None, "future values of 'x'"), ([1.0], "needs 2 rows"), ([1.0, None], "row 1")]:
        with pytest.raises(DataError, match=message):
            post.forecast(2, sequence="a", covariates=wrong)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.lists(st.integers(2, 40), min_size=2, max_size=4), st.integers(1, 5), st.booleans())
def test_many_sequences_keep_their_shapes_and_names(lengths, steps, lagged):
    data = {f"s{i}": np.random.default_rng(i).normal(size=(n + 2, 2)) for i, n in enumerate(lengths)}
    post = HDPHMM(AutoRegressive(order=2) if lagged else None).fit(data, **QUICK | {"draws": 3})
    forecast, (replicate,) = post.forecast(steps, draws=9, seed=0), post.replicate(1, seed=0)
    assert forecast.draws.shape == (9, steps * len(data), 2) and np.isfinite(forecast.draws).all()
    for name, own in data.items():
        assert forecast.median[name].shape == (steps, 2) and replicate.data[name].shape == own.shape
        np.testing.assert_allclose(forecast.probabilities[name].sum(axis=1), 1)
        assert forecast.summary().loc[name].index[0] == len(own)
        assert np.array_equal(replicate.data[name][:2], own[:2]) == lagged
        assert (replicate.data[name][2:] != own[2:]).all()


def test_replicates_have_new_paths_under_the_fits_labels():
    post = dated_fit()
    replicates = post.replicate(30, seed=0)
    for data, states, parameters in replicates:
        assert data.index.equals(DATED.index) and not states.equals(post.states)
        assert ((data - parameters["mean"][states]) / parameters["sd"][states]).std() == pytest.approx(
            1, abs=0.3
        )
    pooled = pd.concat([each.data for each in replicates]).groupby(
        np.concatenate([each.states for each in replicates])
    )
    np.testing.assert_allclose(pooled.median()[:3], [0, 6, -6], atol=0.6)
    assert replicated_values(post.labelled, 3, seed=0).shape == (2, 3, 150, 1)


def test_counts_stay_whole():
    forecast = HDPHMM(Poisson()).fit([3, 4, 2, 5, 3, 1] * 5, **QUICK).forecast(2, draws=101, seed=0)
    assert not np.any(np.array(forecast.interval(0.77)) % 1)
    np.testing.assert_allclose(forecast.symbols() @ np.unique(forecast.draws), forecast.mean)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"steps": 0}, "steps must"),
        ({"steps": 2.5}, "steps must"),
        ({"steps": 10**9}, "steps must"),
        ({"steps": 10**6, "draws": 10**6}, "limit is 4 GB"),
        ({"steps": 1, "draws": 0}, "draws must"),
        ({"steps": 1, "seed": -1}, "seed must"),
        ({"steps": 1, "covariates": [1.0]}, "has none"),
        ({"steps": 1, "sequence": "x"}, "no sequence 'x'"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises((ModelError, DataError), match=message):
        dated_fit().forecast(**keywords)


def test_the_fan_shows_the_intervals_and_keeps_text_as_text():
    forecast = HDPHMM().fit(DATED.rename(r"$\bad$"), **QUICK).forecast(5, draws=100, seed=0)
    figure = forecast.plot(history=20)
    figure.canvas.draw()
    panel = figure.axes[0]
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), SERIES[-20:])
    assert set(forecast.interval(0.95)[1]) <= set(panel.collections[0].get_paths()[0].vertices[:, 1])
    symbols = HDPHMM().fit({"a": [r"$\bad$", "x"] * 9, "b": ["x"]}, **QUICK).forecast(1, draws=20, seed=0)
    symbols.plot(sequence="b").canvas.draw()
    plt.close("all")

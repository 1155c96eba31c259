"""Posterior predictive checks."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import kurtosis

from benchmarks.workloads import markov_path, sticky_matrix, sticky_workload
from hdphmm import HDPHMM, AutoRegressive, Gaussian, ModelError, Poisson
from hdphmm.data import as_sequences
from hdphmm.posterior.check_statistics import Statistics
from hdphmm.posterior.checks import p_value

QUICK = {"chains": 1, "warmup": 100, "draws": 150, "seed": 0, "progress": False, "workers": 1}
STEPS = 1_000


def series(kind):
    rng = np.random.default_rng(1)
    path, noise = markov_path(sticky_matrix(3, 0.98), STEPS, rng), rng.normal(size=STEPS)
    levels = 4.0 * path
    return {
        "Gaussian": levels + noise,
        "gaps": np.where(rng.random(STEPS) < 0.2, np.nan, levels + noise),
        "variances": noise * 3.0**path,
        "short visits": sticky_workload(STEPS, 2, 3, 4.0, rng, stay=0.5).data,
        "short sequences": list((levels + noise).reshape(-1, 4)),
        "counts": rng.poisson(2 + 3 * levels),
        "symbols": np.array(list("abc"))[
            np.where(rng.random(STEPS) < 0.2, rng.integers(3, size=STEPS), path)
        ],
        "autoregressive": lfilter([1], [1, -0.6], levels + noise),
        "short autoregressions": list(lfilter([1], [1, -0.6], levels + noise).reshape(-1, 5)),
        "correlated noise": levels + lfilter([0.8], [1, -0.6], noise),
        "heavy tails": levels + rng.standard_t(3, STEPS),
        "only heavy tails": rng.standard_t(3, STEPS),
        "regular": 4.0 * (np.arange(STEPS) // 25 % 2) + noise,
        "related": np.column_stack([levels + noise, 0.3 * noise + rng.normal(size=STEPS)]),
    }[kind]


@cache
def fit(kind, emission=None, weight="auto"):
    return HDPHMM(emission, likelihood_weight=weight).fit(series(kind), **QUICK)


@pytest.mark.parametrize(
    ("kind", "emission"),
    [
        *(
            (kind, None)
            for kind in ("Gaussian", "gaps", "variances", "short visits", "short sequences", "symbols")
        ),
        ("counts", Poisson()),
        ("autoregressive", AutoRegressive()),
        ("short autoregressions", AutoRegressive()),
    ],
)
def test_a_well_specified_model_passes(kind, emission):
    check = fit(kind, emission).check()
    assert check.ok, check
    assert "nothing stands out" in str(check) and check.table.notna().all(axis=None)


@pytest.mark.parametrize(
    ("kind", "emission", "weight", "aspect", "advice"),
    [
        ("correlated noise", None, "auto", "autocorrelation", "AutoRegressive()"),
        ("correlated noise", None, 0.3, "autocorrelation", "likelihood weight of 0.3"),
        ("correlated noise", None, 1.0, "autocorrelation", "AutoRegressive()"),
        ("heavy tails", None, "auto", "outliers", "StudentT()"),
        ("only heavy tails", None, "auto", "outliers", "StudentT()"),
        ("regular", None, "auto", "dwell", "durations"),
        ("related", Gaussian(covariance="diagonal"), "auto", "between columns", "full covariance"),
    ],
)
def test_a_wrong_model_is_flagged_for_the_right_reason(kind, emission, weight, aspect, advice):
    check = fit(kind, emission, weight).check()
    assert not check.ok and aspect in set(check.table.query("not ok").aspect)
    assert advice in str(check)


def test_statistics_are_what_they_are_called():
    values = np.random.default_rng(0).gamma(2, size=60)
    values[7] = np.nan
    data, path = as_sequences(values, lengths=[20, 40]), np.repeat([0, 1, 0], [30, 1, 29]).astype(np.int32)
    statistics = Statistics(data, np.ones(1, bool))
    with np.errstate(all="ignore"):
        measured = [*statistics.of_values(data.values), *statistics.along_path(data.values, path)]
    found = {statistic[:2]: value for statistic, value in measured}
    centred = values - np.nanmean(values)
    earlier, later = np.delete([centred[:-1], centred[1:]], [6, 7, 19], axis=1)
    expected = earlier @ later / np.linalg.norm(earlier) / np.linalg.norm(later)
    assert found["autocorrelation", "lag 1"] == pytest.approx(expected)
    assert found["tails", "kurtosis"] == pytest.approx(kurtosis(values, fisher=False, nan_policy="omit"))
    assert found["tails", "kurtosis within states"] == pytest.approx(kurtosis(np.delete(values, [7, 30])) + 3)
    assert (found["dwell", "mean"], found["dwell", "share of one-step visits"]) == (15, 0.25)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 100), st.floats(-20, 20), st.floats(1e-6, 1e6))
def test_p_values_ignore_sign_and_units(seed, shift, scale):
    gaps = np.random.default_rng(seed).normal(shift, size=40)
    assert 0 <= p_value(gaps) <= 1 and p_value(-scale * gaps) == pytest.approx(p_value(gaps))


@pytest.mark.parametrize("draws", [40, 400])
def test_small_p_values_are_as_rare_as_they_say(draws):
    """Even a threshold far below 1 / draws is passed at about its nominal rate, or less often."""
    rng, trials, threshold = np.random.default_rng(0), 10_000, 0.002
    flags = sum(p_value(row[1:] - row[0]) < threshold for row in rng.normal(size=(trials, draws + 1)))
    assert flags <= trials * threshold + 4 * np.sqrt(trials * threshold)
    assert p_value(rng.normal(8, size=draws)) < threshold


def test_users_statistics_get_the_users_container():
    frame = pd.DataFrame({"y": series("Gaussian")[:300].round(1)}, pd.date_range("2020", periods=300))
    post = HDPHMM().fit(frame, **QUICK)
    own = {r"$\ties$": lambda y: y.duplicated().mean(), "May": lambda y: y["2020-05"].mean()}
    check = post.check(own, draws=40)
    table = check.table.query("aspect == 'yours'").set_index("statistic")
    assert table.ok.tolist() == [False, True] and not check.ok
    assert table.observed["May"] == pytest.approx(frame.y["2020-05"].mean())
    figure = check.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 12 and any("ties" in panel.get_title("left") for panel in figure.axes)
    plt.close(figure)
    assert check.table.equals(post.check(own, draws=40).table)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"statistics": np.mean}, "'mean' is NaN"),
        ({"statistics": [np.abs]}, "one number"),
        ({"statistics": "mean"}, "functions of the data"),
        ({"draws": 5}, "from 40"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(ModelError, match=message):
        fit("gaps", None).check(**{"draws": 40} | keywords)


def test_tiny_data_are_checked_on_what_they_define():
    table = HDPHMM(Poisson()).fit([3], **QUICK).check().table
    assert "mean" in set(table.statistic) and "lag 1" not in set(table.statistic)

import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.text import Text

from hdphmm import HDPHMM, DataError
from hdphmm.posterior import decoding, plots_series, plots_states
from hdphmm.posterior.plots_style import literal, state_colour

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")
QUICK = {"chains": 2, "warmup": 10, "draws": 10, "seed": 0, "progress": False}
RNG = np.random.default_rng(0)
LEVELS = np.repeat([0.0, 9.0, 0.0, -9.0], 25)
SERIES = pd.Series(RNG.normal(LEVELS), pd.date_range("2024-01-01", periods=100), name="price")
HOSTILE = r"$\bad{$ <script>"


@pytest.fixture(scope="module")
def post():
    return HDPHMM().fit(SERIES, **QUICK)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(figure):
    """Draw the figure, and return what is written on it."""
    figure.savefig(io.BytesIO(), dpi=30)
    return {text.get_text() for text in figure.findobj(Text)}


def test_each_step_has_its_states_colour_and_its_date(post):
    figure = post.plot()
    assert isinstance(figure, Figure) and plt.fignum_exists(figure.number)
    lines = {line.get_color(): line.get_xydata() for line in figure.axes[0].lines}
    for state, own in SERIES.groupby(post.states):
        points = lines[state_colour(state)]
        np.testing.assert_allclose(
            points[~np.isnan(points[:, 1])], np.column_stack([date2num(own.index), own])
        )
    assert {"price", "P(state)", "state 2"} <= texts(figure)


@pytest.mark.parametrize("span", [slice(0, 100), slice(13, 41), slice(55, 100), slice(30, 80)])
def test_the_ribbon_is_the_mean_of_the_probabilities(span, monkeypatch):
    post = HDPHMM().fit(RNG.normal(LEVELS / 4), lengths=[50, 50], **QUICK)
    bins = np.arange(span.stop - span.start) // 3
    expected = pd.DataFrame(post.probabilities[span]).groupby(bins).mean()
    monkeypatch.setattr(decoding, "_BLOCK", 16)
    post = replace(post)  # Without the probabilities that it has kept.
    np.testing.assert_allclose(
        plots_series._binned_probabilities(post.labelled, span, bins), expected, atol=1e-9
    )


def test_the_drawn_ribbon_gives_each_state_its_share():
    levels = np.tile(np.repeat([0.0, 9.0, -9.0], 4), 500)
    figure = HDPHMM().fit(RNG.normal(levels), init=levels, **QUICK | {"warmup": 0, "draws": 2}).plot()
    figure.canvas.draw()
    left, low, right, high = figure.axes[-1].bbox.extents.astype(int)
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1][low + 2 : high - 1, left + 2 : right - 1, :3] / 255
    expected = np.mean([to_rgb(state_colour(state)) for state in range(3)], axis=0)
    np.testing.assert_allclose(pixels.mean(axis=(0, 1)), expected, atol=0.04)


def test_binning_a_long_series_keeps_its_extremes(post, monkeypatch):
    monkeypatch.setattr(plots_series, "_BINS", 7)
    ends = np.concatenate(post.plot().axes[0].collections[0].get_segments())[:, 1]
    assert len(ends) < 2 * 14 and (ends.min(), ends.max()) == (SERIES.min(), SERIES.max())


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2000Q1", periods=6, freq="Q"),
        pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Rome"),
        pd.timedelta_range(0, periods=6, freq="s"),
        pd.Index([f"{HOSTILE}{i}" for i in range(6)], name=HOSTILE),
        pd.Index([0.5, 0.7, 1.5, 2.0, 8.0, 9.0]),
        pd.Index([5, 3, 3, 1, 0, 9]),
    ],
)
def test_any_index_and_gaps(index):
    figure = HDPHMM().fit(pd.Series([0.1, np.nan, 0.3, np.nan, 5, 5.2], index), **QUICK).plot()
    low, high = figure.axes[0].get_xlim()
    x, y = figure.axes[0].lines[0].get_xydata().T
    assert texts(figure) and np.count_nonzero((low < x) & (x < high) & ~np.isnan(y)) == 4


def test_users_text_stays_text():
    frame = pd.DataFrame({HOSTILE: [HOSTILE, "<b>", " "] * 8})
    post = HDPHMM().fit({HOSTILE: frame, "b": frame}, known=[HOSTILE] + [None] * 47, **QUICK)
    for figure in (post.plot(), post.plot(sequence=HOSTILE), post.plot_transitions(), post.plot_dwell()):
        assert any(r"\$\bad{\$" in text for text in texts(figure))
    for page in (post._repr_html_(), post.summary()._repr_html_()):
        assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("$\\_^{}a", min_size=1, max_size=10))
def test_literal_text_is_drawn_as_given(label):
    assert Text()._preprocess_math(literal(label)) == (label, False)


def test_choosing_columns_sequences_and_steps():
    frame = pd.DataFrame(RNG.normal(LEVELS, size=(8, 100)).T, columns=list("abcdefgh"))
    post = HDPHMM().fit({"one": frame[:60], "two": frame[60:]}, **QUICK)
    assert {"The first 6 of 8 columns", "one", "two"} <= texts(post.plot())
    figure = post.plot("h", "two", slice(-10, None))
    np.testing.assert_array_equal(
        figure.axes[0].lines[0].get_xydata(), np.column_stack([range(90, 100), frame["h"][90:]])
    )
    assert len(post.plot(["h", "a"], steps=slice(0, 1)).axes) == 3
    wrong = [{"columns": "z"}, {"columns": []}, {"sequence": "z"}, {"steps": 5}, {"steps": slice(500, None)}]
    for options in [*wrong, {"steps": slice("a", "b")}, {"steps": slice(0, 9, 2)}]:
        with pytest.raises(DataError):
            post.plot(**options)


def test_the_state_figures_show_the_tables(post):
    bars = post.plot_n_states().axes[0].containers[0]
    shares = pd.Series(post.n_states.ravel()).value_counts(normalize=True).sort_index()
    np.testing.assert_allclose([bar.get_height() for bar in bars], shares)
    matrix = post.plot_transitions().axes[0].images[0].get_array()
    np.testing.assert_allclose(matrix.sum(axis=1), 1, atol=4e-4)
    assert matrix.shape == (3, 4) and (np.diag(matrix) > 0.8).all()
    *segments, expected = post.plot_dwell().axes[0].lines
    assert [list(line.get_xdata()) for line in segments] == [[25, 25], [25], [25]]
    np.testing.assert_allclose(expected.get_xdata(), post.summary()["dwell"])


def test_too_many_states_are_cut_to_the_largest(post, monkeypatch):
    monkeypatch.setattr(plots_states, "_MOST_STATES", 2)
    assert "The 2 largest of 3 states" in texts(post.plot_transitions()) & texts(post.plot_dwell())


def test_a_single_step_draws():
    post = HDPHMM().fit(["a"], **QUICK | {"chains": 1, "draws": 1})
    assert all(
        texts(draw()) for draw in (post.plot, post.plot_n_states, post.plot_transitions, post.plot_dwell)
    )


def test_displays_give_the_weight_and_its_meaning(post):
    weighted = HDPHMM(likelihood_weight=0.25).fit(SERIES, **QUICK)
    summary = weighted.summary()
    for shown in (repr(weighted), weighted._repr_html_(), str(summary), summary._repr_html_()):
        assert "Likelihood weight 0.25: every 4 steps count as one observation" in shown
    assert "Likelihood weight 1: every step counts in full" in repr(post)
    assert "100 steps × 1 column: 2 chains × 10 draws" in repr(post) and len(repr(post)) < 400
    assert isinstance(summary, pd.DataFrame) and type(summary[["dwell"]]) is pd.DataFrame
    assert "weight" not in summary.to_csv()

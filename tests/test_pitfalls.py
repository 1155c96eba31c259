"""Inputs that commonly break tools for hidden Markov models, through the public API at default settings.

Look-ahead in filters, decoding the training data again, constant state counts in the diagnostics, and saving
and resuming are tested in tests/posterior.
"""

import gc
import random
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core import event
from scipy.signal import lfilter

from hdphmm import (
    HDPHMM,
    AutoRegressive,
    Categorical,
    DataError,
    DPMixture,
    Gaussian,
    HDPHMMError,
    Mixture,
    Poisson,
    StudentT,
)
from hdphmm.samplers.shard import BLOCK

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::hdphmm.FitWarning"),
]

TRUTH = np.repeat([0, 1, 0, 1], 100)
NOISE = np.random.default_rng(0).normal(size=(400, 3))
LEVELS = NOISE[:, 0] + 12 * TRUTH


def fit(data, emission=None, **options):
    short = {"chains": 2, "warmup": 30, "draws": 40, "seed": 0, "progress": False, "workers": 1}
    return HDPHMM(emission).fit(data, **short | options)


def assert_sound(post):
    """Every draw and every result is finite, and probabilities sum to one."""
    assert all(np.isfinite(chain.trace).all() for chain in post.run.chains)
    for draw in post.labelled.draws:
        np.testing.assert_allclose(draw.transitions.sum(axis=1), 1.0)
    probabilities = post.probabilities
    np.testing.assert_allclose(
        np.vstack(probabilities if isinstance(probabilities, list) else [probabilities]).sum(axis=1), 1.0
    )
    summary = post.summary()
    assert np.isfinite(summary[summary["presence"] > 0]).all(axis=None)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-3), (1000, 1), (-1e9, 1e3), (0, 1e-120), (0, -1e120)])
def test_units_change_no_segmentation_of_states_that_differ_in_spread(shift, scale):
    values = NOISE[:, 0] * (1 + 2 * TRUTH)
    plain, moved = fit(values), fit(shift + scale * values)
    np.testing.assert_array_equal(moved.states, plain.states)
    assert (moved.states == TRUTH).mean() > 0.95
    np.testing.assert_allclose(moved.summary()["sd"] / abs(scale), [1, 3], rtol=0.15)
    np.testing.assert_allclose((moved.summary()["mean"] - shift) / scale, 0, atol=0.5)


@pytest.mark.parametrize(
    ("values", "means"),
    [
        (1000 + NOISE[:, 0] + 1000 * TRUTH, [1000, 2000]),
        ((LEVELS + 10_000).astype(np.float32), [10_000, 10_012]),
    ],
)
def test_results_far_from_the_origin_are_in_the_users_units(values, means):
    post = fit(values)
    np.testing.assert_array_equal(post.states, TRUTH)
    np.testing.assert_allclose(post.summary()[["mean", "sd"]], np.c_[means, [1, 1]], atol=0.25)


def test_columns_may_have_wildly_different_units():
    values = NOISE[:, :2] + 6 * TRUTH[:, None]
    np.testing.assert_array_equal(fit(values * [1e-9, 1e9] + [0, 1e12]).states, TRUTH)


@pytest.mark.parametrize("level", [0.0, 5.0])
def test_a_flat_stretch_is_one_state_whose_variance_does_not_collapse(level):
    flat = np.arange(400) // 100 == 1
    post = fit(np.where(flat, level, NOISE[:, 0]))
    assert_sound(post)
    assert (post.states == flat).mean() > 0.99
    assert 1e-6 < post.summary()["sd low"][1] < 0.3


@pytest.mark.parametrize("step", [1.0, 2.5])
def test_exact_ties_do_not_become_states(step):
    post = fit(step * np.round(LEVELS / step))
    assert_sound(post)
    np.testing.assert_array_equal(post.states, TRUTH)
    assert (post.summary()["sd low"] > 0.5).all()


def test_a_users_prior_is_left_as_it_is_even_on_flat_data():
    post = fit(np.zeros(100), Gaussian(mean=0.0, mean_weight=1.0, dof=4.0, scale=1e-20), draws=100)
    assert post.summary()["sd"][0] == pytest.approx(np.sqrt(1e-20 / 104), rel=0.05)


@pytest.mark.parametrize(
    ("extra", "words"),
    [(7.0, "'extra'"), (LEVELS, "'extra'.*'x'|'x'.*'extra'"), (2 * LEVELS - NOISE[:, 1], "'extra'")],
    ids=["constant", "duplicated", "a sum"],
)
def test_a_redundant_column_is_named(extra, words):
    with pytest.raises(DataError, match=words):
        fit(pd.DataFrame({"x": LEVELS, "y": NOISE[:, 1], "extra": extra}))


def test_more_columns_than_rows_fit_or_are_refused_with_the_shape():
    wide = np.random.default_rng(1).normal(size=(8, 20))
    assert_sound(fit(wide, Gaussian(covariance="diagonal")))
    try:
        assert_sound(fit(wide))
    except DataError as error:
        assert "8" in str(error) and "20" in str(error)


@pytest.mark.parametrize("outlier", [1e3, -1e12, 1e80])
@pytest.mark.parametrize("emission", [None, StudentT()], ids=["gaussian", "student"])
def test_one_outlier_changes_no_other_steps_label(outlier, emission):
    values, others = np.where(np.arange(400) == 350, outlier, LEVELS), np.arange(400) != 350
    post = fit(values, emission)
    assert_sound(post)
    np.testing.assert_array_equal(post.states[others], TRUTH[others])
    np.testing.assert_allclose(post.summary()["mean"][:2], [0, 12], atol=0.3)
    clean = fit(LEVELS, emission)
    np.testing.assert_array_equal(clean.predict(values)[others], TRUTH[others])
    assert np.isfinite(clean.score(values))


def test_a_student_t_takes_a_huge_outlier_for_one_from_its_first_draw():
    """A state of the outlier's own, or too narrow a law of outliers, would take hundreds of sweeps to mend."""
    values = np.where(np.arange(400) == 350, 1e80, LEVELS)
    post = fit(values, StudentT(), chains=12, warmup=1, draws=1)
    assert all(chain.state.prior[-1] > 1e140 for chain in post.run.chains)
    assert post.run.traced("log_joint").min() > fit(LEVELS, StudentT()).run.traced("log_joint").min() - 300


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize(("order", "outlier"), [(1, 1e3), (2, -1e12)])
def test_one_outlier_changes_no_later_label_of_an_autoregression(order, outlier, gap):
    values = lfilter([1], [1, -0.6], NOISE[:, 0] + 12 * TRUTH)
    values[50] = np.nan if gap else values[50]
    spiked, others = np.where(np.arange(400) == 350, outlier, values), np.arange(400) != 350
    clean, post = (fit(own, AutoRegressive(order), chains=1) for own in (values, spiked))
    np.testing.assert_array_equal(clean.states, TRUTH)
    np.testing.assert_array_equal(post.states[others], TRUTH[others])
    np.testing.assert_array_equal(clean.predict(spiked)[others], TRUTH[others])
    np.testing.assert_allclose(post.summary()["lag1"][:2], clean.summary()["lag1"], atol=0.1)
    for stop in (351, 352):
        np.testing.assert_allclose(clean.filter(spiked[:stop]), clean.filter(spiked)[:stop])


def test_states_a_million_deviations_apart_can_be_visited_in_an_order_never_seen():
    path = np.repeat([0, 1, 2], 100)
    post = fit(NOISE[:300, 0] + 1e6 * path)
    assert_sound(post)
    np.testing.assert_array_equal(post.states, path)
    np.testing.assert_allclose(post.summary()["sd"], 1, atol=0.25)
    np.testing.assert_array_equal(post.predict(NOISE[:300, 1] + 1e6 * path[::-1]), path[::-1])


def test_missing_rows_and_cells_keep_their_places_and_bias_nothing():
    values = NOISE[:, :2] + 12 * TRUTH[:, None]
    values[40:50], values[::7, 0], values[3::7, 1] = np.nan, np.nan, np.nan
    post = fit(values)
    np.testing.assert_array_equal(post.states, TRUTH)
    np.testing.assert_allclose(post.summary()[["mean[0]", "mean[1]"]], [[0, 0], [12, 12]], atol=0.3)
    np.testing.assert_allclose(post.summary()[["sd[0]", "sd[1]"]], 1, atol=0.2)


def test_a_channel_may_be_missing_from_a_whole_sequence():
    whole, partial = np.split(NOISE[:, :2] + 12 * TRUTH[:, None], 2)
    post = fit([whole, partial * [1, np.nan]])
    np.testing.assert_array_equal(np.concatenate(post.states), TRUTH)
    np.testing.assert_allclose(post.summary()["mean[1]"], [0, 12], atol=0.3)


def test_missing_lags_drop_no_step():
    values, slopes = NOISE[:, 0].copy(), np.where(TRUTH, -0.9, 0.9)
    for step in range(1, 400):
        values[step] += slopes[step] * values[step - 1]
    values[5::9] = np.nan
    post = fit(values, AutoRegressive())
    assert (post.states == TRUTH).mean() > 0.97
    np.testing.assert_allclose(
        post.summary().filter(regex=r"^lag(?!.* (low|high)$)").squeeze(), [0.9, -0.9], atol=0.12
    )


@pytest.mark.parametrize(
    ("data", "emission", "words"),
    [
        ([1.0, 2.0, -np.inf], None, "row 2"),
        ([1, 2, -3, 4], Poisson(), "row 2"),
        ([[1, 2], [1, 2.5]], Poisson(), "sequence 1, row 1"),
        ([], None, "empty"),
        (np.ones((30, 10), int), Categorical(), "30 steps of 10 columns"),
    ],
)
def test_bad_values_and_shapes_are_named(data, emission, words):
    with pytest.raises(DataError, match=words):
        fit(data, emission)


def test_new_data_with_features_in_rows_are_refused_with_the_shape_understood():
    with pytest.raises(DataError, match="2 steps of 400 columns"):
        fit(NOISE[:, :2], draws=2).predict(NOISE[:, :2].T)


@pytest.mark.parametrize("lengths", [(1, 1, 250, 1, 3), (BLOCK + 1,), (BLOCK - 1, 1, BLOCK + 2)])
def test_no_length_is_special(lengths):
    # Runs of one fixed length would rightly be split into phases, so these have the model's own lengths.
    path = np.cumsum(np.append(0, np.random.default_rng(1).random(sum(lengths) - 1) < 1 / 64)) % 2
    values = np.random.default_rng(2).uniform(-1, 1, (len(path), 4)).sum(axis=1) + 20 * path
    states = fit(np.split(values, np.cumsum(lengths)[:-1]), draws=10).states
    assert list(map(len, states)) == list(lengths)
    np.testing.assert_array_equal(np.concatenate(states), path)


def test_a_declared_symbol_has_mass_and_any_other_is_refused():
    post = fit(list("aabab" * 20), Categorical(symbols=list("abc")))
    assert -12 < post.score(["c"]) < post.score(["b"]) < 0
    with pytest.raises(DataError, match=r"'d'.*row 1|row 1.*'d'"):
        post.score(["a", "d"])


def test_columns_match_by_name():
    table = pd.DataFrame({"x": LEVELS, "y": NOISE[:, 1] - 12 * TRUTH})
    post, new = fit(table), table[150:]
    np.testing.assert_array_equal(post.predict(new[["y", "x"]]), TRUTH[150:])
    assert post.score(new[["y", "x"]]) == post.score(new)


@pytest.mark.parametrize("seed", range(4))
def test_regimes_are_numbered_by_first_appearance_whatever_the_seed(seed):
    path = np.repeat([0, 1, 2, 1, 3, 0, 2, 1], 50)
    np.testing.assert_array_equal(fit(NOISE[:, 0] + np.array([12, -12, 24, 0])[path], seed=seed).states, path)


@pytest.mark.parametrize(
    "data", [list("ab" * 150), NOISE[:300, 0] + [0, 12] * 150], ids=["symbols", "numbers"]
)
def test_strict_alternation_is_two_states(data):
    post = fit(data)
    assert post.states.tolist() == [0, 1] * 150 and (post.summary()["dwell"] < 1.05).all()


def test_draws_depend_on_the_seed_alone():
    values, runs = np.random.default_rng(4).normal(12.0 * np.tile(TRUTH, 24)), []
    for workers in (1, 2, 5):
        np.random.seed(workers)  # noqa: NPY002
        random.seed(workers)
        before = repr(np.random.get_state()), random.getstate()  # noqa: NPY002
        runs.append(fit(values, workers=workers, warmup=2, draws=5).run)
        assert before == (repr(np.random.get_state()), random.getstate())  # noqa: NPY002
    for run in runs[1:]:
        np.testing.assert_array_equal(run.traced("log_joint"), runs[0].traced("log_joint"))


def test_a_loop_of_fits_compiles_nothing_and_keeps_nothing():
    def loop(lengths):
        for length in lengths:
            fit(
                np.random.default_rng(5).normal(size=(length, 1 + length % 3)), chains=1, warmup=1, draws=2
            ).summary()
        gc.collect()
        sys._clear_internal_caches()  # CPython holds on to up to 4,096 attribute names, which kernels' calls create.
        return tracemalloc.get_traced_memory()[0]

    fit(LEVELS).summary()
    tracemalloc.start()
    try:
        with event.install_recorder("numba:compile") as compiled:
            first, last = loop([31, 50]), loop(range(9_000, 9_006))
    finally:
        tracemalloc.stop()
    assert not compiled.buffer
    assert last - first < 8 * 9_000  # Not even the data of one fit.


def test_a_long_fit_holds_no_dense_path_per_draw_and_nothing_by_pairs_of_states():
    steps, path = 100_000, np.arange(100_000) // 1_000 % 16
    values = np.random.default_rng(3).normal(20.0 * path)
    fit(LEVELS).summary()
    tracemalloc.start()
    try:
        post = fit(values, chains=1, init=path, warmup=0, draws=60)
        kept = tracemalloc.get_traced_memory()[0]
        np.testing.assert_array_equal(post.states, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert kept < 60 * steps  # A byte for each step of each draw.
    assert peak < steps * 16 * 16 * 8 / 2


@st.composite
def tables(draw):
    """Small tables of any shape, scale, type and pattern of gaps."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    shape = draw(st.sampled_from([1, 2, 3, 7, 40])), draw(st.integers(1, 3))
    kinds = {
        "normal": lambda: rng.normal(size=shape),
        "heavy": lambda: rng.standard_cauchy(shape) ** 5,
        "walk": lambda: rng.normal(size=shape).cumsum(axis=0),
        "line": lambda: np.arange(np.prod(shape), dtype=float).reshape(shape),
        "sparse": lambda: rng.poisson(0.1, shape).astype(float),
        "counts": lambda: rng.poisson(9, shape).astype(float),
    }
    values = kinds[draw(st.sampled_from(list(kinds)))]()
    with np.errstate(over="ignore"):
        values *= 10.0 ** draw(st.sampled_from([0, 0, 0, -300, -30, 9, 17, 150, 305]))
        values += draw(st.sampled_from([0, 0, 0, 1e4, -1e15]))
        kind = draw(st.sampled_from(["float64", "float64", "float32", "Float64", "category", "boolean"]))
        table = pd.DataFrame(values).astype("float64" if kind in ("category", "boolean") else kind)
    if kind in ("category", "boolean"):
        table[0] = (table[0] > table[0].iloc[0]).astype(kind)
    return table.mask(rng.random(shape) < draw(st.sampled_from([0, 0, 0.2, 0.8])))


EMISSIONS = st.sampled_from(
    [
        None,
        Gaussian(covariance="diagonal"),
        Gaussian(covariance="shared"),
        AutoRegressive(order=2),
        StudentT(),
        Mixture(truncation=3),
        Poisson(),
        Categorical(),
    ]
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(tables(), EMISSIONS, st.integers(0, 2), st.sampled_from(["beam", "beam", "direct", "weak-limit"]))
def test_any_table_fits_with_finite_results_or_gets_the_packages_own_error(table, emission, cut, sampler):
    data = [table[:cut], table[cut:]] if 0 < cut < len(table) else table
    try:
        post = fit(data, emission, sampler=sampler, chains=1, warmup=2, draws=4)
    except HDPHMMError:
        return
    assert_sound(post)
    assert np.isfinite(post.score(data))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(tables(), EMISSIONS)
def test_any_table_clusters_with_finite_results_or_gets_the_packages_own_error(table, emission):
    try:
        post = DPMixture(emission).fit(table, chains=1, warmup=2, draws=4, seed=0, progress=False)
    except HDPHMMError:
        return
    np.testing.assert_allclose(post.probabilities.sum(axis=1), 1.0)
    assert np.isfinite(post.score(table))

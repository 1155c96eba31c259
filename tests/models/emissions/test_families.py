"""What each of the further families is for, as users meet it."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.workloads import hamming_error
from hdphmm import (
    HDPHMM,
    AutoRegressive,
    Categorical,
    DataError,
    Gaussian,
    Independent,
    Mixture,
    ModelError,
    Poisson,
    StudentT,
)
from hdphmm.data import as_sequences
from hdphmm.models.emissions.units import Units

QUICK = {"chains": 1, "warmup": 20, "draws": 20, "seed": 0, "progress": False, "workers": 1}
TRUTH = np.repeat([0, 1, 0, 1], 200)


def test_mixture_keeps_interleaved_modes_in_one_state():
    rng = np.random.default_rng(0)
    values = rng.normal(4.0 * TRUTH + rng.choice([-4.0, 4.0], len(TRUTH)), 0.6)
    post = HDPHMM(Mixture()).fit(values, **QUICK)
    assert hamming_error(TRUTH, post.states) < 0.01
    np.testing.assert_allclose(post.summary()[["mean", "sd"]], [[0, 4.04], [4, 4.04]], atol=0.6)


def two_clusters(size):
    """A mixture family's rows, all in component 0, and which cluster each is in."""
    rng, sides = np.random.default_rng(0), (np.arange(1_000) % 2).astype(np.int32)
    data = as_sequences(rng.normal(3.0 * sides[:, None], size=(1_000, size)))
    family = Mixture(4).bind(data)
    rows = family.encode(data)
    rows[:, -1] = 0
    return family, rows, sides


def test_pooling_keeps_distinct_components_and_joins_equal_ones():
    family, rows, sides = two_clusters(5)
    for labels, sizes in ((sides, [500, 500]), (np.where(sides, 2, np.arange(1_000) // 500), [500])):
        statistics = family.statistics(rows, labels.astype(np.int32), 3)
        counts = family.by_component(family.pool(statistics[:1], statistics[1:2], family.prior), 2)[0][
            0, :, 0
        ]
        assert counts[counts > 0].tolist() == sizes


def test_regrouping_spreads_a_state_over_components_in_many_dimensions():
    (family, rows, sides), rng = two_clusters(20), np.random.default_rng(0)
    for _ in range(4):
        family.regroup(rows, 0 * sides, family.prior, rng)
    assert hamming_error(sides, rows[:, -1]) == 0


def test_student_gives_wild_values_no_state():
    rng = np.random.default_rng(0)
    values = rng.normal(5.0 * TRUTH[:, None], size=(len(TRUTH), 2))
    values[10::40] = rng.normal(0, 200, (20, 2))
    post = HDPHMM(StudentT()).fit(values, **QUICK)
    assert hamming_error(TRUTH, post.states) == 0
    np.testing.assert_allclose(post.summary()["mean[0]"], [0, 5], atol=0.2)
    np.testing.assert_allclose(post.summary()["outliers"], 0.025, atol=0.015)


@pytest.mark.parametrize("sampler", ["beam", "direct"])
def test_shared_covariance_is_one_for_all_states(sampler):
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[4, 1.2], [1.2, 1]], len(TRUTH))
    table = (
        HDPHMM(Gaussian(covariance="shared")).fit(noise + 9.0 * TRUTH[:, None], sampler, **QUICK).summary()
    )
    shared = table[["sd[0]", "sd[1]", "correlation[0, 1]"]].to_numpy()
    np.testing.assert_allclose(shared, [[2, 1, 0.6]] * 2, rtol=0.12)
    np.testing.assert_allclose(shared[0], shared[1], rtol=1e-9)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=len(TRUTH)), "calls": rng.poisson(2 + 5 * TRUTH)})
    frame["y"] = rng.normal(frame["x"] * (4 * TRUTH - 2))
    frame["mode"] = np.where(rng.random(len(TRUTH)) < 0.1 + 0.8 * TRUTH, "on", "off")
    return frame.mask(rng.random(frame.shape) < 0.05)


def test_a_mixed_table_needs_no_emission(table):
    post = HDPHMM().fit(table[["mode", "y", "x"]], **QUICK)
    assert hamming_error(TRUTH, post.states) < 0.02
    assert {"p[mode, on]", "correlation[y, x]"} <= set(post.summary())
    (completed,) = post.impute(1, seed=0)
    assert set(completed["mode"]) == {"on", "off"} and completed["y"].dtype == float


def test_independent_parts_take_covariates_lags_and_reordered_new_data(table):
    emission = Independent({"y": AutoRegressive(covariates=["x"]), "calls": Poisson()})
    post = HDPHMM(emission).fit(table, **QUICK)
    np.testing.assert_allclose(post.summary()[["slope[y, x]", "rate[calls]"]], [[-2, 2], [2, 7]], atol=0.4)
    assert hamming_error(TRUTH[100:], post.predict(table.iloc[100:, ::-1])) < 0.02


def test_complete_training_data_can_decode_new_data_with_gaps(table):
    post = HDPHMM(Independent({("x", "y"): StudentT(), "calls": Poisson()})).fit(table.dropna(), **QUICK)
    assert hamming_error(TRUTH, post.predict(table)) < 0.02


def test_prior_simulation_needs_no_data():
    emission = Independent({"count": Poisson(), ("a", "b"): Mixture(mean=[0, 0]), "c": StudentT()})
    data = HDPHMM(emission).simulate(50, seed=0).data
    assert data.shape == (50, 4) and (data[:, 0] % 1 == 0).all() and (data[:, 1:] % 1 != 0).all()


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Mixture(0), ModelError, "truncation"),
        (lambda: Mixture(concentration=-1), ModelError, "concentration"),
        (lambda: StudentT(df=0), ModelError, "df"),
        (lambda: StudentT(outliers=0.7), ModelError, "outliers"),
        (lambda: StudentT(covariance="tied"), ModelError, "'shared'"),
        (lambda: StudentT(), DataError, "column 'mode'"),
        (lambda: Independent([Poisson()]), ModelError, "dict"),
        (lambda: Independent({"x": Poisson}), ModelError, "'x'"),
        (lambda: Independent({"z": Poisson()}), DataError, "no column 'z'"),
        (lambda: Independent({"x": Poisson()}), DataError, "column 'x'"),
        (lambda: Independent({"x": Gaussian(), ("x", "y"): StudentT()}), ModelError, "'x'"),
        (lambda: Independent({"x": Gaussian(), "y": Gaussian(covariates="x")}), ModelError, "'x'"),
    ],
)
def test_bad_settings_are_named(table, make, error, words):
    with pytest.raises(error, match=words):
        HDPHMM(make()).fit(table, **QUICK)


def test_symbols_that_floats_would_confuse_are_refused():
    ids = 2**60 + np.repeat([0, 1], 30)
    with pytest.raises(DataError, match=r"row 0.* as text"):
        HDPHMM(Categorical()).fit(ids, **QUICK)
    for given in (ids.astype(str), pd.Categorical(ids)):
        assert HDPHMM(Categorical()).fit(given, **QUICK).states.tolist() == (ids - 2**60).tolist()


def test_a_column_of_rare_spikes_is_not_taken_for_a_rounded_one():
    column = np.zeros((200_000, 1))
    column[3::10_000] = np.random.default_rng(0).normal(50, 10, (20, 1))
    assert Units.measure(column).blur[0] == 0

"""Defaults of long data come from a sample, which must not lose what is rare."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmm import HDPHMM, AutoRegressive, Categorical, DataError, Gaussian, Independent, StudentT
from hdphmm.data import as_sequences, sequences
from hdphmm.data.sampling import from_sample
from hdphmm.samplers.pieces import piece_maker, piece_of
from hdphmm.samplers.run import Problem

STEPS, RARE = 100_000, 61_234


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(sequences, "WINDOW", 4_096)


def noise():
    return np.random.default_rng(0).normal(size=(STEPS, 2))


def bound(emission, values):
    return from_sample(as_sequences(values), emission.bind)


def test_a_sample_is_bounded_and_says_where_its_steps_are():
    data = as_sequences(np.arange(STEPS), lengths=[RARE, STEPS - RARE])
    sample = from_sample(data, lambda own: own)
    steps = sample.values[:, 0].astype(int)
    assert 4_096 <= len(sample) < 4_500 and RARE not in steps and np.diff(steps).max() < STEPS / 32
    assert sample.locate(3_000, 0) == data.locate(steps[3_000], 0)
    assert set(np.flatnonzero(np.diff(steps) > 1) + 1) <= set(sample.offsets)


def test_units_are_near_those_of_all_the_data():
    values = noise() + np.random.default_rng(1).normal(0, 5, (STEPS // 50, 2)).repeat(50, axis=0)
    units, whole = bound(Gaussian(), values).units, Gaussian().bind(as_sequences(values)).units
    np.testing.assert_allclose(units.spread, whole.spread, rtol=0.25)
    np.testing.assert_allclose(units.noise * units.spread, whole.noise * whole.spread, rtol=0.1)


@pytest.mark.parametrize("every", [500, 4_000])
def test_a_column_that_is_nearly_all_missing_keeps_its_units(every):
    values = noise() + np.arange(STEPS)[:, None] // 5_000 % 2 * 20.0
    values[np.arange(STEPS) % every != 7, 1] = np.nan
    values[20_007, 1] = 1e12
    units, whole = bound(Gaussian(), values).units, Gaussian().bind(as_sequences(values)).units
    assert (units.spread[1], units.noise[1]) == (whole.spread[1], whole.noise[1])


@pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")
def test_a_long_frame_is_used_in_place_and_gives_the_fit_of_its_array(tmp_path):
    values = noise()[:5_000]
    frame = pd.DataFrame({"x": values[:, 0], "y": values[:, 1]}, pd.date_range("2020", periods=5_000))
    assert np.shares_memory(as_sequences(frame).values, frame.x.to_numpy())
    assert as_sequences(frame[:4_096]).values.flags.c_contiguous
    fit = partial(HDPHMM(likelihood_weight=1.0).fit, chains=1, warmup=0, draws=3, seed=0, progress=False)
    fit(frame, draws=2, checkpoint=tmp_path / "fit.nc")
    post = fit(frame, checkpoint=tmp_path / "fit.nc")
    np.testing.assert_equal(post.run.chains[0].trace, fit(values).run.chains[0].trace)


def test_a_column_that_changes_once_is_not_constant():
    values = noise() * [1, 0]
    with pytest.raises(DataError, match="never changes"):
        bound(Gaussian(), values)
    values[RARE, 1] = 3.0
    assert bound(Gaussian(), values).units.spread[1] == pytest.approx(3.0 / 2.563)


def test_a_symbol_seen_once_is_counted():
    table = pd.DataFrame({"x": noise()[:, 0], "code": np.arange(STEPS) % 2 * 10})
    table.loc[RARE, "code"] = 5
    part = bound(Independent({"code": Categorical()}), table).parts[0]
    assert part.symbols == (0, 5, 10) and part.prior[1] == 2 / (STEPS + 3)


def test_one_partly_observed_step_is_found_after_wholly_missing_ones():
    values = noise()
    values[10] = np.nan
    assert not bound(Gaussian(), values).latent
    values[RARE, 0] = np.nan
    assert bound(Gaussian(), values).partial


@given(
    seed=st.integers(0, 999), start=st.integers(0, 399), length=st.integers(1, 200), lags=st.integers(0, 3)
)
@settings(max_examples=60, deadline=None, derandomize=True)
def test_rows_need_only_the_values_within_reach(seed, start, length, lags):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy((400, 2))
    for begin, size in rng.integers([400, 60], size=(5, 2)):
        values[begin : begin + size, rng.random(2) < 0.7] = np.nan
    data, steps = as_sequences(values, lengths=[130, 1, 269]), range(start, min(start + length, 400))
    problem = Problem(data, (AutoRegressive(lags) if lags else StudentT()).bind(data), None)
    make, wider = piece_maker(problem, steps)
    np.testing.assert_equal(data.apply(make, [wider])[0], piece_of(problem, steps))

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmm import HDPHMM, AutoRegressive, Categorical, Gaussian, Independent, ModelError, Poisson
from hdphmm.models.simulation import draw_paths
from hdphmm.urns import HierarchicalHoppeRUP
from tests.enumeration import exact_prior
from tests.exactness import LEVEL, InexactError, assert_exact, partition_of


@pytest.mark.parametrize("lengths", [(5,), (2, 1, 2)])
def test_paths_follow_the_prior(lengths):
    rng, urns, offsets = np.random.default_rng(0), HierarchicalHoppeRUP(1.5, 2, 3), np.cumsum((0, *lengths))
    paths = [draw_paths(urns, offsets, rng) for _ in range(3_000)]
    assert_exact(paths, exact_prior(lengths, 1.5, 2.0, 3.0))
    with pytest.raises(InexactError):
        assert_exact(paths, exact_prior((3, 2), 1.5, 2.0, 3.0))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=5), st.lists(st.floats(-6, 3), min_size=3, max_size=3)
)
def test_labels_count_from_zero_in_order_of_appearance(lengths, logs):
    urns = HierarchicalHoppeRUP(*np.power(10.0, logs))
    path = draw_paths(urns, np.cumsum([0, *lengths]), np.random.default_rng(0))
    assert path.dtype == np.int32
    assert len(path) == sum(lengths)
    assert tuple(path) == partition_of(path)


def test_stickiness_does_not_cross_between_sequences():
    model, like = HDPHMM(Poisson(), alpha=1.0, gamma=50.0, kappa=1e9), {name: [0, 1, 2] for name in "abcdef"}
    (draw,) = model.prior_predictive(like, 1, seed=0)
    assert list(draw.states) == list(draw.data) == list(like)
    assert all(len(set(path)) == 1 for path in draw.states.values())
    assert len({path[0] for path in draw.states.values()}) > 2


def test_values_follow_the_parameters_that_come_with_them():
    data, states, named = HDPHMM(Gaussian(mean=100.0, scale=4.0), 5.0, 3.0, 5.0).simulate(3_000, seed=0)
    assert states.max() > 1
    assert stats.kstest((data - named["mean"][states]) / named["sd"][states], "norm").pvalue > LEVEL


def test_an_autoregression_follows_its_own_earlier_values():
    data, states, named = HDPHMM(AutoRegressive(scale=0.01, dof=10), 5.0, 3.0, 5.0).simulate(2_000, seed=0)
    own = states[2:]
    noise = data[2:] - named["intercept"][own] - named["lag1"][own] * data[1:-1]
    assert stats.kstest(noise / named["sd"][own], "norm").pvalue > LEVEL


def test_simulated_series_have_no_gaps():
    assert np.isfinite(HDPHMM(AutoRegressive(order=2, scale=0.01)).simulate(20, seed=0).data).all()


def test_symbols_come_back_as_symbols():
    assert set(HDPHMM(Categorical(symbols=["a", "b"], concentration=9)).simulate(50, seed=0).data) == {
        "a",
        "b",
    }


def test_prior_predictive_draws_are_indexed_like_the_data_and_repeat():
    frame = pd.DataFrame({"x": [1.0, 4, 2, 8], "y": [0.0, 3, 9, 1]}, pd.date_range("2020", periods=4))
    first, second = (HDPHMM().prior_predictive(frame, 2, seed=3) for _ in range(2))
    assert first[0].data.index.equals(frame.index)
    assert list(first[0].data) == ["x", "y"]
    assert first[1].data.equals(second[1].data)
    assert not first[0].data.equals(first[1].data)


@pytest.mark.parametrize("steps", [0, -1, 2.5])
def test_a_bad_length_is_refused(steps):
    with pytest.raises(ModelError, match="n must be a whole number"):
        HDPHMM().simulate(steps)


def test_columns_beside_an_autoregression_are_drawn_from_the_first_step():
    parts = {"a": AutoRegressive(2), "b": Categorical(symbols=[5, 6]), "c": Poisson(shape=100, rate=1)}
    data = HDPHMM(Independent(parts)).simulate(4, seed=0).data
    assert (data[:2, 0] == 0).all() and data[2:, 0].all()
    assert set(data[:, 1]) <= {5, 6} and (data[:, 2] > 50).all()


def test_covariates_cannot_be_simulated():
    with pytest.raises(ModelError, match="prior_predictive"):
        HDPHMM(Gaussian(covariates=["x"])).simulate(4)

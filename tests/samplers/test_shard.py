"""Work on long data goes a span at a time, with the results of doing it at once and little memory."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmm import HDPHMM, AutoRegressive, Gaussian, Mixture, StudentT, load, model
from hdphmm.data import as_sequences
from hdphmm.samplers import runner
from hdphmm.samplers.chain import resume_chain
from hdphmm.samplers.run import Problem
from hdphmm.samplers.shard import Latents
from hdphmm.samplers.team import ALONE


@given(steps=st.integers(2, 200), block=st.integers(1, 4), share=st.floats(0, 1), seed=st.integers(0, 99))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_spans_do_not_show(steps, block, share, seed):
    rng = np.random.default_rng(seed)
    data = as_sequences(rng.normal(size=(steps, 2)))
    family = Gaussian(scale=1.0).bind(data)
    shard, chosen = (
        Problem(data, family, None, block=block).shard(),
        np.flatnonzero(rng.random(steps) < share),
    )
    shard.path[:] = rng.integers(3, size=steps)
    statistics = family.statistics(shard.rows, shard.path, 3)
    parameters, labels = family.estimate(statistics, family.prior), shard.path[chosen]
    whole = family.log_likelihood(shard.rows, parameters)
    np.testing.assert_allclose(shard.tally(3)[1], statistics, atol=1e-9)
    np.testing.assert_allclose(
        shard.statistics_at(chosen, labels, 3), family.statistics(shard.rows[chosen], labels, 3), atol=1e-9
    )
    np.testing.assert_allclose(shard.log_likelihood_at(chosen, parameters), whole[chosen])
    np.testing.assert_allclose(shard.fit_by_step(parameters), whole[np.arange(steps), shard.path])


def test_a_fit_holds_one_encoding_and_a_few_numbers_a_step():
    """Noise is the worst case: one state has all the steps, and the search tries to split it."""
    data = np.random.default_rng(0).normal(size=(400_000, 10))
    options = {"chains": 1, "warmup": 1, "draws": 2, "seed": 0, "workers": 1, "progress": False}
    HDPHMM().fit(data[:1_000], **options)
    tracemalloc.start()
    try:
        HDPHMM().fit(data, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (8 * 12 + 64) * len(data) + 20e6


@pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")
def test_chains_that_take_turns_give_the_same_draws(monkeypatch):
    data = np.random.default_rng(0).normal(np.repeat([0.0, 5.0, 0.0], 3_000))
    options = {"chains": 4, "warmup": 1, "draws": 3, "seed": 0, "progress": False}
    expected = HDPHMM().fit(data, workers=1, **options)
    monkeypatch.setattr(runner, "_STEPS_AT_ONCE", 2 * len(data))
    assert runner.chains_at_once(len(data), 4, 4) == 2
    np.testing.assert_array_equal(HDPHMM().fit(data, workers=4, **options).paths(), expected.paths())


def gapped(steps=700):
    rng = np.random.default_rng(0)
    data = rng.normal(np.repeat([0.0, 6.0] * 5, steps // 10)[:, None], 1.0, (steps, 2))
    return np.where(rng.random(data.shape) < 0.05, np.nan, data)


@pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")
@pytest.mark.parametrize("emission", [Gaussian(), StudentT(), Mixture(3)])
def test_latents_of_long_data_survive_threads_saving_and_resuming(emission, monkeypatch, tmp_path):
    monkeypatch.setattr(model, "Problem", partial(Problem, block=16))
    fit = partial(
        HDPHMM(emission, likelihood_weight=1.0).fit, gapped(), chains=1, warmup=2, seed=0, progress=False
    )
    fit(draws=2, workers=2).save(tmp_path / "fit.nc")
    post, expected = load(tmp_path / "fit.nc").resume(3, progress=False), fit(draws=5, workers=1)
    (chain,), problem = post.run.chains, post.run.problem
    np.testing.assert_array_equal(chain.trace, expected.run.chains[0].trace)
    assert isinstance(chain.rows, Latents)
    shard = resume_chain(problem, chain, ALONE)[0]
    np.testing.assert_allclose(shard.tally(chain.state.n_states)[1], chain.state.statistics, atol=1e-8)
    assert np.mean(post.states == np.repeat([0, 1] * 5, 70)) > 0.98


def test_each_span_draws_its_own_latents_from_their_conditional():
    """Equal rows in one state have independent gamma factors, whose shape is (df + 1) / 2."""
    data = as_sequences(np.ones(4_000))
    family = StudentT(df=5, outliers=0, scale=1.0).bind(data)
    shard = Problem(data, family, None, block=1).shard()
    shard.augment(family.estimate(shard.tally(1)[1], family.prior), np.random.default_rng(0))
    factors = shard.rows[:, -2]
    assert len(np.unique(factors)) == len(factors)
    assert stats.kstest(factors, stats.gamma(3, scale=factors.mean() / 3).cdf).pvalue > 0.01


def test_an_autoregression_keeps_the_gaps_that_link_its_steps():
    data = as_sequences(gapped())
    assert not Problem(data, AutoRegressive().bind(data), None, block=1).shard().augments_by_span

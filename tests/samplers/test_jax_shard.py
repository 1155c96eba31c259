"""The path step on JAX's default device, a GPU if there is one, against enumeration and against the compiled shard."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hdphmm
from hdphmm import HDPHMM, AutoRegressive, Categorical, Gaussian, Mixture, ModelError, Poisson
from hdphmm.samplers import jax_paths, jax_runner, jax_shard
from hdphmm.samplers.jax_shard import JaxShard, bucket
from hdphmm.samplers.messages import pad_transitions
from hdphmm.samplers.paths import run_lengths
from tests import enumeration
from tests.exactness import Case, InexactError, assert_exact, sample_paths

COUNTS = Case([[1, 0, 7], [None, 2]], Poisson(shape=2.0, rate=0.5), alpha=2.0, gamma=1.0, kappa=3.0)
DEVICE = jax.default_backend()
QUICK = {"chains": 1, "warmup": 10, "draws": 10, "seed": 0, "progress": False}


def on_device(case, *args, **kwargs):
    """With no split–merge, so that only the path step moves the path."""
    return replace(case.problem(*args, rate=0.0, **kwargs), device=DEVICE)


def exact_counts(case):
    return case.posterior(enumeration.poisson_marginal(case.values, 2.0, 0.5, case.weight))


@pytest.mark.parametrize(
    ("changes", "options", "draws"),
    [
        ({}, {"cap": 1.0}, 10_000),
        ({"weight": 0.3}, {"cap": 0.1, "block": 2}, 10_000),
        ({"known": [-1, 0, 1, -1, -1]}, {"block": 2}, 5_000),
        ({"truncation": 3}, {"name": "weak-limit"}, 5_000),
    ],
)
def test_paths_follow_the_exact_posterior(changes, options, draws):
    case = replace(COUNTS, **changes)
    assert_exact(sample_paths(on_device(case, **options), draws), exact_counts(case))


def test_lanes_that_ignore_the_step_before_them_are_caught(monkeypatch):
    def from_state_zero(before, *rest, advance=jax_paths.advance):
        return advance(jax.numpy.full_like(before, -np.inf).at[0].set(0), *rest)

    def uncached(*arguments):
        return jax_paths.redraw_window.__wrapped__(*arguments)

    monkeypatch.setattr(jax_paths, "advance", from_state_zero)
    monkeypatch.setattr(jax_shard, "redraw_window", jax.jit(uncached, static_argnums=(0, 1)))
    case = replace(COUNTS, truncation=3)
    with pytest.raises(InexactError):
        assert_exact(sample_paths(on_device(case, "weak-limit", block=2), 3_000), exact_counts(case))


def test_slices_are_independent_uniforms_whose_least_the_host_knows():
    shard, steps = on_device(COUNTS).shard(), np.arange(5)
    first, keys, labels = shard.first[:-1], np.arange(3_000) * 7_919, np.zeros(5, int)
    least, least_at = map(np.array, zip(*map(shard._least_uniforms, keys.tolist()), strict=True))

    def levels(key, least, least_at):
        settings = jax_paths.Settings(jax.numpy.ones((2, 1)), 1.0, 1.0, key, 0, least, least_at)
        return jax_paths.slice_levels(settings, steps, first, labels, labels)

    with jax.enable_x64(True):
        heights = np.asarray(jax.jit(jax.vmap(levels))(keys, least, least_at))
    np.testing.assert_array_equal(np.column_stack([heights[:, own].min(1) for own in (first, ~first)]), least)
    cells = np.bincount((heights > 0.5) @ 2**steps, minlength=32)
    assert min(stats.chisquare(cells).pvalue, *stats.kstest(heights, "uniform").pvalue) > 1e-4


def test_the_path_goes_to_the_device_only_when_a_move_has_changed_it():
    problem, rng = replace(COUNTS.problem(rate=3.0), device=DEVICE), np.random.default_rng(0)
    shard, kept = problem.shard(), []
    state = problem.sampler.start(shard, np.zeros(5, np.int32), rng)
    for _ in range(400):
        state = problem.sampler.sweep(state, shard, rng)
        kept.append(shard._resident is not None)
        np.testing.assert_array_equal(shard.runs(), run_lengths(shard.path))
        if kept[-1]:
            np.testing.assert_array_equal(np.asarray(shard._resident)[:5], shard.path)
    assert 0.1 < np.mean(kept) < 0.9


def two_regimes(steps, columns, rng):
    truth = np.arange(steps) // 25 % 2
    return truth, rng.normal(8.0 * truth[:, None], 1.0, (steps, columns))


@pytest.mark.parametrize(
    ("emission", "columns", "convert", "resident"),
    [
        (Gaussian(covariance="diagonal"), 2, np.round, True),
        (AutoRegressive(order=2), 2, np.asarray, True),
        (Poisson(), 1, lambda values: np.abs(values).round(), True),
        (Categorical(), 1, np.round, True),
        (Mixture(), 1, np.asarray, False),
    ],
)
def test_each_family_agrees_with_the_host(emission, columns, convert, resident, monkeypatch):
    # Several calls per sweep.
    monkeypatch.setattr(jax_shard.DeviceData, "limits", jax_shard.Limits(1_500, 64))
    rng = np.random.default_rng(0)
    values = convert(two_regimes(201, columns, rng)[1])
    values[-1] = np.nan
    problem = on_device(Case([values[:1], values[1:65], values[65:]], emission, weight=0.6), block=16)
    shard, family = problem.shard(), problem.family
    assert isinstance(shard, JaxShard)
    assert (shard.data.series.rows is not None) == resident
    state = problem.sampler.start(shard, (np.arange(201) // 25 % 3).astype(np.int32), rng)
    before = shard.path.copy()
    counts, statistics = shard.redraw(
        state.parameters, pad_transitions(state.transitions[:, :-1]), 0.0, 1, rng
    )
    assert (shard.path != before).any()
    np.testing.assert_array_equal(counts, shard.tally(3)[0])
    np.testing.assert_allclose(statistics, shard.tally(3)[1], atol=1e-9)
    if resident:
        with jax.enable_x64(True):
            densities = np.asarray(
                jax.jit(shard.data.emissions.log_likelihood)(shard.rows.T, state.parameters)
            ).T
        np.testing.assert_allclose(0.6 * densities, family.log_likelihood(shard.rows, state.parameters), 1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 3), max_size=2), st.integers(0, 2**32), st.sampled_from([0.01, 1.0]))
def test_a_sweep_keeps_counts_true_and_paths_within_their_slices(lengths, seed, cap):
    rng = np.random.default_rng(seed)
    problem = on_device(replace(COUNTS, sequences=[rng.poisson(3, n) for n in [*lengths, 8 - sum(lengths)]]))
    shard = problem.shard()
    state = problem.sampler.start(shard, np.arange(len(shard), dtype=np.int32) % 3, rng)
    at_first, elsewhere = shard.smallest_slices(state, cap, seed)
    counts, _ = shard.redraw(state.parameters, pad_transitions(state.transitions[:, :-1]), cap, seed, rng)
    np.testing.assert_array_equal(counts, shard.tally(3)[0])
    assert (state.transitions[-1, :-1][counts[-1] > 0] > at_first).all()
    assert (state.transitions[:-1, :-1][counts[:-1] > 0] > elsewhere).all()


@given(st.integers(1, 10**8), st.sampled_from([1, 8]))
@settings(derandomize=True)
def test_buckets_waste_at_most_a_third(size, unit):
    assert size <= bucket(size, unit) < 1.5 * (size + unit)
    assert bucket(bucket(size, unit), unit) == bucket(size, unit)


def test_a_chains_result_does_not_depend_on_those_that_share_its_call(monkeypatch):
    """Nor on their states, of which the widest here has too many for any loop to be written out."""
    rng, works = np.random.default_rng(0), []
    problem = on_device(Case([two_regimes(1_000, 2, rng)[1]], Gaussian()), block=16)

    def alone(request):
        works.append(request.work._replace(emissions=list(request.work.emissions)))
        return request.serve(works[-1:])[0]

    monkeypatch.setattr(jax_shard, "share", alone)
    shards, sums = [problem.shard() for _ in range(3)], []
    for shard, states in zip(shards, (3, 5, 70), strict=True):
        state = problem.sampler.start(shard, np.arange(1_000, dtype=np.int32) // 7 % states, rng)
        sums.append(shard.redraw(state.parameters, state.transitions[:, :-1], 0.01, states, rng)[1])
        np.testing.assert_allclose(sums[-1], shard.tally(states)[1], atol=1e-9)
    for shard, own, result in zip(shards, sums, problem.device_data.redraw(works), strict=True):
        np.testing.assert_array_equal(result[1], run_lengths(shard.path))
        np.testing.assert_array_equal(result[3][: len(own)], own)


def test_chains_share_calls_and_draw_alike_with_any_workers_and_on_resuming(tmp_path, monkeypatch):
    def counted(self, works, redraw=jax_shard.DeviceData.redraw):
        batches.append(len(works))
        return redraw(self, works)

    batches = []
    monkeypatch.setattr(jax_shard.DeviceData, "redraw", counted)
    truth, values = two_regimes(jax_shard.LANE + 1, 1, np.random.default_rng(0))
    model, options = HDPHMM(likelihood_weight=1.0), QUICK | {"chains": 2, "device": DEVICE}
    whole = model.fit(values, **options | {"draws": 20}, workers=2)
    np.testing.assert_array_equal(whole.states, truth)
    assert batches[:5] == [2] * 5, "in the search"
    assert batches[-30:] == [2] * 30
    model.fit(values, **options, workers=1).save(tmp_path / "fit.nc")
    assert batches[-20:] == [2] * 20
    monkeypatch.setattr(jax_runner, "_MOST_CHAINS", 1)
    resumed = hdphmm.load(tmp_path / "fit.nc").resume(draws=10, workers=1, progress=False)
    assert batches[-20:] == [1] * 20
    np.testing.assert_array_equal(resumed.run.traced("log_joint"), whole.run.traced("log_joint"))
    assert not jax.config.jax_enable_x64

    monkeypatch.setattr(jax_shard, "find_device", None)
    assert hdphmm.load(tmp_path / "fit.nc").score(values) < 0
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(whole.run)).traced("alpha"), whole.run.traced("alpha")
    )


def test_series_of_similar_lengths_share_compiled_code():
    def sweep(steps):
        problem = on_device(replace(COUNTS, sequences=[np.arange(steps) % 5]), "weak-limit", block=16)
        shard, rng = problem.shard(), np.random.default_rng(0)
        state = problem.sampler.start(shard, np.zeros(steps, np.int32), rng)
        shard.redraw(state.parameters, pad_transitions(state.transitions[:, :-1]), 0.0, 0, rng)
        return jax_paths.redraw_window._cache_size() + jax_paths.tally_windows._cache_size()

    assert sweep(200) == sweep(217) == sweep(240)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cpu:999"}, "no device 'cpu:999' here, only .*cpu:0"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"device": "gpu:x"}, "such as 'cpu'"),
        ({"device": 0}, "such as 'cpu'"),
        ({"device": "cpu", "sampler": "direct"}, "one step at a time"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(ModelError, match=message):
        HDPHMM().fit([1.0, 2.0, 4.0], **QUICK, **options)


@pytest.mark.skipif(DEVICE == "gpu", reason="this machine has a GPU")
def test_an_absent_gpu_is_refused():
    with pytest.raises(ModelError, match="no device 'gpu' here"):
        HDPHMM().fit([1.0, 2.0, 4.0], **QUICK, device="gpu")

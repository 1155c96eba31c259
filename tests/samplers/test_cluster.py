"""Fits on a real cluster of worker processes on loopback, against local fits.

The local fit comes first, so that the workers load its kernels from disk and do not each compile them.
"""

import os
import pickle
import signal
import sys
import time
from functools import partial

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.extending import is_jitted

import hdphmm
from hdphmm import (
    HDPHMM,
    AutoRegressive,
    DataError,
    Gaussian,
    Independent,
    Mixture,
    ModelError,
    Poisson,
    StudentT,
)
from hdphmm.data import as_sequences, sequences
from hdphmm.data.remote import is_remote
from hdphmm.samplers import run as run_module
from hdphmm.samplers.cluster import lines, residents, runner, share, spread
from hdphmm.samplers.cluster.lines import ResidentsOnLines
from hdphmm.samplers.cluster.residents import Residents, sent, thread_addresses
from hdphmm.samplers.messages import pad_transitions
from hdphmm.samplers.run import Problem
from hdphmm.samplers.runner import Runner
from hdphmm.samplers.team import ALONE
from hdphmm.variates import advance_key

pytestmark = pytest.mark.filterwarnings("ignore::hdphmm.FitWarning")

QUICK = {"warmup": 3, "draws": 6, "seed": 3, "progress": False}


def series(steps, seed=0, dwell=40):
    rng = np.random.default_rng(seed)
    means = rng.choice([-4.0, 0.0, 4.0], steps // dwell + 1).repeat(dwell)[:steps]
    return rng.normal(means[:, None], 1.0, (steps, 2))


def assert_same_draws(post, expected):
    np.testing.assert_equal(
        [(own.trace, own.stored, own.runs, own.rows, own.generator) for own in post.run.chains],
        [(own.trace, own.stored, own.runs, own.rows, own.generator) for own in expected.run.chains],
    )
    assert post.likelihood_weight == expected.likelihood_weight


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **settings) as cluster,
        Client(cluster) as own,
    ):
        yield own


@pytest.fixture
def calls(monkeypatch):
    """The functions that have been sent to workers."""
    seen = []

    def recording(call):
        return lambda self, calls: seen.extend(function for _, function in calls) or call(self, calls)

    for kind in (Residents, ResidentsOnLines):
        monkeypatch.setattr(kind, "call", recording(kind.call))
    return seen


@pytest.fixture
def spreading(monkeypatch, calls):
    """Spreads short data, and checks that it did."""
    monkeypatch.setattr(runner, "LEAST_SPREAD", 0)
    yield
    assert any(function.func is share.redraw for function in calls if isinstance(function, partial))


@pytest.fixture
def short_blocks(monkeypatch):
    """Spans of 256 steps."""
    monkeypatch.setattr(hdphmm.model, "Problem", partial(Problem, block=16))


@pytest.mark.parametrize(
    ("emission", "sampler"), [(Gaussian(), "beam"), (Gaussian(), "direct"), (StudentT(), "weak-limit")]
)
def test_whole_chains_give_the_local_draws(client, monkeypatch, emission, sampler):
    monkeypatch.setattr(runner, "LEAST_SPREAD", 0 if sampler == "direct" else 10**6)  # That cannot spread.
    fit = partial(HDPHMM(emission).fit, series(400), sampler, chains=2, **QUICK)
    expected = fit()
    assert_same_draws(fit(client=client), expected)


def test_workers_follow_what_warm_up_changes(client):
    data = series(600)
    fit = partial(
        HDPHMM().fit, data[2:] + data[1:-1] + data[:-2], "weak-limit", truncation=2, chains=3, **QUICK
    )
    expected, post = fit(), fit(client=client)
    assert post.likelihood_weight < 1
    assert_same_draws(post, expected)


def test_data_go_once_to_each_worker_and_draws_never_go_back(client, monkeypatch, calls):
    scattered, scatter = [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda *a, **k: scattered.append(k["workers"][0]) or scatter(*a, **k)
    )
    monkeypatch.setattr(run_module, "DRAW_BUDGET", 60_000)
    monkeypatch.setattr(runner, "_ROUND_SECONDS", 0.0)
    data = series(3_000)
    fit = partial(HDPHMM().fit, data, chains=5, **QUICK | {"draws": 25})
    post = fit(client=client)
    assert sorted(scattered) == sorted(client.nthreads())
    assert max(len(pickle.dumps(function)) for function in calls) < data.nbytes / 8
    assert post.run.stride > 1
    assert_same_draws(post, fit())


def test_resume_and_checkpoints_move_between_here_and_a_cluster(client, tmp_path):
    fit = partial(HDPHMM().fit, series(400), chains=2, thin=2, **QUICK)
    fit(draws=2, client=client, checkpoint=tmp_path / "fit.nc")
    fit(draws=3, checkpoint=tmp_path / "fit.nc")
    assert_same_draws(hdphmm.load(tmp_path / "fit.nc").resume(3, client=client, progress=False), fit())


@given(
    lengths=st.lists(st.integers(1, 150), min_size=1, max_size=4),
    block=st.integers(1, 5),
    threads=st.integers(1, 4),
    cap=st.sampled_from([0.0, 0.05]),
)
@settings(max_examples=25, deadline=None, derandomize=True)
def test_a_spread_path_step_is_the_local_one(client, lengths, block, threads, cap):
    assert_same_path_step(client, lengths, block, threads, cap)


@pytest.mark.parametrize("steps", [31, 32, 33, 34, 63, 64, 65])
def test_data_may_end_near_the_edge_of_a_span(client, steps):
    assert_same_path_step(client, [steps], 2, 4, 0.05)


def test_the_comparison_notices_uniforms_that_are_out_of_step(client, monkeypatch):
    redraw = share.redraw
    monkeypatch.setattr(
        share,
        "redraw",
        lambda *given: redraw(*given[:3], advance_key(given[3], 2 * given[-1].piece.origin), *given[4:]),
    )
    with pytest.raises(AssertionError):
        assert_same_path_step(client, [200], 2, 2, 0.05)


def assert_same_path_step(client, lengths, block, threads, cap):
    steps, rng = sum(lengths), np.random.default_rng(0)
    data = as_sequences(rng.normal(size=(steps, 2)), lengths=lengths)
    family, known = Gaussian(scale=1.0).bind(data), np.where(rng.random(steps) < 0.1, 0, -1).astype(np.int32)
    problem = Problem(data, family, None, known, block=block)
    chains = spread.SpreadChains(client, problem, thread_addresses(client)[:threads], ALONE)
    transitions, results = pad_transitions(np.full((4, 3), 1 / 3)), []
    parameters = family.draw(family.no_statistics(problem.rows, 3), family.prior, rng)
    for shard in (problem.shard(), spread.SpreadShard(problem, chains)):
        sums = [shard.redraw(parameters, transitions, cap, key, np.random.default_rng(key)) for key in (1, 2)]
        results.append((sums, shard.path))
    chains.close()
    np.testing.assert_equal(*results)


@pytest.mark.usefixtures("spreading", "short_blocks")
@pytest.mark.parametrize(("emission", "chains", "workers"), [(Gaussian(), 1, 3), (AutoRegressive(), 2, None)])
def test_spread_chains_give_the_local_draws(client, emission, chains, workers):
    data = series(1_100)
    if chains == 1:  # Smooth noise lowers the weight.
        data = (data[2:] + data[1:-1] + data[:-2]) / 3
    fit = partial(HDPHMM(emission).fit, data, chains=chains, **QUICK)
    expected, post = fit(), fit(client=client, workers=workers)
    assert (post.likelihood_weight < 1) == (chains == 1)
    assert_same_draws(post, expected)


def assert_workers_read(client, chains):
    fit = partial(HDPHMM().fit, chains=chains, **QUICK)
    table = partial(pd.DataFrame, index=pd.date_range("2020", periods=300), columns=["x", "y"])
    one, other = series(300, 1), series(300, 2)
    expected = fit({"a": table(one), "b": table(other)})
    post = fit({"a": dask.delayed(table)(one), "b": client.submit(table, other)}, client=client)
    assert_same_draws(post, expected)
    pd.testing.assert_series_equal(post.states["b"], expected.states["b"])
    pd.testing.assert_frame_equal(post.summary(), expected.summary())
    pd.testing.assert_frame_equal(post.segments(), expected.segments())
    assert is_remote(post.resume(2, client=client, progress=False).run.problem.data)
    return post, expected


def test_workers_read_the_data_for_whole_chains(client, tmp_path):
    post, expected = assert_workers_read(client, 3)
    post.save(tmp_path / "fit.nc")
    assert_same_draws(hdphmm.load(tmp_path / "fit.nc"), expected)
    pd.testing.assert_frame_equal(post.probabilities["a"], expected.probabilities["a"])


@pytest.mark.usefixtures("spreading", "short_blocks")
def test_workers_read_the_data_for_a_spread_chain(client, calls):
    assert_workers_read(client, 1)
    assert any(getattr(function, "func", None) is share.visit for function in calls)


@pytest.fixture
def short_windows(monkeypatch):
    monkeypatch.setattr(sequences, "WINDOW", 256)


def awkward(case):
    """An emission, and sequences that end inside spans and windows, with something rare in the last."""
    values = series(1_100)
    table = pd.DataFrame({"x": values[:, 0], "y": values[:, 1]})
    if case == "symbols":
        table = table.assign(y=np.abs(table.y).round(), word=np.where(table.x > 0, "up", "down"))
        table.loc[1_001, "word"] = "rare"
    elif case == "lags":
        table.loc[[511, 767], "x"] = 500.0
    if case not in ("symbols", "lags"):
        table.loc[1_001, "x"] = table.loc[500:550, "y"] = np.nan
    emissions = {"symbols": Independent({"y": Poisson()}), "lags": AutoRegressive(2), "t": StudentT()}
    emissions |= {"gaps": Gaussian(), "mixture": Mixture(2, covariance="diagonal")}
    return emissions[case], [table[:300], table[300:301], table[301:]]


@pytest.mark.usefixtures("spreading", "short_blocks", "short_windows")
@pytest.mark.parametrize("case", ["symbols", "lags", "t", "gaps", "mixture"])
def test_data_that_no_process_holds_give_the_local_fit(client, case):
    emission, tables = awkward(case)
    model = HDPHMM(emission, likelihood_weight=1.0)
    init = None if case in ("gaps", "mixture") else [own.x > 0 for own in tables]
    fit = partial(model.fit, chains=1 + (case == "t"), init=init, **QUICK)
    expected, post = fit(tables), fit([dask.delayed(own) for own in tables], client=client, workers=3)
    assert_same_draws(post, expected)
    pd.testing.assert_frame_equal(post.segments(), expected.segments())
    assert is_remote(post.run.problem.data)


def test_arrays_that_travelled_need_no_kernels_of_their_own(client):
    def signatures():
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("hdphmm.")]
        return [str(own.signatures) for module in modules for own in vars(module).values() if is_jitted(own)]

    HDPHMM().fit(series(20_000), chains=2, workers=2, client=client, **QUICK)
    found = "".join(text for own in client.run(signatures).values() for text in own)
    assert "'C', False, aligned=True" in found
    assert "'C', True" not in found and "aligned=False" not in found  # The flag after the order is read-only.


def test_states_outlive_the_client_and_the_rest_says_why_not(client):
    with Client(client.scheduler.address, set_as_default=False) as brief:
        post = HDPHMM().fit(dask.delayed(series(200)), chains=1, client=brief, **QUICK)
    assert len(post.states) == 200 and len(post.summary()) > 1 and "200" in repr(post)
    assert post.paths().shape == (1, 6, 200) and post.segments().steps.sum() == 200 and not post.diagnose().ok
    with pytest.raises(DataError, match="now closed"):
        post.probabilities  # noqa: B018
    with pytest.raises(ModelError, match="closed"):
        HDPHMM().fit(series(200), client=brief)


def test_bad_input_is_refused_with_its_cause(client):
    with pytest.raises(ModelError, match=r"distributed\.Client"):
        HDPHMM().fit(series(50), client="a scheduler")
    with pytest.raises(DataError, match="Pass client="):
        HDPHMM().fit([dask.delayed(series)(50)])
    with pytest.raises(DataError, match="infinite value at sequence 1, row 1"):
        HDPHMM().fit([dask.delayed(np.array)(own) for own in ([0.0, 1.0], [2.0, np.inf])], client=client)


@pytest.mark.usefixtures("short_blocks", "short_windows")
@pytest.mark.parametrize("sampler", ["beam", "direct"])
def test_a_value_that_only_the_encoding_refuses_is_placed(client, sampler):
    counts = pd.Series(np.arange(5_000.0) % 7, pd.date_range("2020", periods=5_000), name="calls")
    data = {
        "good": dask.delayed(counts[:300]),
        "bad": dask.delayed(counts.mask(counts.index == "2030-01-02", 2.5)),
    }
    with pytest.raises(DataError, match=r"sequence 'bad', row 3654 \(2030-01-02\), column 'calls' holds 2.5"):
        HDPHMM(Poisson()).fit(data, sampler, client=client, **QUICK)


def test_data_that_must_be_whole_and_fit_on_no_worker_are_refused(client, monkeypatch):
    monkeypatch.setattr(client, "scheduler_info", lambda: {"workers": {"one": {"memory_limit": 10_000}}})
    with pytest.raises(ModelError, match="chains with sampler='direct' cannot be spread"):
        HDPHMM().fit(dask.delayed(series)(400), "direct", client=client, **QUICK)


def test_a_call_that_is_always_lost_ends_in_an_error(client, monkeypatch):
    def cancelled(client, address):
        future = sent(0)(client, address)
        client.cancel(future)
        return future

    monkeypatch.setattr(residents, "_ATTEMPTS", 2)
    with pytest.raises(ModelError, match="lost the same step"):
        Residents(client, [cancelled], thread_addresses(client)).call([(0, abs)])


@pytest.fixture
def patient_lines(monkeypatch):
    """Keeps a slow machine from sending a call as a task."""
    monkeypatch.setattr(lines, "_QUIET_SECONDS", 1e6)
    monkeypatch.setattr(lines, "_CONNECT_SECONDS", 300)


def tasks_among(calls):
    return sum(getattr(own, "func", None) is lines._answer_as_task for own in calls)


@pytest.mark.usefixtures("patient_lines")
@pytest.mark.parametrize("bar", [None, "gateway", "encryption", "direct_to_workers", "deserializers"])
def test_short_calls_pass_the_scheduler_by_if_they_may(client, monkeypatch, calls, bar):
    options = {"direct_to_workers": False} if bar == "direct_to_workers" else {}
    with Client(client.scheduler.address, set_as_default=False, **options) as own:
        connect, addresses = own.rpc.connect, thread_addresses(own)

        async def refuse(address, *rest):
            if address in addresses:
                raise OSError
            return await connect(address, *rest)

        if bar == "gateway":
            monkeypatch.setattr(own.rpc, "connect", refuse)
        elif bar == "deserializers":
            monkeypatch.setattr(own.rpc, "deserializers", ["dask", "msgpack"])
        elif bar == "encryption":  # The connections to the scheduler are open by now.
            monkeypatch.setitem(own.rpc.connection_args, "require_encryption", True)
        held = ResidentsOnLines(own, [sent(6), sent(8)], addresses)
        results = [held.call([(0, partial(pow, n)), (1, str)]) for n in range(3)]
        assert results == [[0, "8"], [1, "8"], [64, "8"]] and tasks_among(calls) == (6 if bar else 2)
        with pytest.raises(TypeError, match="has no len"):
            held.call([(0, len)])
        held.close()


@pytest.mark.usefixtures("patient_lines")
def test_a_line_is_dropped_once_the_scheduler_gives_its_worker_up(client, monkeypatch, calls, tmp_path):
    async def nthreads():
        return {} if (tmp_path / "called").exists() else threads

    def frozen_the_first_time(value):
        try:
            (tmp_path / "called").touch(exist_ok=False)
        except FileExistsError:
            return value
        for _ in range(6_000):
            time.sleep(0.0 if (tmp_path / "thawed").exists() else 0.01)

    held, threads = ResidentsOnLines(client, [sent(6)], thread_addresses(client)), client.nthreads()
    held.call([(0, abs)])
    monkeypatch.setattr(lines, "_SILENT_SECONDS", 0.01)
    monkeypatch.setattr(client, "nthreads", nthreads)
    assert held.call([(0, frozen_the_first_time)]) == [6] and tasks_among(calls) == 2
    (tmp_path / "thawed").touch()
    held.close()


def test_ctrl_c_gives_the_draws_so_far_and_frees_the_workers(client, monkeypatch):
    advance, fit = Runner.advance, partial(HDPHMM().fit, series(400), chains=2, **QUICK)

    def interrupt(self, problem, chain, draws, thin, stride):
        if stride and draws > 1:
            raise KeyboardInterrupt
        return advance(self, problem, chain, draws, thin, stride)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "advance", interrupt)
        post = fit(client=client)
    assert post.run.draws == 1
    for _ in range(600):  # The scheduler frees them in its own time.
        if not (held := [key for key, holders in client.who_has().items() if "Home" in key and holders]):
            break
        time.sleep(0.05)
    assert not held
    assert_same_draws(post.resume(progress=False), fit())


@pytest.mark.usefixtures("short_blocks", "short_windows")
@pytest.mark.parametrize(("spreads", "read"), [(False, False), (True, False), (True, True)])
def test_a_killed_worker_changes_no_draw(client, monkeypatch, spreads, read):
    monkeypatch.setattr(runner, "LEAST_SPREAD", 0 if spreads else 10**6)
    client.wait_for_workers(2, timeout=300)
    kind, processes = ResidentsOnLines if spreads else Residents, client.run(os.getpid)
    before, call, count = set(client.nthreads()), kind.call, iter(range(10**6))

    def die_on(addresses, function, value):
        if os.getpid() in map(processes.get, addresses):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(value)

    def kill_in_mid_call(self, calls):
        if calls and next(count) == 4:
            (number, function), holders = calls[0], client.who_has(list(self._futures.values()))
            calls = [(number, partial(die_on, holders[self._futures[number].key], function)), *calls[1:]]
        return call(self, calls)

    monkeypatch.setattr(kind, "call", kill_in_mid_call)
    fit = partial(
        HDPHMM(StudentT() if read else Gaussian(), likelihood_weight=1.0).fit,
        chains=2 - read,
        init=np.arange(900) // 300,
        **QUICK,
    )
    data = [dask.delayed(series)(300, seed) for seed in range(3)]
    post = fit(data if read else dask.compute(*data, scheduler="sync"), client=client)
    assert before - set(client.nthreads())
    assert_same_draws(post, fit([series(300, seed) for seed in range(3)]))

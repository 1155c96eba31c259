import errno
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import hdphmm as package
from hdphmm import HDPHMM
from hdphmm.cli import build_parser, results
from hdphmm.cli.findings import Findings
from hdphmm.cli.folder import Record
from hdphmm.cli.modelling import build_model
from hdphmm.cli.steps import Steps
from hdphmm.data import as_sequences
from hdphmm.samplers import runner


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def states(folder="out"):
    return pd.read_csv(Path(folder, "states.csv"))


@pytest.fixture
def stop_at(monkeypatch):
    """Raises an error in the sampler, once it has made so many draws per chain."""

    def arm(draws, error):
        advance = runner.advance_chain

        def stopping(problem, chain, *rest):
            if len(chain.trace) >= draws:
                monkeypatch.setattr(runner, "advance_chain", advance)
                raise error
            return advance(problem, chain, *rest)

        monkeypatch.setattr(runner, "advance_chain", stopping)
        monkeypatch.setattr(runner, "_ROUND_SECONDS", 0.0)
        monkeypatch.setattr("hdphmm.posterior.resuming.LEAST_SECONDS", 0.0)

    return arm


def test_the_files_hold_what_python_gives(fit, river, truth):
    status, out, _ = fit("river.csv", "--probabilities")
    assert status == 0 and "Features: 'flow'.\nTime: 'day'." in out and "2 regimes" in out
    assert states()["state"].tolist() == truth.tolist() and states()["day"].equals(river["day"])
    post = package.HDPHMM().fit(river["flow"], chains=2, warmup=10, draws=15, seed=1, progress=False)
    np.testing.assert_array_equal(package.load("out/fit.nc").paths(), post.paths())
    np.testing.assert_allclose(
        pd.read_csv("out/probabilities.csv").iloc[:, 1:], post.probabilities, atol=1e-6
    )
    np.testing.assert_allclose(states()["probability"], post.probabilities.max(axis=1), atol=1e-6)
    np.testing.assert_allclose(pd.read_csv("out/summary.csv", index_col="state"), post.summary())
    assert pd.read_csv("out/segments.csv").iloc[1].tolist() == [1, "2024-02-10", "2024-03-30", 50]


def test_the_printed_seed_repeats_the_fit(hdphmm, river):
    short = ("fit", "river.csv", "--no-report", "--chains", 1, "--warmup", 0, "--draws", 3)
    seed = re.search(r"Seed: (\d+)", hdphmm(*short).out)[1]
    hdphmm(*short, "--seed", seed, "--out", "again")
    assert contents("hdphmm-fit")["summary.csv"] == contents("again")["summary.csv"]


def test_rows_keep_the_files_order_and_a_column_called_state_keeps_apart(fit, river, truth):
    table = pd.concat([river.assign(state=name, truth=truth) for name in ("Ohio", "Utah")]).sample(
        frac=1, random_state=0
    )
    table.to_csv("long.csv", index=False)
    assert fit("long.csv", "--sequence", "state", "--columns", "flow").status == 0
    assert states().iloc[:, :3].to_numpy().tolist() == table[["state", "day", "truth"]].to_numpy().tolist()
    assert list(states()) == ["state (input)", "day", "state", "probability"]


def test_known_labels_follow_their_rows_and_are_no_feature(fit, river, truth):
    river.assign(mark=pd.Series({5: 9.5, 60: 2.5}))[::-1].to_csv("marked.csv", index=False)
    outcome = fit("marked.csv", "--known", "mark")
    assert "Features: 'flow'.\n" in outcome.out and states()["state"].tolist() == (1 - truth[::-1]).tolist()
    assert pd.read_csv("out/summary.csv")["known as"].tolist() == [2.5, 9.5]


TABLE = pd.DataFrame(
    {"x": [0.5, 1.5, 0.1], "y": [2.0, 1.5, 7.0], "n": [3, 6, 2], "sky": ["sun", "rain", "sun"]}
)


@pytest.mark.parametrize(
    ("columns", "flags", "expected"),
    [
        (
            "x y",
            "--covariance shared --mean -1 2 --dof 5",
            package.Gaussian(covariance="shared", mean=[-1.0, 2.0], dof=5.0),
        ),
        ("x y", "-e AutoRegressive --order 2 --covariates y", package.AutoRegressive(2, covariates=("y",))),
        ("x", "-e mixture --components 4 --scale 2", package.Mixture(4, scale=2.0)),
        ("n", "-e categorical --symbols 2,3 6 7", package.Categorical(symbols=[2, 3, 6, 7])),
        ("sky", "--symbols sun,rain,fog", package.Categorical(symbols=["sun", "rain", "fog"])),
        (
            "x y n sky",
            "-e n=poisson -e student-t --df 3 --rate 2",
            package.Independent(
                {
                    "n": package.Poisson(rate=2.0),
                    ("x", "y"): package.StudentT(df=3.0),
                    "sky": package.Categorical(),
                }
            ),
        ),
    ],
)
def test_flags_describe_the_model(columns, flags, expected):
    common = "fit f --alpha 2 --gamma gamma:2,0.5 --kappa lognormal:30,1 --likelihood-weight 0.5"
    model, _ = build_model(
        build_parser().parse_args(f"{common} {flags}".split()), as_sequences(TABLE[columns.split()])
    )
    assert repr(model) == repr(
        package.HDPHMM(expected, 2.0, package.Gamma(2.0, 0.5), package.LogNormal(30.0, 1.0), 0.5)
    )


def test_only_what_varies_like_counts_gets_the_hint():
    rng, arguments = np.random.default_rng(0), build_parser().parse_args(["fit", "f"])
    table = pd.DataFrame(
        {"calls": rng.poisson(np.repeat([5, 30], 50)), "flow": rng.normal(900, 150, 100).round()}
    )
    assert "in 'calls' are counts" in build_model(arguments, as_sequences(table))[1][-1]


def test_results_are_replaced_only_when_asked_and_other_files_never(fit, river, monkeypatch):
    fit("river.csv", "--probabilities")
    Path("out/notes.txt").write_text("mine")
    before = contents()
    with monkeypatch.context() as patch:
        patch.delattr(package.HDPHMM, "fit")
        fit("river.csv").assert_refused("states.csv", "--overwrite")
    fit("out/states.csv", "--overwrite").assert_refused("an input")
    fit("river.csv", "--overwrite", "--emission", "poisson").assert_refused("row 0")
    assert contents() == before
    assert fit("river.csv", "--overwrite", "--seed", 2).status == 0
    assert contents().keys() == before.keys() - {"probabilities.csv"}
    assert contents()["summary.csv"] != before["summary.csv"] and contents()["notes.txt"] == b"mine"


def test_a_failed_step_costs_no_other_and_resume_makes_up_for_it(hdphmm, fit, river, monkeypatch):
    def fill_disk(table, path, write=results.write_csv):
        write(table, path)
        if "states" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(results, "write_csv", fill_disk)
        fit("river.csv").assert_refused("states.csv", "No space", "hdphmm resume out")
    assert contents().keys() == {"fit.nc", "fit.json", "segments.csv", "summary.csv", "transitions.csv"}
    assert hdphmm("resume", "out", "--no-report").status == 0 and len(states()) == len(river)


def test_ctrl_c_keeps_the_draws_and_resume_finishes_the_same_fit(hdphmm, fit, river, truth, stop_at):
    fit("river.csv", "--out", "whole")
    stop_at(5, KeyboardInterrupt)
    status, _, err = fit("river.csv")
    assert status == 130 and "hdphmm resume" in err and states()["state"].tolist() == truth.tolist()
    assert 5 <= package.load("out/fit.nc").run.draws < 15
    assert hdphmm("resume", "out", "--no-report").status == 0
    assert contents()["summary.csv"] == contents("whole")["summary.csv"]
    assert hdphmm("resume", "out", "--draws", 3, "--out", "longer", "--no-report").status == 0
    assert [package.load(f"{name}/fit.nc").run.draws for name in ("out", "longer")] == [15, 18]


def test_ctrl_c_before_the_first_draw_leaves_nothing(fit, river, stop_at):
    stop_at(0, KeyboardInterrupt)
    assert fit("river.csv").status == 130 and not Path("out").exists()


def test_a_crash_spares_the_earlier_results_and_resume_finishes_the_new_fit(
    hdphmm, fit, river, stop_at, monkeypatch
):
    fit("river.csv", "--seed", 7)
    before = contents()
    monkeypatch.setattr("hdphmm.posterior.resuming._WORK_PER_WRITE", 0)
    stop_at(1, MemoryError)
    assert "hdphmm resume out" in fit("river.csv", "--overwrite", "--warmup", 1).err
    assert before.items() < contents().items()
    fit("river.csv").assert_refused("unfinished", "hdphmm resume out")
    assert hdphmm("resume", "out", "--no-report").status == 0
    assert contents().keys() == before.keys() and b"Seed: 1." in contents()["fit.json"]


def test_results_too_large_for_memory_are_refused_before_the_fit(fit, river, monkeypatch, tmp_path):
    monkeypatch.setenv("HDPHMM_MEMORY_GB", str(psutil.Process().memory_info().rss / 1e9 + 0.1))
    fit("river.csv", report=True).assert_refused("the report of 120 steps", "--no-report")
    assert not (tmp_path / "out").exists()


def test_the_memory_of_the_results_is_estimated():
    values = np.random.default_rng(0).normal(np.repeat([0.0, 9.0] * 50, 300)[:, None], size=(30_000, 3))
    post = HDPHMM().fit(values, chains=1, warmup=1, draws=2, seed=0, workers=1, progress=False)
    findings, data = Findings(post, Record()), post.run.problem.data
    _ = replace(post).check(draws=40)  # Loading kernels takes memory too.
    tracemalloc.start()
    _ = findings.steps.state_table(), post.check(draws=40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    estimate = results.results_bytes(data, True, 1) - results._LIBRARIES - results._PLOTTING
    assert peak < estimate < 3 * peak


def test_a_fitted_step_is_never_in_the_state_not_yet_seen():
    data, blocks = as_sequences([1.0, 2.0]), [(slice(None), np.array([[0.1, 0.3, 0.6], [0.7, 0.2, 0.1]]))]
    assert Steps.of(data, blocks, False).states.tolist() == [2, 0]
    steps = Steps.of(data, blocks, False, fitted=True)
    assert (steps.states.tolist(), steps.certainty.tolist()) == ([1, 0], [0.3, 0.7])

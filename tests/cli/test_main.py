import argparse
import inspect
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import hdphmm as package
from hdphmm.cli import build_parser
from hdphmm.cli.console import EMISSIONS
from hdphmm.data import ReadOptions

(COMMANDS,) = (own.choices for own in build_parser()._actions if isinstance(own, argparse._SubParsersAction))


def test_help_and_version_import_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hdphmm", "--version"]
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=Path(package.__file__).parents[1]
    )
    assert done.stdout == f"hdphmm {package.__version__}\n"
    assert "hdphmm.cli.fit" in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_has_help(hdphmm, name):
    assert hdphmm(name, "--help").status == 0
    assert [action.dest for action in COMMANDS[name]._actions if not action.help] == []


def test_no_command_shows_the_commands(hdphmm):
    status, _, err = hdphmm()
    assert status == 2 and all(name in err for name in COMMANDS)


def test_every_choice_has_a_flag():
    classes = [ReadOptions, package.HDPHMM, *(getattr(package, name) for name in EMISSIONS.values())]
    choices = {field.name for own in classes for field in fields(own)}
    choices |= set(inspect.signature(package.HDPHMM.fit).parameters)
    flags = {action.dest for action in COMMANDS["fit"]._actions}
    assert choices - flags == {"self", "data", "lengths", "progress", "checkpoint", "client"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], ["absent.csv"]),
        (["river.csv", "--columns", "flw"], ["'flw'", "'flow'"]),
        (["river.csv", "--draws", "many"], ["--draws", "hdphmm fit --help"]),
        (["river.csv", "--draws", "0"], ["draws", "at least 1"]),
        (["river.csv", "--seed", "-1"], ["seed"]),
        (["river.csv", "--emission", "normal"], ["gaussian"]),
        (["river.csv", "--emission", "poisson"], ["row 0", "'flow'"]),
        (["river.csv", "--emission", "depth=poisson"], ["'depth'", "--columns"]),
        (["river.csv", "-e", "ar", "-e", "gaussian"], ["two families"]),
        (["river.csv", "--order", "2"], ["--order needs --emission ar"]),
        (["river.csv", "--alpha", "gamma:1"], ["SHAPE,RATE"]),
        (["river.csv", "--kappa", "5", "--dwell", "5"], ["kappa", "dwell"]),
        (["river.csv", "--truncation", "5"], ["--sampler weak-limit"]),
        (["river.csv", "--likelihood-weight", "2"], ["--likelihood-weight", "at most 1"]),
        (["river.csv", "--covariates", "flow"], ["leaves none"]),
        (["river.csv", "--known", "nothing"], ["--known", "'nothing'"]),
        (["river.csv", "--draws", 10**12], ["GB of memory", "--thin 10"]),
        (["river.csv", "--out", "river.csv"], ["takes a folder"]),
        (["river.csv", "--out", "river.csv/below"], ["Cannot write"]),
        (["--columns", "flow", "river.csv"], ["before the options"]),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing_behind(fit, river, tmp_path, arguments, words):
    fit(*arguments).assert_refused(*words)
    assert [path.name for path in tmp_path.iterdir()] == ["river.csv"]


def test_a_fault_is_one_line_unless_a_traceback_is_asked_for(fit, river, monkeypatch):
    monkeypatch.setattr("hdphmm.cli.fit.build_model", lambda *_: 1 / 0)
    status, _, err = fit("river.csv")
    assert status == 1 and err.count("\n") == 1 and "ZeroDivisionError" in err
    monkeypatch.setenv("HDPHMM_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        fit("river.csv")


def test_the_demo_finds_a_turbulent_and_a_calm_market_and_runs_twice(hdphmm, fit, tmp_path):
    assert hdphmm("demo", "--draws", 5, "--no-report").status == 0
    status, out, _ = hdphmm("demo", "--draws", 100)
    assert status == 0 and str(Path("hdphmm-demo/states.png")) in out and "occupancy" in out
    assert Path("hdphmm-demo/states.png").read_bytes().startswith(b"\x89PNG")
    states = pd.read_csv("hdphmm-demo/states.csv", index_col="month")["state"]
    spread = pd.read_csv("hdphmm-demo/summary.csv", index_col="state")["sd"]
    assert spread[states["2008-10-01"]] > 1.8 * spread[states["2005-06-01"]]
    assert fit("hdphmm-demo/sp500.csv").status == 0
    hdphmm("demo", "--out", "out").assert_refused("--overwrite")

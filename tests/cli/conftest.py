from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from hdphmm.cli import main

SAMPLING = ("--chains", 2, "--warmup", 10, "--draws", 15, "--seed", 1, "--workers", 1, "--quiet")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *words):
        """One line that has these words, and a status other than 0."""
        assert self.status != 0
        (line,) = (line for line in self.err.splitlines() if "compiling" not in line)
        assert line.startswith("hdphmm: error:") and "fault in hdphmm" not in line
        assert [word for word in words if word not in line] == [], line


@pytest.fixture
def hdphmm(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HDPHMM_TRACEBACK", raising=False)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def fit(hdphmm):
    """Runs a short fit into the folder `out`. Later flags override the earlier ones."""

    def run(*arguments, report=False):
        files = next((i for i, own in enumerate(arguments) if str(own).startswith("-")), len(arguments))
        flags = (*SAMPLING, "--out", "out", *(() if report else ("--no-report",)))
        return hdphmm("fit", *arguments[:files], *flags, *arguments[files:])

    return run


@pytest.fixture
def truth():
    return np.repeat([0, 1, 0], [40, 50, 30])


@pytest.fixture
def river(tmp_path, truth):
    """The table in river.csv."""
    days = pd.date_range("2024-01-01", periods=len(truth)).strftime("%Y-%m-%d")
    table = pd.DataFrame({"day": days, "flow": np.random.default_rng(0).normal(20 + 15.0 * truth).round(3)})
    table.to_csv(tmp_path / "river.csv", index=False)
    return table

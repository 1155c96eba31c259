"""The command line on a large file: the CPU time of reading and writing against that of the fit, and memory.

python -m benchmarks.files [--rows 1000000] [any flags of hdphmm fit]
"""

import argparse
import contextlib
import io
import math
import resource
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import hdphmm
from hdphmm import cli, data
from hdphmm.cli import results
from hdphmm.posterior import storage
from hdphmm.samplers.memory import fit_bytes

SECONDS = Counter()
STAGES = {
    "reading the file": (data, "read_tables"),
    "the fit": (hdphmm.HDPHMM, "fit"),
    "checkpoints and the saved fit": (storage, "write"),
    "writing the CSV files": (results, "write_csv"),
    "the report, with its predictive checks": (results, "_write_report"),
    "decoding, diagnostics and the picture": (results, "deliver"),
}


def timed(stage, function):
    """Count a function's time under `stage`, less that of the stages inside it."""

    def call(*arguments, **keywords):
        began = time.process_time() - SECONDS.total()
        try:
            return function(*arguments, **keywords)
        finally:
            SECONDS[stage] += time.process_time() - SECONDS.total() - began

    return call


def write_sample(path, rows):
    """Three columns under a time stamp, in five states that last about 200 steps."""
    rng = np.random.default_rng(0)
    states = rng.integers(5, size=rows)[np.cumsum(rng.random(rows) < 1 / 200)]
    values = rng.normal(rng.normal(0, 3, (5, 3))[states]).round(4)
    times = pd.date_range("2024-01-01", periods=rows, freq="s", name="time")
    data.write_csv(pd.DataFrame(values, times, list("xyz")), path)


def run(folder, rows, flags):
    path = Path(folder, f"{rows}.csv")
    write_sample(path, rows)
    SECONDS.clear()
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(["fit", str(path), "--out", folder, "--overwrite", "--seed", "0", "--quiet", *flags]):
            sys.exit("The command failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments, flags = parser.parse_known_args()
    for stage, (owner, name) in STAGES.items():
        setattr(owner, name, timed(stage, getattr(owner, name)))
    with TemporaryDirectory() as folder:
        run(folder, 5_000, ["--draws", "20", "--warmup", "5"])  # Imports and compilation are not counted.
        before = psutil.Process().memory_info().rss
        run(folder, arguments.rows, flags)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        done = hdphmm.load(Path(folder, "fit.nc")).run
    print(f"{arguments.rows:,} rows × 3 columns, {len(done.chains)} chains × {done.draws} draws\n")
    print("| stage | CPU seconds |\n| --- | --- |")
    for stage in STAGES:
        print(f"| {stage} | {SECONDS[stage]:.2f} |")
    estimate = fit_bytes(done.problem.data, hdphmm.Gaussian(), len(done.chains), done.draws, None, math.inf)
    print(
        f"\nThe whole command's peak memory rose by {(peak - before) / 1e6:.0f} MB. "
        f"The estimate for the fit alone was {sum(estimate.values()) / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    main()

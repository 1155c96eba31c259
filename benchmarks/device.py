"""The time of one chain's sweep on a JAX device, against the compiled path on one CPU core and jax-moseq.

python -m benchmarks.device [--device gpu] [--steps 10000000] [--chains 1 4] [--sweeps 100] [--moseq PYTHON]

The data are of workload L's kind, and chains start at the true path. Sweeps are kept ones, so they include
split–merge and the storing of draws. They are made twice, and timed when every shape has been compiled.
The core and jax-moseq make a tenth as many.
Times are by the wall clock, as a device's work is no CPU time, so the machine must be quiet. The host's share
is its CPU time outside JAX's calls, which no card can shorten.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.speed import run_peer, table
from benchmarks.workloads import hamming_error, sticky_workload
from hdphmm import AutoRegressive, Gaussian, ModelError
from hdphmm.data import as_sequences
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.beam import default_cap
from hdphmm.samplers.jax_runner import DeviceRunner
from hdphmm.samplers.jax_shard import DeviceData, find_device
from hdphmm.samplers.paths import expand_runs
from hdphmm.samplers.run import Problem
from hdphmm.samplers.runner import Runner
from hdphmm.samplers.split_merge import default_rate
from hdphmm.samplers.sweep import Sampler


def measure(problem, truth, chains, sweeps):
    """Seconds per chain and sweep, in all and on the host; the chains in a call; and a path's Hamming error."""

    def timed_call(self, works, redraw=DeviceData.redraw):
        began = time.process_time()
        results = redraw(self, works)
        calls.append((time.process_time() - began, len(works)))
        return results

    with (DeviceRunner if problem.device else Runner)(problem, chains, 0, 1, False) as runner:
        start, calls = runner.warm_up(problem, chains, 2, truth, False, np.random.SeedSequence(0)), []
        runner.sample(start, sweeps)
        with patch.object(DeviceData, "redraw", timed_call):
            wall, processor = time.perf_counter(), time.process_time()
            run = runner.sample(start, sweeps)
            wall, processor = time.perf_counter() - wall, time.process_time() - processor
    inside, sizes = np.array(calls or [(0.0, 1)]).T
    error = hamming_error(truth, expand_runs(run.chains[0].runs))
    return wall / (chains * sweeps), (processor - inside.sum()) / (chains * sweeps), sizes.mean(), error


def moseq_seconds(options, workload, sweeps):
    """Its wall time per sweep, or NaN if it fails. Its chains could only take turns, so one is timed."""
    try:
        with patch.dict(os.environ, MOSEQ_DEVICE=options.device):
            return run_peer(options.moseq, "peer_moseq.py", workload, sweeps)["wall"] / sweeps
    except subprocess.CalledProcessError as error:
        print("jax-moseq failed:", *error.stderr.decode().splitlines()[-1:], file=sys.stderr)
        return np.nan


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in (("device", "gpu"), ("steps", 10_000_000), ("sweeps", 100)):
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--chains", type=int, nargs="+", default=[1])
    parser.add_argument("--split-merge", type=float, help="proposals per sweep; by default as in a fit")
    parser.add_argument("--moseq", metavar="PYTHON", help="an interpreter that has jax-moseq")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # jax-moseq needs the same card's memory.
    try:
        kind = find_device(options.device).device_kind
    except ModelError as error:
        sys.exit(f"Skipped: {error}")
    workload = sticky_workload(options.steps, 10, 12, 1.0, np.random.default_rng(0))
    few = max(options.sweeps // 10, 1)
    peer = moseq_seconds(options, workload, few) if options.moseq else None
    data, truth = (
        as_sequences(workload.data),
        np.unique(workload.path, return_inverse=True)[1].astype(np.int32),
    )
    rate = default_rate(len(data)) if options.split_merge is None else options.split_merge
    sampler = Sampler("beam", TransitionPrior(), default_cap(len(data)), rate)

    def report(label, problem, chains, baseline=None):
        seconds, host, together, error = measure(
            problem, truth, chains, options.sweeps if problem.device else few
        )
        figures = (
            f"{seconds * 1e3:.1f} | {host * 1e3:.1f} | {(baseline or seconds) / seconds:.2f}× | {error:.4f}"
        )
        print(f"| {label} | {chains} | {together:.1f} | {figures} |", flush=True)
        return seconds

    table(f"{len(data):,} steps", "chains", "in a call", "sweep, ms", "host, ms", "speed-up", "Hamming error")
    problem = Problem(data, Gaussian().bind(data), sampler)
    compiled = report("compiled, one core", problem, 1)
    for chains in options.chains:
        report(f"JAX, {kind}", replace(problem, device=options.device), chains, compiled)
    if peer is not None:
        print(f"| jax-moseq, AR(1), {kind} | 1 | 1.0 | {peer * 1e3:.1f} | | 1.00× | |")
        problem = Problem(data, AutoRegressive(order=1).bind(data), sampler, device=options.device)
        for chains in options.chains:
            report(f"JAX, AR(1), {kind}", problem, chains, peer)


if __name__ == "__main__":
    main()

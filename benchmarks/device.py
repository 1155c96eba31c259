"""The time of one sweep on a JAX device, against the compiled path on one CPU core.

Usage: python -m benchmarks.device [--device gpu] [--steps 10000000] [--sweeps 9]

The data are of workload L's kind, and chains start at the true path. Times are medians by the wall clock,
as a device's work is no CPU time, so the machine must be quiet.
"""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks.workloads import hamming_error, sticky_workload
from hdphmm import Gaussian, ModelError
from hdphmm.data import as_sequences
from hdphmm.models.transitions import TransitionPrior
from hdphmm.samplers.beam import beam_step, default_cap
from hdphmm.samplers.jax_shard import find_device
from hdphmm.samplers.run import Problem
from hdphmm.samplers.split_merge import default_rate
from hdphmm.samplers.sweep import Sampler


def measure(problem, truth, sweeps):
    """Seconds for the first path step, a later one, and a whole sweep; and the last path's Hamming error."""
    shard, sampler, rng = problem.shard(), problem.sampler, np.random.default_rng(0)
    state, seconds = sampler.start(shard, truth, rng), []
    for _ in range(1 + sweeps):
        began = time.perf_counter()
        state = beam_step(state, shard, sampler.prior, sampler.cap, rng)
        redrawn = time.perf_counter()
        state = sampler.update_rest(state, shard, rng)
        seconds.append((redrawn - began, time.perf_counter() - redrawn))
    # Split–merge costs much in some sweeps and nothing in others, so its share is a mean.
    path_steps, rests = np.array(seconds[1:]).T
    path_step = np.median(path_steps)
    return seconds[0][0], path_step, path_step + rests.mean(), hamming_error(truth, shard.path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("device", "gpu"), ("steps", 10_000_000), ("sweeps", 9)):
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    try:
        kind = find_device(options.device).device_kind
    except ModelError as error:
        sys.exit(f"Skipped: {error}")
    workload = sticky_workload(options.steps, 10, 12, 1.0, np.random.default_rng(0))
    data, truth = as_sequences(workload.data), np.unique(workload.path, return_inverse=True)[1]
    sampler = Sampler("beam", TransitionPrior(), default_cap(len(data)), default_rate(len(data)))
    problem = Problem(data, Gaussian().bind(data), sampler)
    results = {
        "compiled, one core": measure(problem, truth, options.sweeps),
        f"JAX, {kind}": measure(replace(problem, device=options.device), truth, options.sweeps),
    }
    print(f"| {len(data):,} steps | first path step, s | path step, s | sweep, s | Hamming error |")
    print("| --- | --- | --- | --- | --- |")
    for name, figures in results.items():
        print(f"| {name} | {' | '.join(f'{figure:.3g}' for figure in figures)} |")
    _, path_step, sweep, _ = np.divide(*results.values())
    print(f"| speed-up | | {path_step:.3g}× | {sweep:.3g}× | |")


if __name__ == "__main__":
    main()

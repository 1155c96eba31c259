"""What a Dask cluster adds to a sweep, on worker processes of this machine.

A sweep's time is the slope between a short and a long `resume`, which leaves out sending the data. The overhead
of a spread sweep is measured where there is next to nothing to compute, and the driver's share on long data.

    python -m benchmarks.cluster [--workers 2] [--steps 1000000]
"""

import argparse
import time
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
from distributed import Client, LocalCluster

import hdphmm
from benchmarks.workloads import sticky_workload
from hdphmm.samplers.cluster import runner


def settled(steps, chains, block=None):
    """A fit of 10 dimensions and 12 states, started from the true path."""
    workload = sticky_workload(steps, 10, 12, 1.0, np.random.default_rng(0))
    model = hdphmm.HDPHMM(likelihood_weight=1.0)
    post = model.fit(
        workload.data, chains=chains, warmup=2, draws=1, seed=0, init=workload.path, progress=False
    )
    if block is None:
        return post
    return hdphmm.Posterior(replace(post.run, problem=replace(post.run.problem, block=block)))


def per_sweep(post, sweeps, **options):
    """The wall time and this process's CPU time of one sweep of all the chains, in ms."""
    times = []
    for draws in (2, 2, 2 + sweeps):  # The first loads the kernels.
        began = np.array([time.perf_counter(), time.process_time()])
        post.resume(draws, progress=False, **options)
        times.append([time.perf_counter(), time.process_time()] - began)
    return 1e3 * (times[2] - times[1]) / sweeps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=1_000_000)
    given = parser.parse_args()
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    cases = [
        ("whole", settled(10_000, given.workers), 1_500),
        ("spread", settled(2_048 * given.workers, 1, block=128), 200),
        ("spread", settled(given.steps, 1), 30),
    ]
    print("| layout | chains | steps | one thread here, ms | cluster, ms | driver and scheduler, CPU ms |")
    print("| --- " + "| ---: " * 5 + "|")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=given.workers, **settings) as cluster, Client(cluster) as client:
        for layout, post, sweeps in cases:
            here = per_sweep(post, sweeps, workers=1)[1]
            with mock.patch.object(runner, "LEAST_SPREAD", 0):
                wall, driver = per_sweep(post, sweeps, client=client)
            size = f"{len(post.run.chains)} | {len(post.run.problem.data):,}"
            print(f"| {layout} | {size} | {here:.2f} | {wall:.2f} | {driver:.2f} |", flush=True)


if __name__ == "__main__":
    main()

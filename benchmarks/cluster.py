"""What a Dask cluster costs, on worker processes of this machine. The data have 10 columns and 12 states.

sweeps: a sweep's time is the slope between a short and a long `resume`, which leaves out sending the data. The
trip of a spread sweep is its time where there is next to nothing to compute, and the driver's share is its CPU
time on long data, less that of the trip. Workers that each have a core would take
trip + driver's share + the rest / workers, and the last table solves that for the length at which they win.

memory: each process's peak in a whole fit of data that the workers read, with its results.

    python -m benchmarks.cluster sweeps [--workers 2] [--steps 1000000]
    python -m benchmarks.cluster memory [--workers 4] [--steps 4000000]
"""

import argparse
import time
import warnings
from dataclasses import replace
from unittest import mock

import dask
import numpy as np
from distributed import Client, LocalCluster

import hdphmm
from benchmarks.scale import COLUMNS, STATES, in_new_process, load_kernels, peak_bytes, results
from benchmarks.workloads import gaussian_workload, separated_means, sticky_matrix
from hdphmm.samplers.cluster import runner

PIECE = 100_000


def piece(number, steps):
    """One sequence. All have the same states."""
    means = separated_means(STATES, COLUMNS, 1.0, np.random.default_rng(0))
    return gaussian_workload(steps, sticky_matrix(STATES, 0.98), means, np.random.default_rng([1, number]))


def read(number, steps):
    return piece(number, steps).data


def settled(steps, chains, client=None):
    """A fit that started from the true path. With a client, its workers read the data."""
    workload, model = piece(0, steps), hdphmm.HDPHMM(likelihood_weight=1.0)
    data = workload.data if client is None else dask.delayed(read)(0, steps)
    options = {"warmup": 2, "draws": 1, "seed": 0, "progress": False}
    return model.fit(data, chains=chains, init=workload.path, client=client, **options)


def per_sweep(post, sweeps, **options):
    """The wall time and this process's CPU time of one sweep of all the chains, in ms."""
    times = []
    for draws in (2, 2, 2 + sweeps):  # The first loads the kernels.
        began = np.array([time.perf_counter(), time.process_time()])
        post.resume(draws, progress=False, **options)
        times.append([time.perf_counter(), time.process_time()] - began)
    return 1e3 * (times[2] - times[1]) / sweeps


def sweeps(client, workers, steps):
    def row(layout, post, count, here=None):
        here = here or per_sweep(post, count, workers=1)[1]
        with mock.patch.object(runner, "LEAST_SPREAD", 0):
            wall, driver = per_sweep(post, count, client=client)
        size = f"{len(post.run.chains)} | {len(post.run.problem.data):,}"
        print(f"| {layout} | {size} | {here:.2f} | {wall:.2f} | {driver:.2f} |", flush=True)
        return here, wall, driver

    print("| layout | chains | steps | one thread here, ms | cluster, ms | driver and scheduler, CPU ms |")
    print("| --- " + "| ---: " * 5 + "|")
    row("whole", settled(10_000, workers), 2_000)
    short = settled(512 * workers, 1).run
    short = hdphmm.Posterior(replace(short, problem=replace(short.problem, block=32)))
    _, trip, sending = row("spread", short, 1_000)
    here, _, driver = row("spread", settled(steps, 1), 100)
    row("spread, read by the workers", settled(steps, 1, client), 100, here)
    share = (driver - sending) / here
    print(
        f"\nThe trip takes {trip:.1f} ms, and the driver's share is {share:.0%} of a local sweep. Inferred:\n"
    )
    print(f"| workers | beat one thread from, steps | speed-up at {steps:,} steps |\n" + "| ---: " * 3 + "|")
    for count in (2, 4, 8, 16):
        # Messages go one after another, so the driver's part of the trip grows with the workers.
        fixed, left = trip + sending * (count / workers - 1), share + (1 - share) / count
        least = f"{round(fixed / (1 - left) / here * steps, -3):,.0f}" if left < 1 else "never"
        print(f"| {count} | {least} | {here / (fixed + left * here):.1f} |")


def idle_peak():
    load_kernels()
    return peak_bytes()


def memory(client, workers, steps):
    idle, before = idle_peak(), client.run(idle_peak)
    data, began = [dask.delayed(read)(number, PIECE) for number in range(steps // PIECE)], time.perf_counter()
    post = hdphmm.HDPHMM().fit(data, chains=1, warmup=4, draws=4, seed=0, client=client, progress=False)
    results(post)
    size, seconds = 8e-6 * COLUMNS * PIECE * len(data), time.perf_counter() - began
    print(f"{size:.0f} MB of data on {workers} workers: {len(post.summary())} states in {seconds:.0f} s.\n")
    print("| process | after a small fit, MB | peak, MB | added, MB |\n| --- " + "| ---: " * 3 + "|")
    peaks = {"driver and scheduler": (idle, peak_bytes())}
    for number, (address, peak) in enumerate(client.run(peak_bytes).items(), 1):
        peaks[f"worker {number}"] = before[address], peak
    for name, (low, high) in peaks.items():
        print(f"| {name} | {low / 1e6:.0f} | {high / 1e6:.0f} | {(high - low) / 1e6:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_subparsers(required=True)
    for table, workers, steps in ((sweeps, 2, 10**6), (memory, 4, 4 * 10**6)):
        own = tables.add_parser(table.__name__)
        own.add_argument("--workers", type=int, default=workers)
        own.add_argument("--steps", type=int, default=steps)
        own.set_defaults(table=table)
    given = parser.parse_args()
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    in_new_process(load_kernels)
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=given.workers, **settings) as cluster, Client(cluster) as client:
        given.table(client, given.workers, given.steps)


if __name__ == "__main__":
    main()

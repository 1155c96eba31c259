"""Peak memory and time of a whole fit, with its states and summary, as a series of 10 dimensions grows.

Each size runs in a process of its own. The bound is three times the data plus 1 GB.

    python -m benchmarks.scale [STEPS ...] [--chains 4] [--workers N] [--draws 10]
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import hdphmm
from benchmarks.workloads import hamming_error, sticky_workload


def measure(steps, chains, workers, draws):
    """One row of the table. The process's peak includes the imports and the data themselves."""
    workload = sticky_workload(steps, 10, 12, 1.0, np.random.default_rng(0))
    data, truth = workload.data, workload.path[::100].copy()
    del workload
    options = {"warmup": draws, "draws": draws, "seed": 0, "workers": workers, "progress": False}
    hdphmm.HDPHMM().fit(data[:5_000], chains=1, **options).summary()  # Loads the kernels.
    began = time.process_time()
    post = hdphmm.HDPHMM().fit(data, chains=chains, **options)
    fitted = time.process_time()
    states, summary = post.states, post.summary()
    ended = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (
        f"| {steps:,} | {data.nbytes / 1e9:.3f} | {peak / 1e9:.2f} | {3 * data.nbytes / 1e9 + 1:.2f} "
        f"| {fitted - began:.1f} | {ended - fitted:.1f} | {(ended - began) / steps * 1e6:.1f} "
        f"| {len(summary)} | {hamming_error(truth, states[::100]):.4f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="*", default=[10**5, 10**6, 10**7])
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--draws", type=int, default=10, help="kept draws, and as many warm-up sweeps")
    given = parser.parse_args()
    print(
        "| steps | data, GB | peak, GB | bound, GB | fit, CPU s | results, CPU s | µs a step | states | error |"
    )
    print("| ---: " * 9 + "|")
    for steps in given.steps:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(measure, steps, given.chains, given.workers, given.draws).result(), flush=True)


if __name__ == "__main__":
    main()

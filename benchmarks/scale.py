"""Peak memory and time of a whole fit, with its results, as a series of 10 columns and 12 states grows.

Each size runs in a process of its own. The bound is three times the values plus 1 GB. The results are `states`,
`summary()`, `segments()` and `diagnose()`. More draws add at most 0.54 GB, which is the budget for stored ones.

    python -m benchmarks.scale [STEPS ...] [--frame] [--chains 4] [--workers N] [--draws 4]
"""

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import hdphmm
from benchmarks.workloads import hamming_error, sticky_workload

COLUMNS, STATES = 10, 12


def load_kernels():
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    data = sticky_workload(5_000, COLUMNS, STATES, 1.0, np.random.default_rng(0)).data
    results(hdphmm.HDPHMM().fit(data, chains=1, warmup=4, draws=4, seed=0, progress=False))


def results(post):
    """Compute the usual results. Gives the states."""
    post.summary(), post.segments(), post.diagnose()
    return post.states


def peak_bytes():
    """The most that this process has held, with the imports."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(steps, given):
    """One row of the table. The peak includes the data themselves."""
    load_kernels()
    workload = sticky_workload(steps, COLUMNS, STATES, 1.0, np.random.default_rng(0))
    data, truth, size = workload.data, workload.path.astype(np.int8), workload.data.nbytes / 1e9
    del workload
    if given.frame:
        data = pd.DataFrame(dict(enumerate(data.T)), pd.date_range("2020", periods=steps, freq="s"))
    options = {"warmup": given.draws, "draws": given.draws, "workers": given.workers, "progress": False}
    began = time.process_time()
    post = hdphmm.HDPHMM().fit(data, chains=given.chains, seed=0, **options)
    fitted = time.process_time()
    states = np.asarray(results(post))
    ended, peak = time.process_time(), peak_bytes() / 1e9
    return (
        f"| {'DataFrame' if given.frame else 'array'} | {steps:,} | {size:.3f} | {peak:.2f} | {3 * size + 1:.2f} "
        f"| {fitted - began:.1f} | {ended - fitted:.1f} | {(ended - began) / steps * 1e6:.1f} "
        f"| {len(post.summary())} | {post.n_states.max()} | {hamming_error(truth[::10], states[::10]):.4f} |"
    )


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="*", default=[10**5, 10**6, 10**7])
    parser.add_argument("--frame", action="store_true", help="fit a DataFrame with dates, not an array")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--draws", type=int, default=4, help="kept draws, and as many warm-up sweeps")
    given = parser.parse_args()
    in_new_process(load_kernels)  # A process that has compiled them keeps the compiler's memory.
    print(
        "| input | steps | data, GB | peak, GB | bound, GB | fit, CPU s | results, CPU s | µs a step "
        "| states | most in a draw | error |"
    )
    print("| --- " + "| ---: " * 10 + "|")
    for steps in given.steps:
        print(in_new_process(measure, steps, given), flush=True)


if __name__ == "__main__":
    main()

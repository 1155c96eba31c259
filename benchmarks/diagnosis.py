"""How often default fits of S and M pass `diagnose()`, and what diagnostics, plots and storage cost on L.

python -m benchmarks.diagnosis [verdicts|costs]
"""

import io
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt

import hdphmm
from benchmarks.workloads import workload
from hdphmm.posterior.convergence import screen


def fit(name, seed):
    return hdphmm.HDPHMM().fit(workload(name, seed).data, seed=seed, progress=False, workers=1)


def verdicts():
    print(
        "| workload | fits | pass | of those, with a reservation | largest R-hat |\n| --- | --- | --- | --- | --- |"
    )
    for name, fits in (("S", 60), ("M", 20)):
        found = [fit(name, seed).diagnose() for seed in range(1_000, 1_000 + fits)]
        passed = [own for own in found if own.ok]
        rough = sum((own.table["status"] == "rough").any() for own in passed)
        worst = max(own.table["r_hat"].max() for own in found)
        print(f"| {name} | {fits} | {len(passed)} | {rough} | {worst:.2f} |", flush=True)


def drawn(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def calls(path):
    return {
        "the screen that ends a fit": lambda post: screen(post.run),
        "diagnose()": lambda post: post.diagnose(),
        "to_arviz()": lambda post: post.to_arviz(),
        "to_arviz(log_likelihood=True)": lambda post: post.to_arviz(log_likelihood=True),
        "to_arviz(posterior_predictive=True)": lambda post: post.to_arviz(posterior_predictive=True),
        "to_arviz(prior=True)": lambda post: post.to_arviz(prior=True),
        "to_arviz(parameters=True)": lambda post: post.to_arviz(parameters=True),
        "plot()": lambda post: drawn(post.plot()),
        "plot_n_states()": lambda post: drawn(post.plot_n_states()),
        "plot_transitions()": lambda post: drawn(post.plot_transitions()),
        "plot_dwell()": lambda post: drawn(post.plot_dwell()),
        "save()": lambda post: post.save(path),
        "load()": lambda _: hdphmm.load(path),
    }


def timed(call, *arguments):
    began = time.process_time()
    result = call(*arguments)
    return time.process_time() - began, result


def costs():
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder) / "fit.nc", fit("S", 0)
        for call in calls(path).values():  # Imports and compilation are paid here.
            call(small)
        whole, post = timed(fit, "L", 0)
        print(f"| call on L (the fit takes {whole:.0f} CPU s) | CPU s | share of the fit | peak MB |")
        print("| --- | --- | --- | --- |")
        for name, call in calls(path).items():
            # A copy has no cached labels, so each call pays for all that it needs.
            seconds = timed(call, replace(post))[0]
            tracemalloc.start()
            call(replace(post))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"| {name} | {seconds:.3f} | {seconds / whole:.1%} | {peak / 1e6:.0f} |", flush=True)
        print(f"\nThe saved file has {path.stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    for part in sys.argv[1:] or ("verdicts", "costs"):
        {"verdicts": verdicts, "costs": costs}[part]()

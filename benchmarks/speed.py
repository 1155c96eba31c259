"""Speed beside the peers, on one core, through `fit`.

python -m benchmarks.speed --pyhsmm PYTHON [--moseq PYTHON] [sweeps] [effective] [answer] [start] [cores] ...

Each peer lives in its own environment, whose interpreter is given as an option; docs/benchmarks.md says how
to make them. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import hdphmm
from benchmarks.workloads import STANDARD, hamming_error, sticky_matrix, sticky_workload, workload

SWEEPS = {"S": 3_000, "M": 1_000, "L": 100}
REPEATS = 3


def timed(function, clock=time.process_time):
    began = clock()
    result = function()
    return clock() - began, result


def fit(data, draws, emission=None, **options):
    options = {"chains": 1, "seed": 0, "workers": 1, "progress": False} | options
    return hdphmm.HDPHMM(emission).fit(data, draws=draws, **options)


def sweep_seconds(case, draws, emission=None, **options):
    """The time of a whole `fit` from the true path, conversion and stored draws included, per sweep."""
    return timed(lambda: fit(case.data, draws, emission, init=case.path, warmup=0, **options))[0] / draws


def run_peer(python, script, case, sweeps, seed=0, from_truth=False):
    with tempfile.TemporaryDirectory() as folder:
        data, path, out = (str(Path(folder) / name) for name in ("data.npy", "path.npy", "out.npz"))
        np.save(data, case.data)
        np.save(path, case.path.astype(np.int32))
        command = [python, str(Path(__file__).with_name(script)), data, str(sweeps), str(seed), out]
        subprocess.run(command + [path] * from_truth, check=True, capture_output=True)
        return dict(np.load(out))


def table(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + " --- |" * len(columns))


def sweeps(options):
    table("workload", "pyhsmm, ms", "beam, ms", "ratio", "weak limit, ms", "ratio", "direct, ms", "ratio")
    for name in STANDARD:
        rows = []
        for case in (workload(name, options.seed + repeat) for repeat in range(REPEATS)):
            count = SWEEPS[name]
            peer = run_peer(options.pyhsmm, "peer_pyhsmm.py", case, count // 10)["seconds"] / (count // 10)
            samplers = (("beam", count), ("weak-limit", count // 2), ("direct", count // 5))
            rows.append([peer, *(sweep_seconds(case, draws, sampler=sampler) for sampler, draws in samplers)])
        peer, *ours = np.median(rows, axis=0) * 1e3
        print(
            f"| {name} | {peer:.1f} | " + " | ".join(f"{own:.3g} | {peer / own:.1f}×" for own in ours) + " |"
        )


def autoregressive(options):
    table("workload", "jax-moseq, ms", "beam, ms", "ratio")
    for name in "ML":
        case = workload(name, options.seed)
        peer = run_peer(options.moseq, "peer_moseq.py", case, SWEEPS[name] // 10)["seconds"] / (
            SWEEPS[name] // 10
        )
        own = sweep_seconds(case, SWEEPS[name], hdphmm.AutoRegressive(order=1))
        print(f"| {name} | {peer * 1e3:.1f} | {own * 1e3:.3g} | {peer / own:.1f}× |")


def effective(options):
    """Effective draws on M, from the true path so that no sampler pays for a search."""
    import arviz

    names, draws = ("n_switches", "largest_share", "log_joint"), 2_000
    samplers = {
        "beam": {},
        "weak limit": {"sampler": "weak-limit"},
        "direct": {"sampler": "direct"},
        "textbook beam": {"slice_cap": 1.0, "split_merge": False},
    }
    results = {label: [] for label in ("pyhsmm", *samplers)}
    for case in (workload("M", options.seed + repeat) for repeat in range(REPEATS)):
        runs = {"pyhsmm": run_peer(options.pyhsmm, "peer_pyhsmm.py", case, draws, from_truth=True)}
        for label, own in samplers.items():
            seconds, post = timed(
                lambda own=own, case=case: fit(case.data, draws, init=case.path, warmup=0, **own)
            )
            runs[label] = {"seconds": seconds} | {name: post.run.traced(name)[0] for name in names}
        for label, run in runs.items():
            sizes = [float(arviz.ess(run[name][None, draws // 10 :].astype(float))) / 0.9 for name in names]
            results[label].append([sizes[0] / draws * 1_000, *(size / run["seconds"] for size in sizes)])
    table("sampler", "switches per 1,000 sweeps", "switches per s", "occupancy per s", "log joint per s")
    peer = np.median(results["pyhsmm"], axis=0)[1:]
    for label, rows in results.items():
        per_sweep, *rates = np.median(rows, axis=0)
        cells = (f"{rate:,.0f} ({rate / base:.1f}×)" for rate, base in zip(rates, peer, strict=True))
        print(f"| {label} | {per_sweep:.0f} | " + " | ".join(cells) + " |")


def answer(options):
    """The time to a labelling within a point of Viterbi's. hmmlearn is told the state count, and starts sticky."""
    from hmmlearn.hmm import GaussianHMM

    def hmmlearn(case, seed):
        model = GaussianHMM(
            case.n_states, "full", n_iter=1, init_params="smc", implementation="scaling", random_state=seed
        )
        model.transmat_, total = sticky_matrix(case.n_states, 0.98), 0.0
        for _ in range(10):
            total += timed(lambda: model.fit(case.data))[0]
            model.init_params = ""
            seconds, labels = timed(lambda: model.predict(case.data))
            if hamming_error(case.path, labels) <= limit:
                return total + seconds
        return np.inf

    table("seed of L", "hmmlearn, s", "hdphmm, s", "ratio")
    for seed in range(options.seed, options.seed + 5):
        case = workload("L", seed)
        limit = case.viterbi_error() + 0.01
        own, labels = timed(lambda case=case, seed=seed: fit(case.data, 1, warmup=1, seed=seed).states)
        own, peer = own if hamming_error(case.path, labels) <= limit else np.inf, hmmlearn(case, seed)
        print(f"| {seed} | {peer:.2f} | {own:.2f} | {peer / own:.1f}× |")


def start(options):
    """Whole processes, on their second run."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    case = workload("S", options.seed)
    with tempfile.TemporaryDirectory() as folder:
        data = str(Path(folder) / "data.npy")
        np.save(data, case.data)
        whole = f"import numpy, hdphmm; print(hdphmm.HDPHMM().fit(numpy.load({data!r})).summary())"
        peer = [
            options.pyhsmm,
            str(Path(__file__).with_name("peer_pyhsmm.py")),
            data,
            "500",
            "0",
            data + ".npz",
        ]
        commands = {
            f"`{code}`": [sys.executable, "-c", code]
            for code in ("import hdphmm", "from hdphmm import HDPHMM", "import arviz")
        } | {
            "default fit of S, with its summary": [sys.executable, "-c", whole],
            "pyhsmm, 500 sweeps of S": peer,
        }
        table("process", "wall time, s")
        for label, command in commands.items():

            def run(command=command):
                subprocess.run(command, check=True, capture_output=True, env=environment)

            print(f"| {label} | {np.median([timed(run, time.perf_counter)[0] for _ in range(6)][1:]):.2f} |")


def cores(options):
    """Default fits by the wall clock. The short ones are repeated."""
    table("data", "chains", "one core, s", "two cores, s", "ratio")
    series = {name: workload(name, options.seed).data for name in "ML"}
    series["ten times L"] = sticky_workload(1_000_000, 10, 12, 1.0, np.random.default_rng(options.seed)).data
    for name, chains in (("M", 4), ("L", 4), ("L", 1), ("ten times L", 1)):

        def run(workers, data=series[name], chains=chains):
            return timed(lambda: fit(data, 500, chains=chains, workers=workers), time.perf_counter)[0]

        repeats = REPEATS if len(series[name]) * chains <= 100_000 else 1
        one, two = np.median([[run(1), run(2)] for _ in range(repeats)], axis=0)
        print(f"| {name} | {chains} | {one:.1f} | {two:.1f} | {one / two:.2f}× |")


def mixing(options):
    """Kept sweeps until the true count of L, with no warm-up."""
    table("start", "sweeps to the true count, by seed")
    for label in ("one state", "every state split in two"):
        needed = []
        for seed in range(options.seed, options.seed + 5):
            case = workload("L", seed)
            halves = case.path * 2 + (np.arange(len(case.path)) >= len(case.path) // 2)
            post = fit(case.data, 200, warmup=0, seed=seed, init=None if label == "one state" else halves)
            reached = np.flatnonzero(
                (post.n_states[0] == case.n_states) & (post.run.traced("largest_share")[0] < 0.13)
            )
            needed.append(str(reached[0] + 1) if len(reached) else "over 200")
        print(f"| {label} | {', '.join(needed)} |")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (sweeps, autoregressive, effective, answer, start, cores, mixing)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--pyhsmm")
    parser.add_argument("--moseq")
    parser.add_argument("--seed", type=int, default=2000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    for sampler in ("beam", "direct"):  # Load every kernel before any clock starts.
        assert len(fit(workload("S", 0).data, 200, sampler=sampler).summary()) > 0
    for part in arguments.parts:
        needs = {"sweeps": "pyhsmm", "effective": "pyhsmm", "start": "pyhsmm", "autoregressive": "moseq"}.get(
            part
        )
        if needs and not getattr(arguments, needs):
            print(f"\n{part} is skipped: it needs --{needs}")
        else:
            parts[part](arguments)

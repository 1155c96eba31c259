"""Accuracy at the default settings, on simulated and real data.

python -m benchmarks.accuracy [synthetic] [shapes] [spoiled] [cmu86] [mocap6] [tcpd] [--first-seed N] [--seeds N]
"""

import argparse
import warnings

import numpy as np

import hdphmm
from benchmarks import real_data
from benchmarks.shapes import SHAPES
from benchmarks.workloads import HARDER, STANDARD, hamming_error, workload


def fit(data, seed, emission=None, lengths=None):
    return hdphmm.HDPHMM(emission).fit(data, lengths=lengths, seed=seed, progress=False)


def found(post):
    """The number of states in `post.states`."""
    return len(post.labelled.regimes)


def synthetic(seeds):
    print("| case | right answer | true count in `states` | and most probable | weight 1 |\n|" + " --- |" * 5)
    for name in STANDARD + HARDER:
        passed = []
        for seed in seeds:
            case = workload(name, seed)
            post = fit(case.data, seed)
            right = hamming_error(case.path, post.states) <= case.viterbi_error() + 0.01
            mode = np.bincount(post.n_states.ravel()).argmax()
            passed.append(
                [right, found(post) == case.n_states, mode == case.n_states, post.likelihood_weight == 1]
            )
        print(
            f"| {name} | " + " | ".join(f"{count} of {len(seeds)}" for count in np.sum(passed, axis=0)) + " |"
        )


def shapes(seeds):
    print("| shape | true states | found | Hamming error | worst | Viterbi's | weight |\n|" + " --- |" * 7)
    for name, simulate in SHAPES.items():
        results = []
        for seed in seeds:
            case = simulate(np.random.default_rng(seed))
            post = fit(case.data, seed, case.emission, case.lengths)
            error = hamming_error(case.path, post.labelled.states)
            results.append([case.n_states, found(post), error, case.viterbi_error(), post.likelihood_weight])
        (true, states, error, best, weight), worst = np.median(results, axis=0), np.max(results, axis=0)[2]
        print(
            f"| {name} | {true:.0f} | {states:.0f} | {error:.3f} | {worst:.3f} | {best:.3f} | {weight:.2f} |"
        )


def spoiled(seeds):
    print("| M with | states | Hamming error | weight |\n|" + " --- |" * 4)
    for name in ("each step repeated 5 times", "20% of cells missing", "1% wild outliers"):
        results = []
        for seed in seeds:
            case, rng = workload("M", seed), np.random.default_rng([seed, 1])
            data, path, emission = case.data.copy(), case.path, None
            if "repeated" in name:
                data, path = np.repeat(data, 5, axis=0), np.repeat(path, 5)
                data += rng.normal(0, 0.05, data.shape)
            elif "missing" in name:
                data[rng.random(data.shape) < 0.2] = np.nan
            else:
                wild, emission = rng.random(len(data)) < 0.01, hdphmm.StudentT()
                data[wild] += rng.normal(0, 50, (wild.sum(), 2))
            post = fit(data, seed, emission)
            results.append([found(post), hamming_error(path, post.states), post.likelihood_weight])
        states, error, weight = np.median(results, axis=0)
        print(f"| {name} | {states:.0f} | {error:.3f} | {weight:.2f} |")


def report(name, measure, results):
    """One row from results (seed, series, [score, states, weight]): the median over seeds of the mean score."""
    scores, (states, weights) = np.mean(results, axis=1)[:, 0], np.median(results, axis=0).T[1:]
    print(
        f"| {name} | {measure} | {np.median(scores):.3f} | {scores.min():.3f} to {scores.max():.3f} "
        f"| {states.min():.0f} to {states.max():.0f} states | weights {weights.min():.3f} to {weights.max():.3f} |"
    )


def scored(post, score):
    return score, found(post), post.likelihood_weight


def cmu86(seeds):
    recordings = real_data.recordings("cmu86").values()
    results = [
        [scored(post := fit(data, seed), hamming_error(labels, post.states)) for data, labels in recordings]
        for seed in seeds
    ]
    report("cmu86", "mean Hamming error", results)


def mocap6(seeds):
    data, labels = zip(*real_data.recordings("mocap6").values(), strict=True)
    posts = [fit(list(data), seed, hdphmm.AutoRegressive(order=1)) for seed in seeds]
    results = [
        [scored(post, hamming_error(np.concatenate(labels), np.concatenate(post.states)))] for post in posts
    ]
    report("mocap6", "Hamming error", results)


def tcpd(seeds):
    series = real_data.change_point_series().values()
    results = [
        [scored(post := fit(data, seed), real_data.covering(marks, post.states)) for data, marks in series]
        for seed in seeds
    ]
    report("tcpd", "mean covering", results)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (synthetic, shapes, spoiled, cmu86, mocap6, tcpd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--seeds", type=int, help="by default 10 for synthetic, and 5 for the rest")
    options = parser.parse_args()
    warnings.simplefilter("ignore", hdphmm.FitWarning)
    for name in options.parts:
        if name in ("cmu86", "mocap6", "tcpd") and not real_data.DATA.exists():
            print(f"{name} is skipped: there is no {real_data.DATA}")
        else:
            parts[name](options.first_seed + np.arange(options.seeds or (10 if name == "synthetic" else 5)))

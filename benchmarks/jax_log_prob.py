"""CPU time of `HiddenMarkov.log_prob` with its gradient, beside dynamax's.

    python -m benchmarks.jax_log_prob --dynamax PATH/TO/ITS/ENVIRONMENT/bin/python

dynamax needs an environment of its own, with scipy, scikit-learn and the same JAX. Each library runs in its
own process, on one core where the system allows. Their values and gradients are compared before any is shown.
The speed of a short scan differs severalfold between releases of JAX, so each library's is printed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import workload

LEAST_SECONDS = 0.5  # The first few calls of a short case are slow in both libraries.
CASES = list(product(("M", "L"), ("float32", "float64"), ("whole model", "likelihoods given", "log space")))


def our_functions():
    import numpyro.distributions as dist

    from hdphmm.numpyro import HiddenMarkov
    from hdphmm.samplers.jax_evidence import log_evidence
    from hdphmm.samplers.jax_messages import safe_log

    def whole(start, transitions, means, scales, data):
        emission = dist.Normal(means, scales).to_event(1)
        return HiddenMarkov(start, transitions, emission, steps=len(data)).log_prob(data)

    def given(start, transitions, log_likelihoods):
        return log_evidence(safe_log(start), safe_log(transitions)[None], log_likelihoods)

    return whole, given


def dynamax_functions():
    from dynamax.hidden_markov_model import DiagonalGaussianHMM, hmm_filter

    def whole(start, transitions, means, scales, data):
        model = DiagonalGaussianHMM(*means.shape)
        parameters, _ = model.initialize(
            initial_probs=start,
            transition_matrix=transitions,
            emission_means=means,
            emission_scale_diags=scales,
        )
        return model.marginal_log_prob(parameters, data)

    return whole, lambda *arrays: hmm_filter(*arrays).marginal_loglik


def measure(functions, name, dtype, kind, repeats):
    """The median milliseconds after compilation, the value, and the gradient of the transitions."""
    case = workload(name, seed=0)
    start, transitions = np.full(len(case.means), 1 / len(case.means)), case.transitions.copy()
    if kind == "log space":
        # Any zero sends hdphmm to log space, whose cost is the same for all data: its worst case.
        transitions[:, 0] = 0
        transitions /= transitions.sum(1, keepdims=True)
    if kind == "whole model":
        function, learned, rest = (
            functions[0],
            (0, 1, 2, 3),
            [case.means, np.ones_like(case.means), case.data],
        )
    else:
        function, learned, rest = (
            functions[1],
            (0, 1, 2),
            [-((case.data[:, None] - case.means) ** 2).sum(-1) / 2],
        )
    with jax.enable_x64(dtype == "float64"):
        arguments = [jnp.asarray(array, dtype) for array in (start, transitions, *rest)]
        compiled, seconds = jax.jit(jax.value_and_grad(function, learned)), []
        while len(seconds) <= repeats or sum(seconds[1:]) < LEAST_SECONDS:
            began = time.process_time()
            value, slopes = jax.block_until_ready(compiled(*arguments))
            seconds.append(time.process_time() - began)
    return 1000 * np.median(seconds[1:]), float(value), (transitions * np.asarray(slopes[1])).tolist()


def run(python, library, repeats):
    command = [python, "-m", "benchmarks.jax_log_prob", "--worker", library, "--repeats", str(repeats)]
    root, environment = Path(__file__).parents[1], os.environ | {"JAX_PLATFORMS": "cpu"}
    return json.loads(subprocess.check_output(command, cwd=root, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dynamax", type=os.path.abspath, help="a Python interpreter that has dynamax")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--worker", choices=["hdphmm", "dynamax"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        functions = our_functions() if options.worker == "hdphmm" else dynamax_functions()
        print(json.dumps([jax.__version__, *(measure(functions, *case, options.repeats) for case in CASES)]))
        return
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    release, *ours = run(sys.executable, "hdphmm", options.repeats)
    print(f"hdphmm ran on JAX {release}.")
    theirs = [None] * len(CASES)
    if options.dynamax:
        other, *theirs = run(options.dynamax, "dynamax", options.repeats)
        print(
            f"dynamax ran on JAX {other}"
            + ("." if other == release else ", so the ratios are not like for like.")
        )
    print("\n| workload | type | case | hdphmm, ms | dynamax, ms | speed-up |\n" + "| --- " * 6 + "|")
    for case, our, their in zip(CASES, ours, theirs, strict=True):
        if their:
            np.testing.assert_allclose(our[1], their[1], rtol=1e-3)
            np.testing.assert_allclose(our[2], their[2], rtol=1e-2, atol=1e-2)
        comparison = f"{their[0]:.3g} | {their[0] / our[0]:.1f}×" if their else "not run | "
        print(f"| {' | '.join(case)} | {our[0]:.3g} | {comparison} |")


if __name__ == "__main__":
    main()

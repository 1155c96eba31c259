"""Simulated data of many shapes that users bring. `SHAPES` maps a name to a function of a generator."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import norm, poisson

import hdphmm
from benchmarks.workloads import (
    Workload,
    gaussian_workload,
    markov_path,
    separated_means,
    sticky_matrix,
    sticky_workload,
)

# Four states that seldom stay, after the first example of Van Gael et al. (2008).
_RESTLESS = 0.01 + 0.48 * (np.roll(np.eye(4), 1, axis=1) + np.roll(np.eye(4), 2, axis=1))
OVERLAPPING = np.array([[0, 3, 3], [4, 1, 1], [3, 0, 3], [2, 2, 2]]) / 6


def cycle(states, moving):
    """Go on to the next state with probability `moving`, and otherwise stay."""
    return moving * np.roll(np.eye(states), 1, axis=1) + (1 - moving) * np.eye(states)


def symbols(steps, transitions, probabilities, rng):
    path = markov_path(transitions, steps, rng)
    codes = (rng.random((steps, 1)) > probabilities.cumsum(axis=1)[path, :-1]).sum(axis=1)
    log_likelihood = np.log(probabilities.T[codes] + 1e-300)
    return Workload(codes, path, transitions, log_likelihood=log_likelihood, emission=hdphmm.Categorical())


def random_symbols(steps, transitions, count, concentration, rng):
    return symbols(steps, transitions, rng.dirichlet(np.full(count, concentration), len(transitions)), rng)


def repeated(pattern, times, rng):
    """A state for each place in the pattern."""
    path = np.tile(np.arange(len(pattern)), times)
    return Workload(np.array(list(pattern))[path], path, cycle(len(pattern), 1.0))


def counts(steps, rates, stay, rng):
    rates = np.reshape(rates, (len(rates), -1))
    transitions = sticky_matrix(len(rates), stay)
    path = markov_path(transitions, steps, rng)
    data = rng.poisson(rates[path])
    log_likelihood = poisson.logpmf(data[:, None], rates).sum(axis=2)
    return Workload(data, path, transitions, log_likelihood=log_likelihood, emission=hdphmm.Poisson())


def autoregression(steps, lags, rng):
    """States with the same mean and noise, and these coefficients."""
    lags, transitions = np.array(lags), sticky_matrix(len(lags), 0.99)
    path, data, order = markov_path(transitions, steps, rng), rng.standard_normal(steps), lags.shape[1]
    predicted = np.zeros((steps, len(lags)))
    for step in range(order, steps):
        predicted[step] = lags @ data[step - order : step][::-1]
        data[step] += predicted[step, path[step]]
    log_likelihood, emission = norm.logpdf(data[:, None], predicted), hdphmm.AutoRegressive(order=order)
    return Workload(data, path, transitions, log_likelihood=log_likelihood, emission=emission)


def regression(steps, slopes, rng):
    transitions = sticky_matrix(len(slopes), 0.98)
    path, inputs = markov_path(transitions, steps, rng), rng.standard_normal((steps, len(slopes[0])))
    predicted = inputs @ np.transpose(slopes)
    response = rng.normal(predicted[np.arange(steps), path])
    return Workload(
        np.column_stack([inputs, response]),
        path,
        transitions,
        log_likelihood=norm.logpdf(response[:, None], predicted),
        emission=hdphmm.Gaussian(covariates=range(len(slopes[0]))),
    )


def levels(steps, transitions, means, rng, deviations=None):
    covariances = None if deviations is None else np.square(deviations, dtype=float).reshape(-1, 1, 1)
    return gaussian_workload(steps, np.array(transitions), means, rng, covariances)


def fixed_runs(means, length, times, rng):
    path = np.tile(np.repeat(np.arange(len(means)), length), times)
    return gaussian_workload(len(path), cycle(len(means), 1 / length), means, rng, path=path)


def change_points(rng):
    """Eight levels, none of which returns."""
    path = np.repeat(np.arange(8), rng.integers(40, 250, 8))
    return gaussian_workload(len(path), cycle(8, 0.007), 1.5 * rng.permutation(8), rng, path=path)


def short_sequences(count, longest, rng):
    lengths, transitions = rng.integers(2, longest + 1, count), sticky_matrix(4, 0.9)
    path = np.concatenate([markov_path(transitions, length, rng) for length in lengths])
    case = gaussian_workload(len(path), transitions, separated_means(4, 2, 3.0, rng), rng, path=path)
    return replace(case, lengths=lengths)


def noisy(noise, steps, rng):
    """Three far-apart regimes, with independent noise that is not Gaussian: (steps,) or (columns, steps)."""
    transitions = sticky_matrix(3, 0.99)
    path = markov_path(transitions, steps, rng)
    return Workload((10.0 * path + noise(rng, steps)).T, path, transitions)


SHAPES = {
    "restless symbols": partial(symbols, 4_000, _RESTLESS, OVERLAPPING),
    "restless, 8 symbols": partial(random_symbols, 2_000, _RESTLESS, 8, 0.5),
    "cycle of symbols": partial(symbols, 1_000, cycle(4, 0.99), OVERLAPPING),
    "cycle, 8 symbols": partial(random_symbols, 800, cycle(4, 0.95), 8, 1.0),
    "sticky symbols": partial(random_symbols, 3_000, sticky_matrix(5, 0.97), 10, 0.5),
    "loaded die": partial(symbols, 3_000, sticky_matrix(2, 0.95), np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])),
    "random symbols": lambda rng: Workload(
        rng.choice(list("abcdef"), 2_000), np.zeros(2_000, int), np.ones((1, 1))
    ),
    "up and down": partial(repeated, "ABCDEFEDCB", 30),
    "AAAB": partial(repeated, "AAAB", 100),
    "low counts": partial(counts, 3_000, [0.05, 0.5, 2.0], 0.99),
    "high counts": partial(counts, 2_000, [1_000, 1_100, 1_200, 5_000], 0.98),
    "spike trains": lambda rng: counts(3_000, rng.gamma(1.0, 0.3, (6, 20)), 0.95, rng),
    "first-order dynamics": partial(autoregression, 3_000, [[0.9], [0.0], [-0.7]]),
    "oscillations": partial(autoregression, 3_000, [[1.8, -0.9], [1.3, -0.9], [0.3, -0.9]]),
    "regressions": partial(regression, 2_000, [[2, 0], [0, 2], [-1, -1]]),
    "change points": change_points,
    "short sequences": partial(short_sequences, 400, 10),
    "50 dimensions": partial(sticky_workload, 3_000, 50, 5, 0.5),
    "unequal scales": partial(
        levels, 2_000, sticky_matrix(4, 0.98), [0, 0.1, 5, 100], deviations=[0.01, 0.01, 1, 30]
    ),
    "brief events": partial(levels, 5_000, [[0.996, 0.002, 0.002], [0.3, 0.7, 0], [0.3, 0, 0.7]], [0, 5, -5]),
    "200 steps": partial(levels, 200, sticky_matrix(3, 0.95), [0, 3, 6]),
    "close levels": partial(levels, 3_000, sticky_matrix(3, 0.99), [0, 1, 2]),
    "restless levels": partial(levels, 2_000, _RESTLESS, [0, 2, 4, 6]),
    "no memory": partial(levels, 1_000, np.full((3, 3), 1 / 3), [0, 5, 10]),
    "equal emissions": partial(levels, 3_000, cycle(4, 0.2), [0, 5, 0, -5]),
    "fixed runs of 50": partial(fixed_runs, [0, 5, 10], 50, 150),
    "fixed runs of 10": partial(fixed_runs, [0, 5], 10, 100),
    "skewed noise": partial(noisy, lambda rng, steps: rng.exponential(1.0, steps), 3_000),
    "skewed, 30 columns": partial(noisy, lambda rng, steps: rng.exponential(3.0, (30, steps)), 4_000),
    "heavy tails": partial(noisy, lambda rng, steps: rng.standard_t(3, steps), 3_000),
    "uniform noise": partial(noisy, lambda rng, steps: rng.uniform(-2, 2, steps), 3_000),
}

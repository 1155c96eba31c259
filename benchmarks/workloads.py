"""The standard synthetic workloads, the harder search cases, and how an answer is scored."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist
from scipy.stats import multivariate_normal

STANDARD = ("S", "M", "L")
HARDER = ("variance", "correlation", "rare", "short dwell", "40 states", "alternating", "noise")


@dataclass(frozen=True)
class Workload:
    """A simulated series with the path and the parameters that made it.

    log_likelihood : (steps, states), for emissions that are not plain Gaussians. Without it or `means`, the
        data show the path. lengths : of the sequences, if there are several.
    """

    data: np.ndarray
    path: np.ndarray
    transitions: np.ndarray
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    log_likelihood: np.ndarray | None = None
    emission: object = None
    lengths: np.ndarray | None = None

    @property
    def n_states(self):
        return len(np.unique(self.path))

    def viterbi_error(self):
        """The Hamming error of Viterbi's path under the true parameters."""
        log_likelihood, firsts = (
            self.log_likelihood,
            set() if self.lengths is None else set(self.lengths.cumsum()),
        )
        if self.means is not None:
            densities = [
                multivariate_normal(*pair) for pair in zip(self.means, self.covariances, strict=True)
            ]
            log_likelihood = np.column_stack([density.logpdf(self.data) for density in densities])
        if log_likelihood is None:
            return 0.0
        with np.errstate(divide="ignore"):
            log_transitions = np.log(self.transitions)
        best, sources = log_likelihood[0], np.zeros(log_likelihood.shape, np.int16)
        for step in range(1, len(sources)):
            scores = best[:, None] + (0.0 if step in firsts else log_transitions)
            sources[step], best = scores.argmax(0), scores.max(0) + log_likelihood[step]
        path = np.full(len(sources), best.argmax())
        for step in range(len(path) - 1, 0, -1):
            path[step - 1] = sources[step, path[step]]
        return hamming_error(self.path, path)


def hamming_error(truth, labels):
    """The share of steps that disagree after the best one-to-one matching of labels."""
    truth, labels = (np.unique(np.asarray(path), return_inverse=True)[1] for path in (truth, labels))
    overlap = np.zeros((truth.max() + 1, labels.max() + 1))
    np.add.at(overlap, (truth, labels), 1)
    return 1 - overlap[linear_sum_assignment(overlap, maximize=True)].sum() / len(truth)


def sticky_matrix(states, stay):
    """Stay with probability `stay`, and otherwise move uniformly."""
    return np.where(np.eye(states, dtype=bool), stay, (1 - stay) / (states - 1))


def markov_path(transitions, steps, rng):
    """A path from a uniform first state, drawn a run at a time."""
    state, runs, total = rng.integers(len(transitions)), [], 0
    while total < steps:
        moves = np.where(np.arange(len(transitions)) == state, 0, transitions[state])
        length = rng.geometric(moves.sum())
        runs.append((state, length))
        state, total = rng.choice(len(moves), p=moves / moves.sum()), total + length
    return np.repeat(*np.array(runs).T)[:steps]


def separated_means(states, dimensions, spread, rng):
    """Normal means, redrawn until every pair is at least 1 apart."""
    while pdist(means := rng.normal(0, spread, (states, dimensions))).min() < 1:
        pass
    return means


def gaussian_workload(steps, transitions, means, rng, covariances=None, path=None):
    """Gaussian emissions, of unit covariance unless given, along a Markov path unless one is given."""
    means = np.asarray(means, float).reshape(len(transitions), -1)
    if covariances is None:
        covariances = np.tile(np.eye(means.shape[1]), (len(means), 1, 1))
    path = markov_path(transitions, steps, rng) if path is None else path
    data = rng.standard_normal((steps, means.shape[1]))
    for state, factor in enumerate(np.linalg.cholesky(covariances)):
        data[path == state] = data[path == state] @ factor.T + means[state]
    return Workload(data, path, transitions, means, np.asarray(covariances))


def sticky_workload(steps, dimensions, states, spread, rng, stay=0.98):
    """The kind of M and L, at any size."""
    means = separated_means(states, dimensions, spread, rng)
    return gaussian_workload(steps, sticky_matrix(states, stay), means, rng)


def workload(name, seed):
    """One of `STANDARD` or `HARDER`."""
    rng = np.random.default_rng(seed)
    match name:
        case "S":
            return gaussian_workload(1_000, sticky_matrix(4, 0.98), [-6, -2, 2, 6], rng)
        case "M":
            return sticky_workload(10_000, 2, 8, 3.0, rng)
        case "L":
            return sticky_workload(100_000, 10, 12, 1.0, rng)
        case "variance":
            variances = np.array([1.0, 9.0, 81.0]).reshape(3, 1, 1)
            return gaussian_workload(5_000, sticky_matrix(3, 0.98), np.zeros(3), rng, variances)
        case "correlation":
            covariances = np.array([[[1, rho], [rho, 1]] for rho in (-0.8, 0.0, 0.8)])
            return gaussian_workload(10_000, sticky_matrix(3, 0.98), np.zeros((3, 2)), rng, covariances)
        case "rare":
            transitions = np.pad(sticky_matrix(4, 0.98) * 0.9995, (0, 1), constant_values=0.0005)
            transitions[4] = [0.0125] * 4 + [0.95]
            return gaussian_workload(10_000, transitions, separated_means(5, 2, 3.0, rng), rng)
        case "short dwell":
            return sticky_workload(5_000, 2, 5, 3.0, rng, stay=2 / 3)
        case "40 states":
            return sticky_workload(40_000, 5, 40, 2.0, rng)
        case "alternating":
            path = np.arange(500) % 2
            return Workload(np.array(["a", "b"])[path], path, sticky_matrix(2, 0.0))
        case "noise":
            return Workload(rng.standard_normal((2_000, 2)), np.zeros(2_000, int), np.ones((1, 1)))
    raise ValueError(f"unknown workload {name!r}")

"""The posterior over partitions of a few two-column steps, by importance sampling straight from the definition.

Parameters and latent variables come from their priors, and each step contributes the density of its observed
cells to the power of the weight. Missing cells are drawn given the observed ones. Nothing here uses the package.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from tests.enumeration import exact_prior

DOF, STRENGTH, SCALE = 5.0, 1.0, np.array([[2.5, 1.2], [1.2, 2.0]])
PARTICLES = 60_000


def gram_prior(regressors, diagonal):
    """The flat prior of `gram` that `Model` has, in standardised units."""
    blocks = [SCALE[i : i + 1, i : i + 1] for i in range(2)] if diagonal else [SCALE]
    grams = [
        np.pad(block, (regressors, 0)) + np.diag([STRENGTH] * regressors + [0] * len(block))
        for block in blocks
    ]
    return np.concatenate([np.append(DOF, gram) for gram in grams])


@dataclass(frozen=True)
class Model:
    """The data's columns are two responses, then a covariate or a count if there is one."""

    covariance: str = "full"
    lagged: bool = False
    covariate: bool = False
    components: int = 1
    df: float | None = None
    outliers: float = 0.0
    counts: bool = False

    @property
    def regressors(self):
        return 1 + self.covariate + 2 * self.lagged

    def covariances(self, rng, size):
        if self.covariance == "diagonal":
            return np.eye(2) * (np.diag(SCALE) / rng.chisquare(DOF, (size, 2)))[:, None]
        a, c = np.sqrt(rng.chisquare([DOF, DOF - 1], (size, 2))).T
        inverse = np.stack([1 / a, 0 * a, -rng.standard_normal(size) / (a * c), 1 / c], axis=1).reshape(
            -1, 2, 2
        )
        roots = np.linalg.cholesky(SCALE) @ inverse.mT
        return roots @ roots.mT

    def state(self, rng, size, shared):
        """Draws of one state's covariances and coefficients for each component, their weights, and a rate."""
        covariances = np.array(
            [
                shared if self.covariance == "shared" else self.covariances(rng, size)
                for _ in range(self.components)
            ]
        )
        noise = rng.standard_normal((self.components, size, 2, self.regressors)) / np.sqrt(STRENGTH)
        weights = rng.dirichlet(np.full(self.components, 1 / self.components), size)
        return covariances, np.linalg.cholesky(covariances) @ noise, weights, rng.gamma(2.0, 1.0, size)

    def tails(self, rng, size):
        """Draws of the outliers' share and widening."""
        share = rng.beta(1, 1 / self.outliers - 1, size) if self.outliers else 0
        return share, 25 * (1 + rng.pareto(0.25, size))

    def step(self, state, tails, row, before, weight, rng):
        """Each particle's weighted log density of a row, and its responses with the missing ones drawn."""
        size, (share, widening) = len(before), tails
        chosen = (state[2].cumsum(axis=1)[:, :-1] < rng.random((size, 1))).sum(axis=1), np.arange(size)
        covariances, inputs = state[0][chosen], [np.ones(size)]
        if self.df:
            wild = rng.random(size) < share
            inflation = np.where(wild, widening, self.df) / rng.chisquare(np.where(wild, 1, self.df))
            covariances = covariances * inflation[:, None, None]
        if self.covariate:
            inputs.append(rng.standard_normal(size) if np.isnan(row[2]) else np.full(size, row[2]))
        means = np.einsum("sij,js->is", state[1][chosen], np.array(inputs + list(before.T) * self.lagged))
        total, values, order = (
            np.zeros(size),
            np.empty((size, 2)),
            np.argsort(np.isnan(row[:2]), kind="stable"),
        )
        mean, variance = means[order[0]], covariances[:, order[0], order[0]]
        for column in order:
            if np.isnan(row[column]):
                values[:, column] = mean + np.sqrt(variance) * rng.standard_normal(size)
            else:
                values[:, column] = row[column]
                total -= 0.5 * (np.log(2 * np.pi * variance) + (row[column] - mean) ** 2 / variance)
            slope = covariances[:, 0, 1] / variance
            mean = means[order[1]] + slope * (values[:, column] - mean)
            variance = covariances[:, order[1], order[1]] - slope * covariances[:, 0, 1]
        if self.counts and not np.isnan(row[2]):
            total += stats.poisson.logpmf(row[2], state[3])
        return weight * total, values

    def likelihoods(self, rows, weight, size=PARTICLES):
        """{partition: its marginal likelihood} for one sequence of standardised rows."""
        rng, found = np.random.default_rng(0), {}
        shared = self.covariances(rng, size)
        states = [self.state(rng, size, shared) for _ in rows]
        tails = self.tails(rng, size)

        def extend(path, total, before):
            if len(path) == len(rows):
                found[path] = np.exp(total).mean()
                return
            for label in range(max(path) + 2 if path else 1):
                if self.lagged and not path:
                    term, values = 0.0, np.where(np.isnan(rows[0, :2]), before, rows[0, :2])
                else:
                    term, values = self.step(states[label], tails, rows[len(path)], before, weight, rng)
                extend((*path, label), total + term, values)

        extend((), 0.0, rng.standard_normal((size, 2)))
        return found


def posterior(likelihoods, case):
    """{partition: probability} under the concentrations of an exactness `Case`."""
    prior = exact_prior((len(case.values),), case.alpha, case.gamma, case.kappa, case.truncation)
    total = sum(mass * likelihoods[path] for path, mass in prior.items())
    return {path: mass * likelihoods[path] / total for path, mass in prior.items()}

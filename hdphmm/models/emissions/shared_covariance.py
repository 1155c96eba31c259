"""The linear-Gaussian family whose states all have one covariance."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Floats
from hdphmm.compiled import implements
from hdphmm.models.emissions.family import log_ceiling, log_predictive, shift_row
from hdphmm.models.emissions.gram_table import GramTable
from hdphmm.models.emissions.linear_gaussian import LinearGaussian


@dataclass(frozen=True, eq=False)
class SharedGaussian(LinearGaussian):
    """The prior is [that of `gram`, U], where U is lower triangular and U'U is the shared precision.

    U has the inverse-Wishart prior that each state's covariance would have had, and is copied to the end of
    every state's W. One covariance says nothing about the prior's scale, so that is not learned.
    """

    @classmethod
    def of(cls, family: LinearGaussian) -> SharedGaussian:
        """The family with its covariances tied, starting from the prior's typical one."""
        shared = family.recast(cls)
        typical = family.estimate(np.zeros((1, len(family.prior))), family.prior)
        return replace(shared, prior=shared.with_covariance(family.prior, typical))

    @property
    def _length(self) -> int:
        return 1 + (self.shape.width - 1) ** 2

    def _root(self, prior: Floats) -> Floats:
        return prior[self._length :].reshape(self.shape.responses, -1)

    def with_covariance(self, prior: Floats, parameters: Floats) -> Floats:
        """The prior with the covariance of the first of these states."""
        return np.append(prior[: self._length], self.whitening(parameters)[0, 0, :, self.shape.regressors :])

    def pooled_parameters(self, prior: Floats, rng: np.random.Generator) -> Floats:
        """The shared covariance as the state of `_pooled`, whose other entries of W are standard normal."""
        idle = rng.standard_normal((self.shape.responses, self.shape.regressors))
        return self.with_whitening(np.hstack([idle, self._root(prior)])[None])

    def under(self, parameters: Floats, prior: Floats) -> Floats:
        whitening = self.whitening(parameters)[:, 0].copy()
        whitening[..., : self.shape.regressors] = -self._root(prior) @ self.regression(parameters)[0]
        whitening[..., self.shape.regressors :] = self._root(prior)
        return self.with_whitening(whitening)

    @property
    def free_entries(self) -> Flags:
        return super().free_entries & (np.arange(self.shape.width - 1) < self.shape.regressors)

    def posterior(self, statistics: Floats, prior: Floats) -> tuple[Floats, Floats]:
        return super().posterior(statistics, prior[: self._length])

    def _parameters(self, statistics: Floats, prior: Floats, variates: Floats) -> Floats:
        regressors, factors = self.shape.regressors, self.posterior(statistics, prior)[1]
        variates[:, 0, :, regressors:] = self._root(prior) @ factors[:, regressors:, regressors:]
        return super()._parameters(statistics, prior[: self._length], variates)

    def draw(
        self, statistics: Floats, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        shape = (len(statistics), 1, self.shape.responses, self.shape.width - 1)
        return self._parameters(statistics, prior, rng.standard_normal(shape))

    def estimate(self, statistics: Floats, prior: Floats) -> Floats:
        return self._parameters(statistics, prior, np.zeros((len(statistics), 1, *self.free_entries.shape)))

    def _with_prior(self, statistics: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """The Cholesky factors of the states' posteriors, and that of the prior."""
        factors = self.posterior(np.concatenate([statistics, np.zeros((1, self._length))]), prior)[1]
        return factors[:-1], factors[-1]

    def _constant(self, prior: Floats) -> float:
        """The log density of a row with no residual."""
        return float(np.log(np.diag(self._root(prior))).sum() + self.log_response_units.sum())

    def log_marginal(self, statistics: Floats, prior: Floats) -> Floats:
        (_, regressors, responses), root = self.shape, self._root(prior)

        def loss(factors: Floats) -> Floats:
            spread = np.log(factors.diagonal(0, -2, -1)[..., :regressors]).sum(axis=-1)
            return responses * spread + 0.5 * ((root @ factors[..., regressors:, regressors:]) ** 2).sum(
                axis=(-2, -1)
            )

        after, before = self._with_prior(statistics, prior)
        return self.weight * statistics[:, 0] * self._constant(prior) - loss(after) + loss(before)

    def _pooled(
        self, prior: Floats, before: Floats, count: float, scatters: Floats
    ) -> tuple[LinearGaussian, Floats, Floats]:
        """A family, prior and statistics under which one state's covariance has the shared one's posterior.

        scatters : (K, d, d) each with the prior's scale in it, and worth `count` weighted rows in all.
        """
        regressors, size = self.shape.regressors, len(before)
        own, scatter = np.eye(size), np.zeros((size, size))
        own[regressors:, regressors:] = scale = (
            before[regressors:, regressors:] @ before[regressors:, regressors:].T
        )
        scatter[regressors:, regressors:] = (scatters - scale).sum(axis=0)
        return self.recast(LinearGaussian), np.append(prior[0], own), np.append(count, scatter) / self.weight

    def given_coefficients(
        self, statistics: Floats, prior: Floats, means: Floats
    ) -> tuple[LinearGaussian, Floats, Floats]:
        """`_pooled` given the states' coefficients, (K, d, regressors)."""
        (after, before), regressors = self._with_prior(statistics, prior), self.shape.regressors
        residuals = after[:, regressors:] - means @ after[:, :regressors]
        count = self.weight * statistics[:, 0].sum() + regressors * len(statistics)
        return self._pooled(prior, before, count, residuals @ residuals.mT)

    def update_prior(
        self, prior: Floats, statistics: Floats, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        # This integrates the coefficients out, which is sound because `draw` ignores the current ones.
        (after, before), regressors = self._with_prior(statistics, prior), self.shape.regressors
        residuals, count = after[:, regressors:, regressors:], self.weight * statistics[:, 0].sum()
        family, own, scatter = self._pooled(prior, before, count, residuals @ residuals.mT)
        return self.with_covariance(prior, family.draw(scatter[None], own, rng))

    def collapse(self, statistics: Floats, prior: Floats) -> SharedTable:
        root = self._root(prior).copy()
        table = super().collapse(statistics, prior[: self._length])
        return SharedTable(table, root, self._constant(prior), float(((root * self.blur) ** 2).sum()))


class SharedTable(NamedTuple):
    """The posteriors of `gram`, of which only the coefficients' part is read; U; `_constant`; the rounding's |U e|²."""

    gram: GramTable
    root: Floats
    constant: float
    rounding: float


@implements(log_predictive, SharedTable)
def _log_predictive(table: SharedTable, row: Floats, state: int, member: bool) -> float:
    factor, work, weight, responses = (
        table.gram.factors[state],
        table.gram.work,
        table.gram.weight,
        len(table.root),
    )
    regressors, sign, growth, distance = len(work) - responses, -1.0 if member else 1.0, 1.0, 0.0
    for i in range(len(work)):
        work[i] = row[1 + i]
        for j in range(min(i, regressors)):
            work[i] -= factor[i, j] * work[j]
        if i < regressors:
            work[i] /= factor[i, i]
            growth += sign * weight * work[i] ** 2
    if not growth > 1e-6:
        return np.nan
    for r in range(responses):
        value = 0.0
        for j in range(r + 1):
            value += table.root[r, j] * work[regressors + j]
        distance += value * value
    loss = 0.5 * (distance / growth + table.rounding * row[1] ** 2)
    return weight * (row[0] * table.constant - loss) - 0.5 * sign * responses * math.log(growth)


@implements(log_ceiling, SharedTable)
def _log_ceiling(table: SharedTable, row: Floats, state: int) -> float:
    return table.gram.weight * row[0] * table.constant


@implements(shift_row, SharedTable)
def _shift_row(table: SharedTable, row: Floats, state: int, sign: float) -> None:
    shift_row(table.gram, row, state, sign)

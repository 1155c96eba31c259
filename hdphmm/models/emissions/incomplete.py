"""The linear-Gaussian family of training data in which cells, lags or covariates are missing."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.data import Sequences
from hdphmm.models.emissions import gaps
from hdphmm.models.emissions.extension import numbers
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.models.emissions.gap_draws import draw_cells
from hdphmm.models.emissions.gap_posterior import GapPosterior
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.emissions.shared_covariance import SharedGaussian


@dataclass(frozen=True, eq=False)
class IncompleteGaussian(LinearGaussian):
    """Has the wide rows of `gaps`. Their missing values are latent, and given them it is the family `complete`.

    That fails for a partly observed group at a weight below 1, as only its observed cells take the weight.
    Statistics then end with a tuple of arrays of such rows, and `GapPosterior` does the rest.

    partial : whether the training data have such a group.
    """

    complete: LinearGaussian
    partial: bool

    @classmethod
    def where_needed(cls, family: LinearGaussian, data: Sequences) -> LinearGaussian:
        """The family that can be fitted to these data: the same one, if nothing in them needs a latent."""
        if not np.isnan(data.values).any():
            return family
        wide, partial = np.any(data.scan(lambda own: _needs(family, own), family.reach), axis=0).tolist()
        return family.recast(cls, complete=family, partial=partial) if wide else family

    def weighted(self, weight: float) -> Self:
        return replace(super().weighted(weight), complete=self.complete.weighted(weight))

    @property
    def conjugate(self) -> bool:
        return self.weight == 1.0 or not self.partial

    @property
    def latent(self) -> bool:
        return self.conjugate or self.shape.regressors > 1

    @property
    def afresh(self) -> bool:
        return self.order == 0

    def encode(self, data: Sequences) -> Floats:
        return self.wide_rows(data)

    def augment(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        wide, size = gaps.split(rows, self.shape), len(self.responses)
        cells = draw_cells(wide, path, self.joint_whitening(parameters), self.order, self.weight, rng)
        if not self.order:
            gaps.lay_out(wide.values, cells, 0, size)
        else:
            gaps.put_missing(wide, cells, self.order, size)
            wide.doubts[:] = np.where(wide.doubts != 0, gaps.HELD, 0.0)
            wide.doubts[:, 1 + len(self.covariates) : -size] = 0.0
        gaps.fill_groups(rows, *self.shape, self.weight, self.conjugate)

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        sums = super().statistics(rows, labels, states)
        if self.conjugate:
            return sums
        wide, steps = gaps.split(rows, self.shape), np.flatnonzero(_partly_observed(self, rows))
        steps = steps[np.argsort(labels[steps], kind="stable")]
        carried = np.concatenate([wide.values[steps], wide.doubts[steps]], axis=1)
        self.add_rounding(sums, np.bincount(labels[steps], carried[:, 0] ** 2, states)[:, None, None])
        ends, result = (
            np.bincount(labels[steps], minlength=states).cumsum(),
            np.empty((states, sums.shape[1] + 1), object),
        )
        result[:, :-1] = sums
        for state, own in enumerate(np.split(carried, ends[:-1])):
            result[state, -1] = (own,) if len(own) else ()
        return result

    def no_statistics(self, rows: Floats, states: int) -> Statistics:
        return Family.no_statistics(self, rows, states)

    def _posterior(self, statistics: Statistics, prior: Floats) -> GapPosterior:
        pieces = [piece for own in statistics[:, -1] for piece in own]
        rows = np.concatenate([np.empty((0, 2 * (self.shape.width - 1))), *pieces])
        labels = np.arange(len(statistics), dtype=np.int32).repeat(
            [sum(map(len, own)) for own in statistics[:, -1]]
        )
        return GapPosterior(self.complete, prior, numbers(statistics[:, :-1]), rows, labels)

    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        if self.conjugate:
            return self.complete.draw(statistics, prior, rng)
        result = self.complete.draw(numbers(statistics[:, :-1]), prior, rng)
        moved = np.fromiter(map(bool, statistics[:, -1]), bool)
        if moved.any():
            posterior = self._posterior(statistics[moved], prior)
            if current is None:
                result[moved] = self.complete.draw(posterior.guide, prior, rng)
            else:
                result[moved] = posterior.move(self.complete.under(current[moved], prior), rng)
        return result

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        posterior, family = self._posterior(statistics, prior), self.complete
        parameters = (
            family.draw(posterior.guide, prior, rng) if current is None else family.under(current, prior)
        )
        return parameters, posterior.score(parameters)

    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        return self.complete.estimate(
            statistics if self.conjugate else self._posterior(statistics, prior).guide, prior
        )

    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        if self.conjugate:
            return self.complete.log_marginal(statistics, prior)
        posterior = self._posterior(statistics, prior)
        return posterior.score(self.complete.estimate(posterior.guide, prior))

    def update_prior(
        self, prior: Floats, statistics: Statistics, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        family = self.complete
        if self.conjugate or not isinstance(family, SharedGaussian):
            return family.update_prior(prior, statistics, parameters, rng)
        posterior, means = self._posterior(statistics, prior), family.regression(parameters)[0]
        pooled = posterior.of_residuals(*family.given_coefficients(posterior.statistics, prior, means), means)
        return family.with_covariance(prior, pooled.move(family.pooled_parameters(prior, rng), rng))

    def collapse(self, statistics: Statistics, prior: Floats) -> Any:
        return self.complete.collapse(statistics, prior)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        return self.complete.log_new_state(rows, prior)


def _needs(family: LinearGaussian, data: Sequences) -> tuple[bool, bool]:
    """Whether these data need wide rows, and whether any of those is partly observed."""
    if not np.isnan(data.values).any() or not family.is_wide(rows := family.encode(data)):
        return False, False
    return True, bool(_partly_observed(family, rows).any())


def _partly_observed(family: LinearGaussian, rows: Floats) -> Flags:
    """Whether each wide row has a group with both missing and observed responses."""
    observed = family.observed(rows)
    return (observed > 0) & (observed < family.shape.responses)

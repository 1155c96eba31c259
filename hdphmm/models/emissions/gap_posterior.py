"""The posterior of a full covariance when partly observed rows have a weight below 1. It is not conjugate.

A conjugate posterior with expected statistics in place of the missing ones comes close, but is too
narrow. So it serves as the guide: it proposes, and it scales Hamiltonian moves on the exact posterior.
A guide must not depend on the current parameters, or the moves would not be exact.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.models.emissions import gaps
from hdphmm.models.emissions.gap_draws import expect_rows
from hdphmm.models.emissions.linear_gaussian import LinearGaussian

_ROUNDS = 4  # Of EM. Each shrinks the guide's error by the share of the information that is missing.
_TRAJECTORY = 1.5  # In the guide's standard deviations: about a quarter turn.


@dataclass(frozen=True, eq=False)
class GapPosterior:
    """The posterior of K states of a `family` with one group, given its `prior`.

    statistics : (K, 1 + M²) those of the complete rows. rows : the others as [u, doubt], in the states `labels`.
    """

    family: LinearGaussian
    prior: Floats
    statistics: Floats
    rows: Floats
    labels: Labels

    @cached_property
    def _missing(self) -> Flags:
        return self.rows[:, -self.family.shape.responses :] != 0

    @cached_property
    def _held(self) -> bool:
        return bool((self.rows[:, -self.family.shape.responses :] == gaps.HELD).any())

    @cached_property
    def counts(self) -> Floats:
        """Each state's number of partly observed rows."""
        return self._by_state(None)

    def _by_state(self, values: Floats | None) -> Floats:
        return np.bincount(self.labels, values, len(self.statistics)).astype(float)

    def _expect(self, whitening: Floats, whole: float) -> tuple[Floats, Floats]:
        """`expect_rows`, with its sums as statistics."""
        whitening = np.ascontiguousarray(whitening)
        losses, lower = expect_rows(self.rows, self.labels, whitening, whitening.mT @ whitening, whole)
        grams = lower + np.tril(lower, -1).mT
        return losses, np.column_stack([self.counts, grams.reshape(len(grams), -1)])

    def _whitening(self, parameters: Floats) -> Floats:
        return self.family.whitening(parameters)[:, 0]

    def _start(self) -> Floats:
        """Whitening matrices that put each missing value at the mean of its state's observed ones."""
        (_, regressors, responses), size = self.family.shape, self.rows.shape[1] // 2
        shares = self.rows[:, :1] * ~self._missing
        sums = self.statistics[:, 1 + regressors : 1 + size] + np.column_stack(
            [self._by_state(column) for column in (shares * self.rows[:, regressors:size]).T]
        )
        weights = self.statistics[:, 1:2] + np.column_stack(
            [self._by_state(column) for column in (shares * self.rows[:, :1]).T]
        )
        whitening = np.tile(np.eye(responses, size, regressors), (len(sums), 1, 1))
        whitening[..., 0] = -sums / (weights + 1e-300)
        return whitening / self.family.units.noise[self.family.responses, None]

    @cached_property
    def expected(self) -> Floats:
        """The guide's statistics for the partly observed rows."""
        expected = self._expect(self._start(), 1.0)[1]
        for _ in range(0 if self._held else _ROUNDS):
            estimate = self.family.estimate(self.statistics + expected, self.prior)
            expected = self._expect(self._whitening(estimate), 1.0)[1]
        return expected

    @property
    def guide(self) -> Floats:
        """The guide's statistics for all the rows."""
        return self.statistics + self.expected

    def score(self, parameters: Floats) -> Floats:
        """log(prior × likelihood / guide) of each state's parameters. Near the centre, it estimates the marginal."""
        family, whitening = self.family, self._whitening(parameters)
        size = whitening.shape[2]
        guessed = 0.5 * (whitening @ self.expected[:, 1:].reshape(-1, size, size) * whitening).sum(
            axis=(1, 2)
        )
        absent = self._by_state(self._missing @ family.log_response_units) * (1 - self._held / family.weight)
        gain = guessed - absent - self._expect(whitening, 1.0 / family.weight)[0]
        return family.log_marginal(self.guide, self.prior) + family.weight * gain

    def _conjugate(self, statistics: Floats) -> tuple[Floats, Floats]:
        """The powers of the diagonal of W, (K, d), and the Cholesky factors, of a conjugate posterior."""
        dofs, factors = self.family.posterior(statistics, self.prior)
        return dofs[:, None] + np.arange(-self.family.shape.responses, 0), factors

    @cached_property
    def _known(self) -> tuple[Floats, Floats]:
        """The conjugate part of the posterior, which takes in the constants of the partly observed rows."""
        powers, factors = self._conjugate(self.statistics)
        return powers + self.family.weight * self.counts[:, None], factors

    def log_density(self, whitening: Floats) -> tuple[Floats, Floats]:
        """The exact log posterior of matrices W (K, d, M) up to a constant, and its gradient."""
        (powers, factors), weight, (responses, size) = self._known, self.family.weight, whitening.shape[1:]
        losses, expected = self._expect(whitening, 1.0 / weight)
        gradient = -whitening @ factors @ factors.mT - weight * whitening @ expected[:, 1:].reshape(
            -1, size, size
        )
        gradient += (powers / _diagonal(whitening))[..., None] * np.eye(responses, size, size - responses)
        return _log_conjugate(whitening, powers, factors) - weight * losses, gradient

    def move(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        """Parameters after an independent proposal and a Hamiltonian one, each accepted state by state."""
        with np.errstate(all="ignore"):  # A proposal that diverges has no density, and is refused.
            return self.family.with_whitening(self._glide(self._jump(self._whitening(parameters), rng), rng))

    def _jump(self, whitening: Floats, rng: np.random.Generator) -> Floats:
        """Propose from the guide, widened at random. This brings back a state that is far out in the tails."""
        widened = self.guide * rng.uniform(0.05, 1.0)
        proposed, guide = (
            self._whitening(self.family.draw(widened, self.prior, rng)),
            self._conjugate(widened),
        )
        now, then = (self.log_density(own)[0] - _log_conjugate(own, *guide) for own in (whitening, proposed))
        return _accept(whitening, proposed, then - now, rng)

    def _glide(self, whitening: Floats, rng: np.random.Generator) -> Floats:
        """Leapfrog steps in W L, where the guide with the Cholesky factor L is close to standard normal."""
        # A held value has weight 1, and the steps must be short enough for the most curved direction.
        stiffness = 1.0 / self.family.weight if self._held else 1.0
        inverse = np.linalg.inv(self._conjugate(self.statistics + stiffness * self.expected)[1])
        inverse, free = np.tril(inverse), self.family.free_entries
        longest = min(0.8, (6.0 / free.sum()) ** 0.25)
        step = longest * rng.uniform(0.5, 1.0, (len(whitening), 1, 1))
        momentum, proposed = rng.standard_normal(whitening.shape) * free, whitening
        density, gradient = self.log_density(whitening)
        before = density - 0.5 * (momentum**2).sum(axis=(1, 2))
        for _ in range(math.ceil(_TRAJECTORY / longest)):
            momentum += 0.5 * step * (gradient @ inverse.mT) * free
            proposed = proposed + step * momentum @ inverse
            density, gradient = self.log_density(proposed)
            momentum += 0.5 * step * (gradient @ inverse.mT) * free
        return _accept(whitening, proposed, density - 0.5 * (momentum**2).sum(axis=(1, 2)) - before, rng)

    def of_residuals(
        self, family: LinearGaussian, prior: Floats, scatter: Floats, means: Floats
    ) -> GapPosterior:
        """One state of another `family`, with all the rows less their states' coefficients `means` (K, d, regressors).

        scatter : (1 + M²,) its statistics for the complete rows.
        """
        rows, regressors = self.rows.copy(), self.family.shape.regressors
        fitted = np.einsum("nij,nj->ni", means[self.labels], rows[:, :regressors])
        rows[:, regressors : rows.shape[1] // 2] -= fitted
        rows[:, :regressors] = 0.0
        return replace(
            self, family=family, prior=prior, statistics=scatter[None], rows=rows, labels=0 * self.labels
        )


def _diagonal(whitening: Floats) -> Floats:
    return whitening.diagonal(whitening.shape[2] - whitening.shape[1], 1, 2)


def _log_conjugate(whitening: Floats, powers: Floats, factors: Floats) -> Floats:
    """The log density of W under a conjugate posterior, up to a constant. NaN where its diagonal is negative."""
    return (powers * np.log(_diagonal(whitening))).sum(axis=1) - 0.5 * ((whitening @ factors) ** 2).sum(
        axis=(1, 2)
    )


def _accept(current: Floats, proposed: Floats, log_ratio: Floats, rng: np.random.Generator) -> Floats:
    return np.where((-rng.standard_exponential(len(current)) < log_ratio)[:, None, None], proposed, current)

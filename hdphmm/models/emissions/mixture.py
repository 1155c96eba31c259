"""A Dirichlet-process mixture of Gaussians in each state."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from hdphmm import simd
from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import implements, kernel
from hdphmm.data import Sequences
from hdphmm.errors import ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.emissions import mixture_search
from hdphmm.models.emissions.categorical import draw_log_probabilities
from hdphmm.models.emissions.extension import Extension, columns_of, numbers
from hdphmm.models.emissions.family import Footprint, Statistics, log_ceiling, log_predictive, shift_row
from hdphmm.models.emissions.gaussian import GaussianSettings
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.simd import LANES, load, padded, splat, store

_MOST_COMPONENTS = 256
_CACHED = 2**16  # Densities that stay in cache.


@dataclass(frozen=True, eq=False)
class Mixture(GaussianSettings):
    """A mixture of Gaussians in each state, whose number of components is learned.

    The weights are Dirichlet(concentration / truncation, ...), which tends to a Dirichlet process as the
    truncation grows. `covariance` and the prior's settings are those of `Gaussian`, for each component.

    Parameters
    ----------
    truncation : int
        The most components that a state can use. Time grows in proportion.
    concentration : float
        How readily a state takes on components.

    Examples
    --------
    >>> Mixture(truncation=16, covariance="diagonal").truncation
    16
    """

    truncation: int = 8
    _: KW_ONLY
    concentration: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(concentration=self.concentration)
        if not isinstance(self.truncation, int | np.integer) or not 1 <= self.truncation <= _MOST_COMPONENTS:
            raise ModelError(
                f"truncation must be a whole number from 1 to {_MOST_COMPONENTS}, not {self.truncation!r}."
            )

    def footprint(self, data: Sequences) -> Footprint:
        row, state, _ = super().footprint(data)
        return Footprint(row + 2, state * self.truncation, True)

    def bind(self, data: Sequences | None) -> MixtureFamily:
        base = self.linear_gaussian(data)
        values = np.zeros((1, len(base.columns))) if data is None else data.values
        steps = ((np.arange(self.truncation) + 0.5) * len(values) / self.truncation).astype(int)
        anchors = np.nan_to_num(base.units.standardise(values[steps]))
        return MixtureFamily(base.columns, base.prior, base, anchors, self.concentration / self.truncation)


@dataclass(frozen=True, eq=False)
class MixtureFamily(Extension[LinearGaussian]):
    """Each component is a state of `base`. Given the rows' components, the family is as conjugate as that.

    A row is [base row, surprise, component], with -1 for the component of a missing step. Statistics are
    [count, surprise, base statistics] and parameters [log weight, base parameters], for each component.
    The surprise is −log of the chance that the component had when drawn. It cancels in every exact move,
    and makes `log_marginal` estimate the sum over all assignments, which is what warm-up should compare.

    anchors : (C, d) rows start in the component of the nearest. share : each weight's Dirichlet parameter.
    """

    anchors: Floats
    share: float

    @property
    def latent(self) -> bool:
        return True

    @property
    def components(self) -> int:
        return len(self.anchors)

    def by_component(self, array: Statistics, leading: int) -> tuple[Floats, Statistics]:
        """The `leading` entries of each component (K, C, leading), and the base's own part (K × C, any)."""
        flat = array.reshape(-1, array.shape[1] // self.components)
        own = numbers(flat[:, :leading]).reshape(len(array), self.components, leading)
        return own, columns_of(flat, slice(leading, None))

    def _joined(self, own: Statistics, base: Statistics) -> Statistics:
        flat = np.column_stack([own.reshape(len(base), *own.shape[2:]), base])
        return flat.reshape(len(own), self.components * flat.shape[1])

    def encode(self, data: Sequences) -> Floats:
        rows = self.base.encode(data)
        nearest = cdist(np.nan_to_num(self.base.units.standardise(data.values)), self.anchors).argmin(axis=1)
        components = np.where(self.base.observed(rows) > 0, nearest, -1)
        return np.column_stack([rows, np.zeros(len(rows)), components])

    def _cells(self, rows: Floats, path: Labels) -> Labels:
        """Each row's state of `base`."""
        return (path * self.components + np.maximum(rows[:, -1], 0)).astype(np.int32)

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        cells, size = self._cells(rows, labels), states * self.components
        own = np.column_stack([np.bincount(cells, part, size) for part in (rows[:, -1] >= 0, rows[:, -2])])
        base = self.base.statistics(columns_of(rows, slice(-2)), cells, size)
        return self._joined(own.reshape(states, self.components, 2), base)

    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        own, base = self.by_component(statistics, 2)
        drawn = self.base.draw(
            base, prior, rng, None if current is None else self.by_component(current, 1)[1]
        )
        return self._joined(draw_log_probabilities(own[..., 0] + self.share, rng), drawn)

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        own, base = self.by_component(statistics, 2)
        given = None if current is None else self.by_component(current, 1)[1]
        drawn, scores = self.base.propose(base, prior, rng, given)
        parameters = self._joined(draw_log_probabilities(own[..., 0] + self.share, rng), drawn)
        return parameters, self._with_assignments(own, scores)

    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        own, base = self.by_component(statistics, 2)
        weights = own[..., 0] + self.share
        return self._joined(np.log(weights / weights.sum(1, keepdims=True)), self.base.estimate(base, prior))

    def update_prior(
        self, prior: Floats, statistics: Statistics, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        # Empty components are integrated out, as they would hold the prior where it is; `draw` renews them.
        own, base = self.by_component(statistics, 2)
        used = own[..., 0].ravel() > 0
        if not used.any():
            return prior
        return self.base.update_prior(prior, base[used], self.by_component(parameters, 1)[1][used], rng)

    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        own, base = self.by_component(statistics, 2)
        return self._with_assignments(own, self.base.log_marginal(base, prior))

    def _with_assignments(self, own: Floats, scores: Floats) -> Floats:
        """Each state's sum of its components' scores, with the log probability of the assignments."""
        counts, mass = own[..., 0], self.share * self.components
        parts = (
            scores.reshape(counts.shape) + own[..., 1] + gammaln(counts + self.share) - gammaln(self.share)
        )
        return parts.sum(axis=1) - gammaln(counts.sum(axis=1) + mass) + gammaln(mass)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        states, width = len(parameters), padded(len(parameters))
        own, base = self.by_component(parameters.take(np.arange(width), axis=0, mode="clip"), 1)
        # One component of many states fills a vector, so the sum over components needs no shuffling.
        base = base.reshape(width, self.components, -1).transpose(1, 0, 2).reshape(len(base), -1)
        log_weights, result = np.ascontiguousarray(own[..., 0].T), np.empty((len(rows), width))
        chunk = max(_CACHED // len(base), 256)
        for start in range(0, len(rows), chunk):
            densities = self.base.log_likelihood(columns_of(rows[start : start + chunk], slice(-2)), base)
            _sum_components(densities, log_weights, result[start : start + chunk])
        result[rows[:, -1] < 0] = 0.0
        return columns_of(result, slice(states))

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        return self.base.log_new_state(columns_of(rows, slice(-2)), prior)

    def augment(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        self._assign(rows, path, parameters, rng)
        if self.base.latent:
            self.base.augment(rows, self._cells(rows, path), self.by_component(parameters, 1)[1], rng)

    def _assign(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        """Redraw the component of each row that has one, with its missing cells summed out."""
        own, base = self.by_component(parameters, 1)
        plain, assigned = columns_of(rows, slice(-2)), np.where(rows[:, -1] >= 0, path, -1)
        for state in np.flatnonzero(np.bincount(path)):
            steps = np.flatnonzero(assigned == state)
            members = base[state * self.components : (state + 1) * self.components]
            densities = self.base.log_likelihood(plain.take(steps, axis=0), members)
            rows[steps, -2:] = _draw_components(densities + own[state, :, 0], rng)

    def impute(self, data: Sequences, path: Labels, parameters: Floats, rng: np.random.Generator) -> Floats:
        rows = np.pad(self.base.encode(data), ((0, 0), (0, 2)))
        self._assign(rows, path, parameters, rng)
        return self.base.impute(data, self._cells(rows, path), self.by_component(parameters, 1)[1], rng)

    def pool(self, first: Statistics, second: Statistics, prior: Floats) -> Statistics:
        return mixture_search.pool(self, first, second, prior)

    def regroup(self, rows: Floats, path: Labels, prior: Floats, rng: np.random.Generator) -> None:
        mixture_search.regroup(self, rows, path, prior, rng)

    def collapse(self, statistics: Statistics, prior: Floats) -> MixtureTable:
        own, base = self.by_component(statistics, 2)
        counts = own[..., 0].copy()
        return MixtureTable(self.base.collapse(base, prior), counts, counts.sum(axis=1), self.share)

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats | None:
        # Lingering in one component is dependence too, so these are from each state's overall mean.
        rows = columns_of(rows, slice(-2))
        whole = self.base.estimate(self.base.statistics(rows, path, len(parameters)), self.prior)
        return self.base.residuals(rows, path, whole)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        own, base = self.by_component(parameters, 1)
        drawn = _draw_components(own[..., 0].take(path, axis=0), rng)
        return self.base.simulate(self._cells(drawn, path), base, rng, given)

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        """The whole mixture's moments, and its effective number of components: none depends on their order."""
        own, base = self.by_component(parameters, 1)
        weights, size = np.exp(own[..., 0]), len(self.columns)
        means, factors = (part.reshape(*weights.shape, size, -1) for part in self.base.regression(base))
        mean = np.einsum("kc,kcij->kij", weights, means)
        factors = np.concatenate([factors, means - mean[:, None]], axis=3)
        named = self.base.name_moments(mean, np.einsum("kc,kcij->kij", weights, factors @ factors.mT))
        return named | {"components": np.exp(-(weights * own[..., 0]).sum(axis=1))}


@kernel
def _sum_components(densities: Floats, log_weights: Floats, out: Floats) -> None:
    """Put in `out` (n, K) the log of the sum over components. densities : (n, C × K). log_weights : (C, K)."""
    components, width = log_weights.shape
    for step in range(len(out)):
        for lane in range(0, width, LANES):
            top, total = splat(-np.inf), splat(0.0)
            for c in range(components):
                top = simd.maximum(load(densities, step, c * width + lane) + load(log_weights, c, lane), top)
            for c in range(components):
                term = load(densities, step, c * width + lane) + load(log_weights, c, lane)
                total = total + simd.exp(term - top)
            store(out, step, lane, top + simd.log(total))


@kernel
def _draw_components(log_weights: Floats, rng: np.random.Generator) -> Floats:
    """Each row's [surprise, component], from log weights (n, C) that need not be normalised."""
    steps, components = log_weights.shape
    result, weights = np.empty((steps, 2)), np.zeros((1, padded(log_weights.size)))
    for step in range(steps):
        top = -np.inf
        for c in range(components):
            top = max(top, log_weights[step, c])
        for c in range(components):
            weights[0, np.uint64(step * components + c)] = log_weights[step, c] - top
    for at in range(0, weights.size, LANES):
        store(weights, 0, at, simd.exp(load(weights, 0, at)))
    for step in range(steps):
        own, total, chosen = weights[0, step * components : (step + 1) * components], 0.0, 0
        for weight in own:
            total += weight
        left = rng.random() * total
        for c in range(components - 1):  # With no branch, as the outcome cannot be predicted.
            left -= own[c]
            chosen += left >= 0.0
        result[step, 0], result[step, 1] = math.log(total / own[chosen]), chosen
    return result


class MixtureTable(NamedTuple):
    """The base's table of all the components, their counts (K, C), and each state's total."""

    base: Any
    counts: Floats
    totals: Floats
    share: float


@implements(log_predictive, MixtureTable)
def _log_predictive(table: MixtureTable, row: Floats, state: int, member: bool) -> float:
    component, components = int(row[-1]), table.counts.shape[1]
    if component < 0:
        return 0.0
    own = table.counts[state, component] - member + table.share
    chance = own / (table.totals[state] - member + table.share * components)
    return (
        math.log(chance) + row[-2] + log_predictive(table.base, row, state * components + component, member)
    )


@implements(log_ceiling, MixtureTable)
def _log_ceiling(table: MixtureTable, row: Floats, state: int) -> float:
    cell = state * table.counts.shape[1] + int(row[-1])
    return 0.0 if row[-1] < 0 else row[-2] + log_ceiling(table.base, row, cell)


@implements(shift_row, MixtureTable)
def _shift_row(table: MixtureTable, row: Floats, state: int, sign: float) -> None:
    component = int(row[-1])
    if component >= 0:
        table.counts[state, component] += sign
        table.totals[state] += sign
        shift_row(table.base, row, state * table.counts.shape[1] + component, sign)

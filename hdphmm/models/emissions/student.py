"""Student-t emissions: Gaussians whose precision is rescaled at each step."""

import math
from dataclasses import dataclass

import numpy as np

from hdphmm.arrays import Floats, Labels
from hdphmm.compiled import brief, kernel, part
from hdphmm.data import Sequences
from hdphmm.errors import ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.emissions.extension import Extension, columns_of, numbers
from hdphmm.models.emissions.family import Footprint, Statistics
from hdphmm.models.emissions.gaussian import GaussianSettings
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.emissions.student_scales import Fit, draw_factors, sum_out_factors
from hdphmm.simd import padded
from hdphmm.variates import slice_step

_LEAST_WIDENING, _WIDENING_TAIL = 25.0, 0.25  # The Pareto prior of the outliers' variance ratio.
_OWN = 5  # The columns of statistics before the base's.
_BLOCK = 4_096  # Rows whose fit to every state is held at once.


@dataclass(frozen=True, eq=False, kw_only=True)
class StudentT(GaussianSettings):
    """Student-t emissions, with a location and a scale matrix per state. Outliers do not become states.

    Even a t's tail falls so fast that wild values would be better explained by a state of their own. So
    any step may also be an outlier: Cauchy about the same location, and wider by a factor that all states
    share. That factor and the outliers' share are learned. `covariance` and the prior's settings are those
    of `Gaussian`, for the scale matrix.

    Parameters
    ----------
    df : float
        The degrees of freedom. Fewer give heavier tails.
    outliers : float
        The prior mean of the outliers' share. 0 gives a plain Student-t.

    Examples
    --------
    >>> StudentT(df=3, outliers=0).df
    3
    """

    df: float = 5.0
    outliers: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(df=self.df)
        if not isinstance(self.outliers, int | float) or not 0 <= self.outliers < 0.5:
            raise ModelError(f"outliers must be a share of at least 0 and below 0.5, not {self.outliers!r}.")

    def footprint(self, data: Sequences) -> Footprint:
        row, state, _ = super().footprint(data)
        return Footprint(2 * row + _OWN, state + _OWN, True)

    def bind(self, data: Sequences | None) -> StudentFamily:
        base = self.linear_gaussian(data)
        prior = np.append(base.prior, [self.outliers, 4 * _LEAST_WIDENING])
        return StudentFamily(base.columns, prior, base, float(self.df), float(self.outliers))


@dataclass(frozen=True, eq=False)
class StudentFamily(Extension[LinearGaussian]):
    """A step's precision has the factor a ~ Gamma(df / 2, df / 2), or for an outlier Gamma(1 / 2, widening / 2).

    A row is [base row scaled by √a, base row, observed, outlier, a if so, a, offset], and statistics are the sums
    of those five, then the base's. The prior and the parameters are the base's, then [share, widening].
    The offset is what summing a out added to the row's log likelihood when a was drawn. It cancels in every
    exact move, and makes `log_marginal` comparable with `log_likelihood`, as warm-up needs.
    """

    df: float
    outliers: float

    @property
    def latent(self) -> bool:
        return True

    def _halves(self, rows: Floats) -> tuple[slice, slice]:
        """The columns of the scaled base row, and of the plain one."""
        width = (rows.shape[1] - _OWN) // 2
        return slice(width), slice(width, 2 * width)

    def encode(self, data: Sequences) -> Floats:
        rows = self.base.encode(data)
        observed = self.base.observed(rows) > 0
        return np.column_stack([rows, rows, np.outer(observed, [1.0, 0.0, 0.0, 1.0, 0.0])])

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        base = self.base.statistics(columns_of(rows, self._halves(rows)[0]), labels, states)
        return np.concatenate([_own_sums(rows, labels, states), base], axis=1)

    def _joined(self, base: Floats, prior: Floats) -> Floats:
        return np.concatenate([base, prior[None, -2:].repeat(len(base), axis=0)], axis=1)

    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        given = None if current is None else _inner(current)
        return self._joined(self.base.draw(_sums(statistics), prior[:-2], rng, given), prior)

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        given = None if current is None else _inner(current)
        parameters, scores = self.base.propose(_sums(statistics), prior[:-2], rng, given)
        return self._joined(parameters, prior), scores + numbers(statistics[:, 4])

    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        sums = _sums(statistics).copy()
        if self.conjugate:
            # In a state that fits them, the factors average 1. Otherwise a state born of outliers would ignore them.
            ratios = (statistics[:, 0] + 1e-300) / (statistics[:, 3] + 1e-300)
            sums.reshape(len(sums), self.base.shape.groups, -1)[..., 1:] *= ratios[:, None, None]
        return self._joined(self.base.estimate(sums, prior[:-2]), prior)

    def update_prior(
        self, prior: Floats, statistics: Statistics, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        base, shared = (
            self.base.update_prior(prior[:-2], _sums(statistics), _inner(parameters), rng),
            prior[-2:],
        )
        if self.outliers:
            count, wild, factors = numbers(statistics[:, :3]).sum(axis=0).tolist()
            share = rng.beta(1.0 + wild, 1.0 / self.outliers - 1.0 + count - wild)
            shared = np.array([share, _redraw_widening(prior[-1], wild, factors, rng)])
        return np.append(base, shared)

    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        return self.base.log_marginal(_sums(statistics), prior[:-2]) + numbers(statistics[:, 4])

    def collapse(self, statistics: Statistics, prior: Floats) -> object:
        return self.base.collapse(_sums(statistics), prior[:-2])

    def _fit(self, rows: Floats, parameters: Floats) -> Fit:
        """The fit of plain base rows to every state, padded to whole vectors."""
        parameters = parameters.take(np.arange(padded(len(parameters))), axis=0, mode="clip")
        inner, (shares, widenings) = _inner(parameters), parameters[:, -2:].T.copy()
        peaks, densities = self.base.log_peak(rows, inner), self.base.log_likelihood(rows, inner)
        return Fit(peaks, densities, 0.5 * self.weight * self.base.observed(rows), self.df, shares, widenings)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        result = sum_out_factors(self._fit(columns_of(rows, self._halves(rows)[1]), parameters))
        return columns_of(result, slice(len(parameters)))

    def _draw_factors(
        self, base: Floats, path: Labels, parameters: Floats, rng: np.random.Generator, rows: Floats
    ) -> Floats:
        """`draw_factors` for plain base rows, with their missing cells summed out."""
        roots, parameters = np.empty(len(base)), parameters[: path.max(initial=0) + 1]
        for start in range(0, len(base), _BLOCK):
            block = slice(start, start + _BLOCK)
            roots[block] = draw_factors(self._fit(base[block], parameters), path[block], rng, rows[block])
        return roots

    def augment(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        scaled, plain = self._halves(rows)
        base = columns_of(rows, plain)
        rows[:, scaled] = self.base.scaled(base, self._draw_factors(base, path, parameters, rng, rows))
        if self.base.latent:
            self.base.augment(rows, path, _inner(parameters), rng)

    def regroup(self, rows: Floats, path: Labels, prior: Floats, rng: np.random.Generator) -> None:
        """Try each state's rows as outliers of the largest state.

        A state born of one wild value is as wide as that value, and sweeps shrink it by only a few digits each.
        """
        statistics, trial = self.statistics(rows, path, int(path.max()) + 1), rows.copy()
        largest = self.estimate(statistics[[np.bincount(path).argmax()]], prior)
        self.augment(trial, np.zeros_like(path), largest, rng)
        self.adopt_where_better(rows, trial, path, statistics, prior)

    def impute(self, data: Sequences, path: Labels, parameters: Floats, rng: np.random.Generator) -> Floats:
        roots = self._draw_factors(self.base.encode(data), path, parameters, rng, np.empty((len(data), _OWN)))
        return self.base.impute(data, path, _inner(parameters), rng, np.maximum(roots, 1e-100))

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats | None:
        return self.base.residuals(columns_of(rows, self._halves(rows)[0]), path, _inner(parameters))

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        wild = rng.random(len(path)) < parameters[path, -2]
        factors = rng.chisquare(np.where(wild, 1.0, self.df)) / np.where(wild, parameters[path, -1], self.df)
        means = self.base.regression(_inner(parameters))[0][path, :, 0] * self.base.units.spread
        means += self.base.units.centre
        return (
            means
            + (self.base.simulate(path, _inner(parameters), rng, given) - means) / np.sqrt(factors)[:, None]
        )

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        """The location is called the mean, and the scale is the standard deviation that a = 1 would give."""
        named = self.base.describe(_inner(parameters))
        named = {"scale" + name[2:] if name.startswith("sd") else name: own for name, own in named.items()}
        return named | ({"outliers": parameters[:, -2]} if self.outliers else {})


def _sums(statistics: Statistics) -> Statistics:
    """The base's statistics."""
    return columns_of(statistics, slice(_OWN, None))


def _inner(parameters: Floats) -> Floats:
    """The base's parameters."""
    return columns_of(parameters, slice(-2))


@kernel
def _own_sums(rows: Floats, labels: Labels, states: int) -> Floats:
    """Each state's sums of the columns that end the rows."""
    result, start = np.zeros((states, _OWN)), rows.shape[1] - _OWN
    for step, state in enumerate(labels):
        for column in range(_OWN):
            result[state, column] += rows[step, start + column]
    return result


@part
def _log_widening_density(x: float, given: tuple[float, float, float]) -> float:
    """The density of the log of the widening, at x from where it is now."""
    widening, outliers, factors = given
    if widening * math.exp(x) < _LEAST_WIDENING:
        return -np.inf
    return (0.5 * outliers - _WIDENING_TAIL) * x - 0.5 * factors * widening * math.exp(x)


@brief
def _redraw_widening(widening: float, outliers: float, factors: float, rng: np.random.Generator) -> float:
    """Its conditional is a gamma cut off below. One wild value can put that a hundred digits away."""
    if outliers > 0:
        # Whether this lands in range does not depend on the present value, so either way the move is exact.
        fresh = 2.0 * rng.standard_gamma(0.5 * outliers - _WIDENING_TAIL) / factors
        if _LEAST_WIDENING <= fresh < np.inf:
            return fresh
    return widening * math.exp(slice_step(_log_widening_density, (widening, outliers, factors), 2.0, rng))

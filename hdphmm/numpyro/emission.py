"""Any NumPyro model of one state as an emission family."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import listing
from hdphmm.errors import DataError, ModelError
from hdphmm.models.emissions.family import Emission, Family, Statistics
from hdphmm.numpyro.program import Program
from hdphmm.numpyro.sites import Sites
from hdphmm.options import require_count

_STARTS = 15
_ANGLE_SPREAD = (
    0.6  # No fit is wider than three spreads, which for an angle is about a uniform law's deviation.
)
_MISFIT = 0.7  # Even an exact fit's proposals pass this log importance ratio about one time in ten.
_TAIL_DOF = 6.0  # Proposals have heavier tails than most posteriors, so that no point is hard to leave.


class _Compiled:
    """Compiled functions are kept beside a value, and are no part of it when it is pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("program", "_programs")}


@dataclass(frozen=True, eq=False)
class NumPyroEmission(_Compiled, Emission):
    """Emissions written as a NumPyro model of one state, conjugate or not.

    Parameters
    ----------
    model : callable
        Takes one step: a number, or a vector if the data have several columns. It draws the state's
        parameters from their priors, and observes the step's columns. A column that it does not observe
        is a covariate. It is compiled once for each `NumPyroEmission`, so keep that to fit again.
    columns : int
        The number of columns for `HDPHMM.simulate`, which has no data to count them in.

    Examples
    --------
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> from hdphmm import HDPHMM
    >>> def waiting(y):
    ...     rate = numpyro.sample("rate", dist.LogNormal(0.0, 2.0))
    ...     numpyro.sample("wait", dist.Exponential(rate), obs=y)
    >>> data, states, parameters = HDPHMM(NumPyroEmission(waiting)).simulate(50, seed=0)
    >>> data.shape, list(parameters)
    ((50,), ['alpha', 'gamma', 'kappa', 'rate'])
    """

    model: Callable[[Any], Any]
    _: KW_ONLY
    columns: int = 1

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise ModelError(f"model must be a NumPyro model, a function of one step, not {self.model!r}.")
        require_count(1, columns=self.columns)

    @cached_property
    def _programs(self) -> dict[int, Program]:
        return {}

    def bind(self, data: Sequences | None) -> NumPyroFamily:
        columns = tuple(map(Column, range(self.columns))) if data is None else data.columns
        values = np.ones((1, len(columns))) if data is None else data.values
        if len(columns) not in self._programs:
            self._programs[len(columns)] = Program(self.model, len(columns))
        program = self._programs[len(columns)]
        low, high = (np.nan_to_num(extreme.reduce(values), nan=1.0) for extreme in (np.fmin, np.fmax))
        stand_ins = np.stack([low, high + (high == low)])
        family = NumPyroFamily(columns, _guide(program).ravel(), self.model, stand_ins)
        vars(family)["program"] = program
        return family


def _require_choices(data: Sequences, sites: Sites) -> None:
    """Refuse a column of symbols that is observed as anything but a choice among just those."""
    for name, cells in sites.cells.items():
        for column in (data.columns[cell] for cell in cells.flat):
            if column.symbols is not None and len(column.symbols) != sites.choices[name]:
                raise DataError(
                    f"Column {column.name!r} holds the symbols {listing(column.symbols)}, so the model's site "
                    f"{name!r} needs a Categorical of {len(column.symbols)} classes, or for two a Bernoulli."
                )


def _guide(program: Program) -> Floats:
    """The prior's spread, its centre, and a few draws: the scale and the starting points of Laplace fits."""
    draws = program.draw_prior(256, np.random.default_rng(0))
    low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0, method="nearest")
    if not (usable := np.isfinite(low + high) & (high > low)).all():
        raise ModelError(
            f"The prior of the model's site {program.sites.owners[usable.argmin()]!r} gives draws that are constant, "
            "not finite, or too near a bound to tell from it, as Gamma(0.001, 0.001) does. New states are drawn "
            "from the prior, so keep it to plausible values. Use numpyro.deterministic for a fixed one."
        )
    spread = np.where(program.sites.periods > 0, _ANGLE_SPREAD, (high - low) / 2)
    return np.vstack([spread, centre, draws[: _STARTS - 1]])


class StateRows:
    """The statistics of one state: its rows, in parts. `fits` keeps their Laplace fit for each weight."""

    def __init__(self, *parts: Floats) -> None:
        self.parts, self.size = parts, sum(map(len, parts))
        self.fits: dict[float, Floats] = {}

    def __add__(self, other: StateRows) -> StateRows:
        if self.size and other.size:
            return StateRows(*self.parts, *other.parts)
        return self if self.size else other

    @cached_property
    def rows(self) -> Floats:
        """The rows in an order of their own, so that a move and its reverse fit them alike.

        They are sorted, and then taken in golden strides, so that the first few spread over them all.
        """
        rows, stride = np.concatenate(self.parts), round(0.618034 * self.size)
        while math.gcd(stride, self.size) > 1:
            stride += 1
        order = np.argsort(rows @ np.sin(np.arange(1, 1 + rows.shape[1])))
        return rows.take(order.take((np.arange(self.size) * stride + self.size // 2) % self.size), axis=0)


@dataclass(frozen=True, eq=False)
class NumPyroFamily(_Compiled, Family):
    """Rows and parameters are as in `Sites`, and statistics are `StateRows`. The prior is `_guide`, flat.

    Proposals, step sizes and mass matrices come from a Laplace fit that depends on a state's rows alone,
    never on its current parameters. A poor fit therefore slows a chain, but cannot bias it.

    stand_ins : (2, columns) two values for each column. The first fills missing cells.
    """

    model: Callable[[Any], Any]
    stand_ins: Floats

    @cached_property
    def program(self) -> Program:
        return Program(self.model, len(self.columns))

    @property
    def conjugate(self) -> bool:
        return False

    @property
    def angles(self) -> frozenset[str]:
        return frozenset(self.program.sites.circles)

    def weighted(self, weight: float) -> Self:
        family = super().weighted(weight)
        vars(family)["program"] = self.program
        return family

    def encode(self, data: Sequences) -> Floats:
        _require_choices(data, self.program.sites)
        seen, trials = ~np.isnan(data.values), self._starts(self.prior)
        rows = np.column_stack([np.where(seen, data.values, self.stand_ins[0]), seen])
        densities, gaps = self.program.log_likelihood(rows, trials), np.flatnonzero(~seen.all(axis=1))
        others = np.column_stack([np.where(seen[gaps], data.values[gaps], self.stand_ins[1]), seen[gaps]])
        same = np.isclose(self.program.log_likelihood(others, trials), densities[gaps], 1e-9, equal_nan=True)
        if not same.all():
            step = int(gaps[np.argmin(same.all(axis=1))])
            raise DataError(
                f"{data.locate(step, int(np.argmin(seen[step])))} is missing, but the model needs it for the "
                "rest of that step, as a covariate or within a multivariate distribution. Fill it in, or "
                "mark the whole step as missing."
            )
        if (wrong := ~np.isfinite(densities).any(axis=1) | np.isposinf(densities).any(axis=1)).any():
            step = int(np.argmax(wrong))
            raise DataError(
                f"{data.locate(step)} holds {data.values[step].tolist()}, which has no finite density at the "
                f"model's site {self.program.impossible_site(trials[0], rows[step])!r}. A Gamma has none at 0, "
                "for one, and a VonMises none beyond ±π. Mark the value as missing with NaN, or choose a "
                "distribution whose support includes it."
            )
        return rows

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        steps = np.flatnonzero(rows[:, len(self.columns) + self.program.sites.responses].any(axis=1))
        steps = steps[np.argsort(labels[steps], kind="stable")]
        grouped, ends = rows[steps], np.searchsorted(labels[steps], np.arange(states + 1)).tolist()
        return np.array([StateRows(grouped[start:stop]) for start, stop in pairwise(ends)], object)

    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        empty = np.array([own.size == 0 for own in statistics], bool)
        result, held = np.empty((len(empty), self.program.sites.size)), statistics[~empty]
        if empty.any():
            result[empty] = self.program.draw_prior(len(empty) - len(held), rng)
        if len(held):
            moved = self.estimate(held, prior) if current is None else current[~empty]
            for _ in range(5 if current is None else 1):
                moved, poor = self._jump(held, prior, moved, rng)
                if poor.any():
                    moved[poor] = self._glide(held[poor], prior, moved[poor], rng)
            result[~empty] = moved
        return result

    def _jump(
        self, statistics: Statistics, prior: Floats, now: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Flags]:
        """An independence Metropolis step, which leaves the far tails, where leapfrog steps would diverge.

        Also says whose fit looks poor. That rests on a spare proposal, as it must not depend on where a state is.
        """
        drawn = self._draw_near(np.tile(statistics, 2), prior, rng)
        spare, new, old = self._score(np.tile(statistics, 3), prior, np.vstack([drawn, now])).reshape(3, -1)
        taken = new > old - rng.standard_exponential(len(now))
        poor = np.abs(spare - self.log_marginal(statistics, prior)) > _MISFIT
        return np.where(taken[:, None], drawn[len(now) :], now), poor

    def _glide(self, statistics: Statistics, prior: Floats, now: Floats, rng: np.random.Generator) -> Floats:
        """A Hamiltonian step. Its random size is now and then small, for places narrower than the mode."""
        sizes = rng.uniform(0.5, 0.9, len(now)) * now.shape[1] ** -0.25
        sizes *= np.where(rng.random(len(now)) < 0.2, 30.0 ** -rng.random(len(now)), 1.0)
        strides = sizes[:, None, None] * self._laplace(statistics, prior)[1]
        return self.program.move([own.rows for own in statistics], self.weight, now, strides, rng)

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        parameters = self._draw_near(statistics, prior, rng) if current is None else current
        return parameters, self._score(statistics, prior, parameters)

    def _draw_near(self, statistics: Statistics, prior: Floats, rng: np.random.Generator) -> Floats:
        """Draws from a Student-t around each fit. An angle over half a turn away is NaN, and will be refused."""
        modes, factors, _ = self._laplace(statistics, prior)
        dof, periods = _TAIL_DOF + modes.shape[1], self.program.sites.periods
        shifts = rng.standard_normal(modes.shape) * np.sqrt(dof / rng.chisquare(dof, (len(modes), 1)))
        offsets = np.einsum("kij,kj->ki", factors, shifts)
        return np.where((periods > 0) & (2 * np.abs(offsets) > periods), np.nan, modes + offsets)

    def _score(self, statistics: Statistics, prior: Floats, parameters: Floats) -> Floats:
        """The log of prior times likelihood over the density of `_draw_near`."""
        modes, factors, _ = self._laplace(statistics, prior)
        size, dof = modes.shape[1], _TAIL_DOF + modes.shape[1]
        shifts = np.linalg.solve(factors, self._shortest(parameters - modes)[..., None])[..., 0]
        constant = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2) - size / 2 * math.log(dof * math.pi)
        log_student = constant - (dof + size) / 2 * np.log1p((shifts**2).sum(axis=1) / dof)
        potentials = self.program.potentials([own.rows for own in statistics], self.weight, parameters)
        scores = np.linalg.slogdet(factors)[1] - log_student - potentials
        return np.where(np.isnan(scores), -np.inf, scores)

    def _shortest(self, offsets: Floats) -> Floats:
        """Differences between parameters, with angles' taken the short way round."""
        periods = self.program.sites.periods
        return offsets - periods * np.round(offsets / np.where(periods > 0, periods, np.inf))

    def separation(self, statistics: Statistics, prior: Floats) -> float:
        modes, factors, _ = self._laplace(statistics, prior)
        shift = np.linalg.lstsq(np.hstack(list(factors)), self._shortest(modes[0] - modes[1]))[0]
        return float(shift @ shift) / 2

    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        return self._laplace(statistics, prior)[0].copy()

    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        modes, factors, potentials = self._laplace(statistics, prior)
        volumes = np.linalg.slogdet(factors)[1] + modes.shape[1] / 2 * math.log(2 * math.pi)
        # The search subtracts marginals, so even rows that no start can explain need a finite one.
        return np.where([own.size for own in statistics], volumes - np.minimum(potentials, 1e100), 0.0)

    def _starts(self, prior: Floats) -> Floats:
        return prior.reshape(1 + _STARTS, -1)[1:]

    def _laplace(self, statistics: Statistics, prior: Floats) -> tuple[Floats, Floats, Floats]:
        """Modes (K, P), covariance factors (K, P, P) and potentials (K,)."""
        guide, size = prior.reshape(1 + _STARTS, -1), self.program.sites.size
        if unfitted := [own for own in statistics if self.weight not in own.fits]:
            found = self.program.laplace([own.rows for own in unfitted], self.weight, guide)
            for own, fit in zip(unfitted, found, strict=True):
                own.fits[self.weight] = fit
        fits = np.reshape([own.fits[self.weight] for own in statistics], (-1, size * (size + 1) + 1))
        return fits[:, :size], fits[:, size:-1].reshape(-1, size, size), fits[:, -1]

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        result = self.program.log_likelihood(rows, parameters)
        return np.where(np.isfinite(result), self.weight * result, -np.inf)

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats:
        """Normal scores of the ranks within each state, which are alike for skewed, discrete and circular laws."""
        deviations = self.program.deviations(parameters[path], rows)
        for state in np.unique(path):
            ranks = rankdata(deviations[path == state], axis=0, nan_policy="omit")
            deviations[path == state] = ndtri(ranks / (1 + np.isfinite(ranks).sum(axis=0)))
        return deviations

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        responses, values = self.program.sites.responses, given.copy()
        drawn = self.program.simulate(parameters[path], np.nan_to_num(given), rng)
        values[:, responses] = drawn[:, responses]
        return values

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        return {
            name + (str(list(cell)) if cell else ""): values[:, *cell]
            for name, values in self.program.describe(parameters).items()
            for cell in np.ndindex(values.shape[1:])
        }

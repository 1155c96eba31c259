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

from hdphmm.arrays import Floats, Labels
from hdphmm.data import Column, Sequences
from hdphmm.errors import DataError, ModelError
from hdphmm.models.checks import require_numbers
from hdphmm.models.emissions.family import Emission, Family, Statistics
from hdphmm.numpyro.program import LEAST_BUFFER, Program
from hdphmm.options import require_count

_STARTS = 15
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

    def bind(self, data: Sequences | None) -> "NumPyroFamily":
        if data is not None:
            require_numbers(data, "NumPyroEmission()")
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


def _guide(program: Program) -> Floats:
    """The prior's spread, its centre, and a few draws: the scale and the starting points of Laplace fits."""
    draws = program.draw_prior(256, np.random.default_rng(0))
    low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0, method="nearest")
    if not (np.isfinite([low, high]).all() and (high > low).all()):
        raise ModelError(
            "The model's priors give draws that are constant or not finite. Check their arguments, and use "
            "numpyro.deterministic for a fixed value."
        )
    return np.vstack([(high - low) / 2, centre, draws[: _STARTS - 1]])


class StateRows:
    """The statistics of one state: its rows, in parts. `fits` keeps their Laplace fit for each weight."""

    def __init__(self, *parts: Floats) -> None:
        self.parts, self.size = parts, sum(map(len, parts))
        self.fits: dict[float, Floats] = {}

    def __add__(self, other: "StateRows") -> "StateRows":
        if self.size and other.size:
            return StateRows(*self.parts, *other.parts)
        return self if self.size else other

    @cached_property
    def rows(self) -> Floats:
        """The rows, sorted. A move and its reverse then fit them alike, however each gathered them."""
        rows = np.concatenate(self.parts)
        return rows[np.lexsort(rows.T)]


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

    def weighted(self, weight: float) -> Self:
        family = super().weighted(weight)
        vars(family)["program"] = self.program
        return family

    def encode(self, data: Sequences) -> Floats:
        require_numbers(data, "NumPyroEmission()")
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
                f"{data.locate(step)} holds {data.values[step].tolist()}, which has no finite density under "
                "the model (a Gamma has none at 0, for one). Mark the value as missing with NaN, or choose "
                "a distribution whose support includes it."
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
                moved = self._glide(held, prior, self._jump(held, prior, moved, rng), rng)
            result[~empty] = moved
        return result

    def _jump(self, statistics: Statistics, prior: Floats, now: Floats, rng: np.random.Generator) -> Floats:
        """An independence Metropolis step. It leaves the far tails, where leapfrog steps would diverge."""
        proposed, scores = self.propose(statistics, prior, rng)
        needed = self.propose(statistics, prior, rng, now)[1] - rng.standard_exponential(len(now))
        return np.where((scores > needed)[:, None], proposed, now)

    def _glide(self, statistics: Statistics, prior: Floats, now: Floats, rng: np.random.Generator) -> Floats:
        """A Hamiltonian step. Its random size is now and then small, for places narrower than the mode."""
        sizes = rng.uniform(0.5, 0.9, len(now)) * now.shape[1] ** -0.25
        sizes *= np.where(rng.random(len(now)) < 0.2, 30.0 ** -rng.random(len(now)), 1.0)
        strides = sizes[:, None, None] * self._laplace(statistics, prior)[1]
        return self.program.move([own.rows for own in statistics], self.weight, now, strides, rng)

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        modes, factors, _ = self._laplace(statistics, prior)
        (states, size), dof = modes.shape, _TAIL_DOF + modes.shape[1]
        if current is None:
            shifts = rng.standard_normal((states, size)) * np.sqrt(dof / rng.chisquare(dof, (states, 1)))
            current = modes + (factors @ shifts[..., None])[..., 0]
        else:
            shifts = np.linalg.solve(factors, (current - modes)[..., None])[..., 0]
        constant = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2) - size / 2 * math.log(dof * math.pi)
        log_student = constant - (dof + size) / 2 * np.log1p((shifts**2).sum(axis=1) / dof)
        potentials = self.program.potentials([own.rows for own in statistics], self.weight, current)
        return current, np.linalg.slogdet(factors)[1] - log_student - potentials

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
            rows, starts = [own.rows for own in unfitted], guide[[1] * len(unfitted)]
            # A large state does most of its climbing on evenly spaced rows that stand for all of them.
            if large := [i for i, own in enumerate(rows) if len(own) > LEAST_BUFFER // 4]:
                few = [rows[i][np.linspace(0, len(rows[i]), 513, dtype=int)[1::2]] for i in large]
                weights = self.weight * np.array([len(rows[i]) for i in large]) / 256
                starts[large] = self.program.laplace(few, weights, starts[large], guide)[:, :size]
            for own, fit in zip(
                unfitted, self.program.laplace(rows, self.weight, starts, guide), strict=True
            ):
                own.fits[self.weight] = fit
        fits = np.reshape([own.fits[self.weight] for own in statistics], (-1, size * (size + 1) + 1))
        return fits[:, :size], fits[:, size:-1].reshape(-1, size, size), fits[:, -1]

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        result = self.program.log_likelihood(rows, parameters)
        return np.where(np.isfinite(result), self.weight * result, -np.inf)

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats:
        """Pearson residuals; or, for angles and laws with no variance, normal scores of ranks in the state."""
        deviations, spreads = self.program.deviations(parameters[path], rows).transpose(1, 0, 2)
        deviations[rows[:, len(self.columns) + self.program.sites.responses] == 0] = np.nan
        usable, scores = np.isfinite(spreads) & (spreads > 0), np.empty_like(deviations)
        for state in () if usable.all() else np.unique(path):
            ranks = rankdata(deviations[path == state], axis=0, nan_policy="omit")
            scores[path == state] = ndtri(ranks / (1 + np.isfinite(ranks).sum(axis=0)))
        return np.divide(deviations, spreads, out=scores, where=usable)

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

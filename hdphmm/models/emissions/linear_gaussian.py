"""The one family behind Gaussian, autoregressive and regression emissions."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.data import Sequences
from hdphmm.models.emissions import gaps, gram
from hdphmm.models.emissions.family import parameter_name
from hdphmm.models.emissions.gap_densities import sum_out_gaps
from hdphmm.models.emissions.gap_draws import draw_cells
from hdphmm.models.emissions.gaussian_prior import GaussianPrior
from hdphmm.models.emissions.gram_table import gram_table
from hdphmm.models.emissions.regression_rows import RegressionRows


@dataclass(frozen=True, eq=False)
class LinearGaussian(RegressionRows):
    """responses = coefficients × [1, covariates, earlier responses] + Gaussian noise.

    Where responses are coarsely rounded, a step's log density is averaged over the rounding error, whose
    standard deviation is `blur`. No state can then gain by holding a single repeated value.
    """

    hyperprior: GaussianPrior
    blur: Floats  # (groups, responses)

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=weight, hyperprior=self.hyperprior.weighted(weight))

    def recast[Kind: LinearGaussian](self, kind: type[Kind], **more: Any) -> Kind:
        """The same settings in a related class."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(LinearGaussian)}, **more)

    @cached_property
    def log_units(self) -> Floats:
        """Each group's log Jacobian from standardised units to the user's."""
        return -np.log(self.units.spread[self.responses]).reshape(self.shape.groups, -1).sum(axis=1)

    @cached_property
    def log_response_units(self) -> Floats:
        """What each response adds to the log density's constant, besides its entry of W."""
        return -np.log(np.sqrt(2 * np.pi) * self.units.spread[self.responses])

    @cached_property
    def rounded(self) -> bool:
        return bool(self.blur.any())

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Floats:
        result = gram.gram_statistics(self.narrowed(rows), labels, states, self.shape.groups)
        if self.rounded:
            self.add_rounding(result, result.reshape(states, self.shape.groups, -1)[..., 1:2])
        return result

    def no_statistics(self, rows: Floats, states: int) -> Floats:
        return np.zeros((states, self.hyperprior.base.size))

    def add_rounding(self, statistics: Floats, steps: np.ndarray) -> None:
        """Add the rounding errors of so many steps (K, groups, 1) to the statistics, in place."""
        diagonal = statistics.reshape(len(statistics), self.shape.groups, -1)[..., 1 :: self.shape.width]
        diagonal[..., self.shape.regressors :] += steps * self.blur**2

    def posterior(self, statistics: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """The degrees of freedom and the Cholesky factor of the posterior, for each group of each state."""
        table = gram_table(statistics, prior, self.weight, self.log_units, self.blur)
        return table.dofs, table.factors

    def draw(
        self, statistics: Floats, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        groups, _, responses = self.shape
        variates = gram.bartlett_variates(statistics, prior, self.weight, groups, responses, rng)
        return self._parameters(statistics, prior, variates)

    def estimate(self, statistics: Floats, prior: Floats) -> Floats:
        groups, _, responses = self.shape
        variates = gram.central_variates(statistics, prior, self.weight, groups, responses)
        return self._parameters(statistics, prior, variates)

    def _parameters(self, statistics: Floats, prior: Floats, variates: Floats) -> Floats:
        parameters = gram.gram_parameters(statistics, prior, self.weight, self.log_units, variates)
        if self.rounded:
            self._constants(parameters)[:] -= self._rounding(parameters)
        return parameters

    def _rounding(self, parameters: Floats) -> Floats:
        """What rounding takes from each group's log density, (K, groups)."""
        blurred = self.whitening(parameters)[..., self.shape.regressors :] * self.blur[:, None, :]
        return 0.5 * (blurred**2).sum(axis=(2, 3))

    def _constants(self, parameters: Floats) -> Floats:
        """The constants c of `gram`, (K, groups)."""
        return parameters[:, :: parameters.shape[1] // self.shape.groups]

    def with_whitening(self, whitening: Floats) -> Floats:
        """The parameters of one group with the matrices W, (K, d, m)."""
        constants = np.log(whitening.diagonal(self.shape.regressors, 1, 2)) + self.log_response_units
        parameters = np.column_stack([constants.sum(axis=1), whitening.reshape(len(whitening), -1)])
        parameters[:, :1] -= self._rounding(parameters)
        return parameters

    def under(self, parameters: Floats, prior: Floats) -> Floats:
        """The parameters with whatever they copy from the prior brought up to date."""
        return parameters

    @property
    def free_entries(self) -> Flags:
        """Which entries of a group's W are a state's own to change."""
        return np.tri(self.shape.responses, self.shape.width - 1, self.shape.regressors, dtype=bool)

    def update_prior(
        self, prior: Floats, statistics: Floats, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        return self.hyperprior.redraw(prior, parameters, rng)

    def log_marginal(self, statistics: Floats, prior: Floats) -> Floats:
        return gram.gram_marginals(statistics, prior, self.weight, self.shape.responses, self.log_units)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        result = gram.gram_densities(self.narrowed(rows), parameters, self.weight, self.shape)
        if self.is_wide(rows):
            # A response that is a group of its own takes its rounding with it.
            own = self.log_response_units - self._rounding(parameters) * (self.shape.responses == 1)
            constants = np.column_stack([own, self._constants(parameters).sum(axis=1)])
            sum_out_gaps(
                rows, self.joint_whitening(parameters), constants, len(self.covariates), self.weight, result
            )
        return result

    def blocks(self, rows: Floats, parameters: Floats, states: int) -> gram.GramBlocks | None:
        if self.rounded or self.is_wide(rows):
            return None
        return gram.GramBlocks(rows, parameters, self.weight, self.shape.groups, self.shape.responses, states)

    def log_peak(self, rows: Floats, parameters: Floats) -> Floats:
        """What `log_likelihood` would be with no residual and no rounding. Only for a lone intercept."""
        rounding = self.weight * self._rounding(parameters)
        if self.is_wide(rows):
            return self.log_likelihood(self.scaled(rows, np.zeros(len(rows))), parameters) + rounding.T
        return np.dot(self.grouped(rows)[..., 0], (self.weight * self._constants(parameters) + rounding).T)

    def collapse(self, statistics: Floats, prior: Floats) -> Any:
        return gram_table(statistics, prior, self.weight, self.log_units, self.blur)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        result = self.collapsed_new_state(self.narrowed(rows), prior)
        if self.is_wide(rows):
            gapped = gaps.split(rows, self.shape).doubts.any(axis=1) & (self.observed(rows) > 0)
            result[gapped] = super().log_new_state(rows[gapped], prior)
        return result

    def whitening(self, parameters: Floats) -> Floats:
        """The matrices W of `gram`, (K, groups, responses, m)."""
        groups, regressors, responses = self.shape
        flat = parameters.reshape(len(parameters), groups, -1)[..., 1:]
        return flat.reshape(len(parameters), groups, responses, regressors + responses)

    def joint_whitening(self, parameters: Floats) -> Floats:
        """The groups' matrices W as one over [regressors, all the responses], (K, d, M)."""
        whitening, (groups, regressors, _), size = self.whitening(parameters), self.shape, len(self.responses)
        own = np.einsum("kgij,gh->kgihj", whitening[..., regressors:], np.eye(groups)).reshape(-1, size, size)
        return np.concatenate([whitening[..., :regressors].reshape(-1, size, regressors), own], axis=2)

    def regression(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Standardised coefficients (K, d, regressors), and noise factors F (K, d, d): F F' is the covariance."""
        whitening, regressors = self.joint_whitening(parameters), self.shape.regressors
        factors = np.linalg.inv(whitening[..., regressors:]).astype(float, copy=False)
        return -factors @ whitening[..., :regressors], factors

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats:
        if self.is_wide(rows):
            return gaps.residuals(gaps.split(rows, self.shape), path, *self.regression(parameters))
        cells = self.grouped(rows)
        result = np.empty((len(rows), self.shape.groups, self.shape.responses))
        for state, whitening in enumerate(self.whitening(parameters)):
            steps = np.flatnonzero(path == state)
            result[steps] = (cells[steps, :, 1:].transpose(1, 0, 2) @ whitening.mT).transpose(1, 0, 2)
        result[cells[..., 0] == 0] = np.nan
        return result.reshape(len(rows), -1)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        series, fixed = (
            np.zeros((len(given), len(self.responses))),
            np.ones((len(path), 1 + len(self.covariates))),
        )
        centre, spread = self.units.centre, self.units.spread
        for slot, column in enumerate(self.covariates, 1):
            fixed[:, slot] = np.nan_to_num((given[self.order :, column] - centre[column]) / spread[column])
        held = np.flatnonzero(
            np.append(np.ones(self.order, bool), path < 0)
        )  # `simulate_many` marks them with -1.
        series[held] = np.nan_to_num(self.units.standardise(given[held]))[:, self.responses]
        _run_regression(series, fixed, path, *self.regression(parameters), rng)
        result = given[self.order :].copy()
        _restore_units(series[self.order :], self.responses, centre, spread, result)
        return result

    def simulate_many(
        self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats, offsets: Ints
    ) -> Floats:
        if self.order == 0 or len(path) <= self.order:
            return super().simulate_many(path, parameters, rng, given, offsets)
        held = np.minimum(offsets[:-1, None] + np.arange(self.order), offsets[1:, None] - 1)
        marked, values = path.copy(), np.empty_like(given)
        marked[held] = -1
        values[self.order :] = self.simulate(marked[self.order :], parameters, rng, given)
        values[held] = given[held]
        return values

    def impute(
        self,
        data: Sequences,
        path: Labels,
        parameters: Floats,
        rng: np.random.Generator,
        roots: Floats | None = None,
    ) -> Floats:
        """As in `Family`. roots : (T,) as in `scaled`."""
        roots = np.ones(len(data)) if roots is None else roots
        wide = gaps.split(self.scaled(self.wide_rows(data), roots), self.shape)
        wide.kinds[:] = gaps.step_kinds(np.ones(len(data), bool), data.offsets, self.order)
        cells = draw_cells(wide, path, self.joint_whitening(parameters), self.order, self.weight, rng)
        cells = cells[:, np.argsort([*self.covariates, *self.responses])] / roots[:, None]
        return np.where(np.isnan(data.values), self.units.centre + self.units.spread * cells, data.values)

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        coefficients, factors = self.regression(parameters)
        return self.name_moments(coefficients, factors @ factors.mT)

    def name_moments(self, coefficients: Floats, covariances: Floats) -> dict[str, Floats]:
        """Standardised coefficients (K, d, regressors) and covariances (K, d, d), named and in the user's units."""
        centre, spread = self.units.centre, self.units.spread
        inputs = np.concatenate([self.covariates, np.tile(self.responses, self.order)])
        slopes = coefficients[..., 1:] * spread[self.responses, None] / spread[inputs]
        levels = (
            centre[self.responses] + spread[self.responses] * coefficients[..., 0] - slopes @ centre[inputs]
        )
        deviations = np.sqrt(np.einsum("kii->ki", covariances))
        modelled = tuple(self.columns[column] for column in self.responses)
        slots, size = range(len(modelled)), len(modelled)
        level = "intercept" if len(inputs) else "mean"
        named = {parameter_name(level, modelled, i): levels[:, i] for i in slots}
        for i in slots:
            for j, column in enumerate(self.covariates):
                named[parameter_name("slope", self.columns, self.responses[i], column)] = slopes[:, i, j]
            for j in range(self.order * size):
                name = parameter_name(f"lag{j // size + 1}", modelled, i, j % size)
                named[name] = slopes[:, i, len(self.covariates) + j]
        named |= {
            parameter_name("sd", modelled, i): deviations[:, i] * spread[self.responses[i]] for i in slots
        }
        for i, j in combinations(range(self.shape.responses), 2):
            correlation = covariances[:, i, j] / (deviations[:, i] * deviations[:, j])
            named[parameter_name("correlation", modelled, i, j)] = correlation
        return named


@kernel
def _run_regression(
    series: Floats,
    fixed: Floats,
    path: Labels,
    coefficients: Floats,
    factors: Floats,
    rng: np.random.Generator,
) -> None:
    """Draw the last n rows of `series` (lags + n, d), but for those of state -1. fixed : (n, inputs)."""
    order, size, inputs = len(series) - len(path), series.shape[1], fixed.shape[1]
    for step, state in enumerate(path):
        if state < 0:
            continue
        for i in range(size):
            series[order + step, i] = rng.standard_normal()
        for i in range(size - 1, -1, -1):  # Downwards, as a response needs the noise of those before it.
            value = 0.0
            for j in range(i + 1):
                value += factors[state, i, j] * series[order + step, j]
            for j in range(inputs):
                value += coefficients[state, i, j] * fixed[step, j]
            for j in range(order * size):
                value += coefficients[state, i, inputs + j] * series[order + step - 1 - j // size, j % size]
            series[order + step, i] = value


@kernel
def _restore_units(series: Floats, columns: Ints, centre: Floats, spread: Floats, out: Floats) -> None:
    """Put standardised values (n, d) into their columns of `out`, in the user's units."""
    for step in range(len(series)):
        for slot, column in enumerate(columns):
            out[step, column] = centre[column] + spread[column] * series[step, slot]

"""The one family behind Gaussian, autoregressive and regression emissions."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.compiled import kernel
from hdphmm.data import Sequences
from hdphmm.errors import DataError
from hdphmm.models.emissions import gram
from hdphmm.models.emissions.family import Family, parameter_name, require_numbers
from hdphmm.models.emissions.gaussian_prior import GaussianPrior
from hdphmm.models.emissions.gram_table import gram_table
from hdphmm.models.emissions.units import Units

_FARTHEST = 1e100  # Squares of standardised values, and their sums, must not overflow.


@dataclass(frozen=True, eq=False)
class LinearGaussian(Family):
    """responses = coefficients × [1, covariates, earlier responses] + Gaussian noise.

    `responses` and `covariates` are positions among the columns. A full covariance makes one group of all
    the responses, and a diagonal one a group of each; `gram` has the layouts.

    Where responses are coarsely rounded, a step's log density is averaged over the rounding error, whose
    standard deviation is `blur`. No state can then gain by holding a single repeated value.
    """

    shape: gram.Shape
    units: Units
    hyperprior: GaussianPrior
    responses: Ints
    covariates: Ints
    order: int
    blur: Floats  # (groups, responses)

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=weight, hyperprior=self.hyperprior.weighted(weight))

    @property
    def lags(self) -> int:
        return self.order

    @cached_property
    def log_units(self) -> Floats:
        """Each group's log Jacobian from standardised units to the user's."""
        return -np.log(self.units.spread[self.responses]).reshape(self.shape.groups, -1).sum(axis=1)

    @cached_property
    def rounded(self) -> bool:
        return bool(self.blur.any())

    def encode(self, data: Sequences) -> Floats:
        require_numbers(data, "A Gaussian emission")
        groups, regressors, responses = self.shape
        rows = np.ones((len(data), groups, 1 + regressors + responses))
        own, lagged = rows[..., 1 + regressors :], rows[..., 2 + len(self.covariates) : 1 + regressors]
        for slot, column in enumerate(self.covariates):
            rows[..., 2 + slot] = self._standardised(data, column)[:, None]
        for slot, column in enumerate(self.responses):
            values = own[:, slot // responses, slot % responses] = self._standardised(data, column)
            for lag in range(1, self.order + 1):
                lagged[lag:, :, (lag - 1) * len(self.responses) + slot] = values[:-lag, None]
        for lag in range(self.order):
            rows[np.minimum(data.offsets[:-1] + lag, data.offsets[1:] - 1)] = 0.0
        rows[np.isnan(own).all(axis=2)] = 0.0
        if np.isnan(rows.sum()):
            step = int(np.argmax(np.isnan(rows).any(axis=(1, 2))))
            raise DataError(f"{data.locate(step)} has a missing cell, covariate or lag.")
        return rows.reshape(len(data), -1)

    def _standardised(self, data: Sequences, column: int) -> Floats:
        values = (data.values[:, column] - self.units.centre[column]) / self.units.spread[column]
        if (far := np.abs(values) > _FARTHEST).any():
            step = int(np.argmax(far))
            raise DataError(
                f"{data.locate(step, column)} holds {data.values[step, column]:g}, over {_FARTHEST:g} times "
                "the column's spread. If it stands for a missing value, replace it with NaN."
            )
        return values

    def observed(self, rows: Floats) -> Floats:
        """The number of responses that count in each row's likelihood, (n,)."""
        return (
            rows.reshape(len(rows), self.shape.groups, self.shape.width)[..., 0].sum(1) * self.shape.responses
        )

    def points(self, rows: Floats) -> Floats:
        """The standardised responses, (n, d)."""
        cells = rows.reshape(len(rows), self.shape.groups, self.shape.width)
        return cells[..., 1 + self.shape.regressors :].reshape(len(rows), len(self.responses))

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Floats:
        result = gram.gram_statistics(rows, labels, states, self.shape.groups)
        if self.rounded:
            size = self.shape.regressors + self.shape.responses
            diagonal = result.reshape(states, self.shape.groups, -1)[..., 1 :: size + 1]
            diagonal[..., self.shape.regressors :] += diagonal[..., :1] * self.blur**2
        return result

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
            blurred = self.whitening(parameters)[..., self.shape.regressors :] * self.blur[:, None, :]
            parameters.reshape(*blurred.shape[:2], -1)[..., 0] -= 0.5 * (blurred**2).sum(axis=(2, 3))
        return parameters

    def update_prior(
        self, prior: Floats, statistics: Floats, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        return self.hyperprior.redraw(prior, parameters, rng)

    def log_marginal(self, statistics: Floats, prior: Floats) -> Floats:
        return gram.gram_marginals(statistics, prior, self.weight, self.shape.responses, self.log_units)

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        return gram.gram_densities(rows, parameters, self.weight, self.shape)

    def collapse(self, statistics: Floats, prior: Floats) -> Any:
        return gram_table(statistics, prior, self.weight, self.log_units, self.blur)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        return self.collapsed_new_state(rows, prior)

    def whitening(self, parameters: Floats) -> Floats:
        """The matrices W of `gram`, (K, groups, responses, m)."""
        groups, regressors, responses = self.shape
        flat = parameters.reshape(len(parameters), groups, -1)[..., 1:]
        return flat.reshape(len(parameters), groups, responses, regressors + responses)

    def regression(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Standardised coefficients (K, d, regressors), and noise factors F (K, d, d): F F' is the covariance."""
        whitening, (groups, regressors, _), size = self.whitening(parameters), self.shape, len(self.responses)
        factors = np.linalg.inv(whitening[..., regressors:])
        coefficients = -factors @ whitening[..., :regressors]
        joined = np.einsum("kgij,gh->kgihj", factors, np.eye(groups))
        return coefficients.reshape(-1, size, regressors), joined.reshape(-1, size, size)

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats:
        cells = rows.reshape(len(rows), self.shape.groups, -1)
        result = np.empty((len(rows), self.shape.groups, self.shape.responses))
        for state, whitening in enumerate(self.whitening(parameters)):
            steps = np.flatnonzero(path == state)
            result[steps] = (cells[steps, :, 1:].transpose(1, 0, 2) @ whitening.mT).transpose(1, 0, 2)
        result[cells[..., 0] == 0] = np.nan
        return result.reshape(len(rows), -1)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        known = np.nan_to_num(self.units.standardise(given))
        series = np.ascontiguousarray(known[:, self.responses])
        series[self.order :] = rng.standard_normal((len(path), len(self.responses)))
        fixed = np.column_stack([np.ones(len(path)), known[self.order :, self.covariates]])
        _run_regression(series, np.ascontiguousarray(fixed), path, *self.regression(parameters))
        result = given[self.order :].copy()
        centre, spread = self.units.centre[self.responses], self.units.spread[self.responses]
        result[:, self.responses] = centre + spread * series[self.order :]
        return result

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
    series: Floats, fixed: Floats, path: Labels, coefficients: Floats, factors: Floats
) -> None:
    """Replace the standard normal rows that end `series` (lags + n, d) with responses. fixed : (n, inputs)."""
    order, size, inputs = len(series) - len(path), series.shape[1], fixed.shape[1]
    for step, state in enumerate(path):
        for i in range(size - 1, -1, -1):  # Downwards, as a response needs the noise of those before it.
            value = 0.0
            for j in range(i + 1):
                value += factors[state, i, j] * series[order + step, j]
            for j in range(inputs):
                value += coefficients[state, i, j] * fixed[step, j]
            for j in range(order * size):
                value += coefficients[state, i, inputs + j] * series[order + step - 1 - j // size, j % size]
            series[order + step, i] = value

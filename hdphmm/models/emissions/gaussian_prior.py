"""The prior of a linear-Gaussian family: its defaults, and the update of what it learns."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hdphmm.arrays import Floats
from hdphmm.compiled import brief, part
from hdphmm.errors import ModelError
from hdphmm.models.checks import require_positive
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.units import LAGS, Units
from hdphmm.variates import slice_step

_SLOW_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A matrix-normal inverse-Wishart prior per group, in standardised units.

    Its Gram matrix is `base` + the sum over j of s_j r_j r_j', where r_j is column j of `roots`. For a
    regressor, s_j is how many steps its prior mean is worth; for a response, it is an entry of the scale.

    base : (groups, 1 + m²) the part that is fixed, in the layout of `gram`.
    roots : (groups, m, m) unit lower triangular, with the coefficients' prior mean below the regressors.
    floor, typical : (groups, m) s_j has the density exp(−s / typical) / s above its floor. Where the
        floor is 0, s_j is 0 and `base` holds that part. If nothing is learned, `floor` is None.
    slow : (groups, m, len(LAGS)) what is added to the floor when that many steps count as one.
    """

    base: Floats
    roots: Floats
    floor: Floats | None
    typical: Floats
    slow: Floats
    weight: float = 1.0

    def weighted(self, weight: float) -> GaussianPrior:
        """The prior at a likelihood weight. Variation faster than 1 / weight steps then counts as noise."""
        return replace(self, weight=weight)

    @cached_property
    def least(self) -> Floats:
        """The floor at this weight, (groups, m)."""
        shares = [np.interp(-math.log(self.weight), np.log(LAGS), unit) for unit in np.eye(len(LAGS))]
        return np.asarray(self.floor) + self.slow @ shares

    def assemble(self, strengths: Floats) -> Floats:
        """The flat prior with these s_j, (groups, m)."""
        return _assemble(self.base, self.roots, strengths)

    def redraw(self, prior: Floats, parameters: Floats, rng: np.random.Generator) -> Floats:
        """Update whatever is learned, given the occupied states' parameters."""
        if self.floor is None:
            return prior
        return _redraw(prior, self.base, self.roots, self.least, self.typical, parameters, rng)


@brief
def _assemble(base: Floats, roots: Floats, strengths: Floats) -> Floats:
    (groups, size), result = strengths.shape, base.copy()
    for group in range(groups):
        for k in range(size):
            for i in range(k, size):
                if roots[group, i, k] != 0.0:
                    for j in range(k, size):
                        result[group, 1 + i * size + j] += (
                            strengths[group, k] * roots[group, i, k] * roots[group, j, k]
                        )
    return result.reshape(base.size)


@part
def _log_strength_density(x: float, given: tuple[float, float, float]) -> float:
    """The density of the log of an s_j, at x from where it is now."""
    shape, rate, least = given
    return shape * x - rate * math.exp(x) if x >= least else -np.inf


@part
def _squared_length(parameters: Floats, start: int, responses: int, root: Floats) -> float:
    """The sum over the states of |W r|², for the group whose W begins at `start`."""
    total = 0.0
    for state in range(len(parameters)):
        for r in range(responses):
            value = 0.0
            for i in range(len(root)):
                value += parameters[state, start + r * len(root) + i] * root[i]
            total += value * value
    return total


@brief
def _redraw(
    prior: Floats,
    base: Floats,
    roots: Floats,
    floor: Floats,
    typical: Floats,
    parameters: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Given the parameters, the s_j are independent, and each is gamma above its floor."""
    groups, size = floor.shape
    length, responses = base.shape[1], (parameters.shape[1] // groups - 1) // size
    before, after = np.zeros((groups, size)), np.zeros((groups, size))
    for group in range(groups):
        for j in range(size):
            if floor[group, j] == 0.0:
                continue
            before[group, j] = prior[group * length + 1 + j * (size + 1)] - base[group, 1 + j * (size + 1)]
            for i in range(j):
                before[group, j] -= before[group, i] * roots[group, j, i] ** 2
            now = max(before[group, j], floor[group, j])
            shape = 0.5 * len(parameters) * (responses if j < size - responses else base[group, 0])
            squares = _squared_length(
                parameters, group * (1 + responses * size) + 1, responses, roots[group, :, j]
            )
            given = (shape, (0.5 * squares + 1.0 / typical[group, j]) * now, math.log(floor[group, j] / now))
            after[group, j] = now * math.exp(
                slice_step(_log_strength_density, given, 3.0 / math.sqrt(shape), rng)
            )
    return _assemble(base, roots, after)


def _per_column(value: ArrayLike, name: str, columns: int, matrix: bool = False) -> Floats:
    """A setting as a vector, or as a matrix with a number or a vector on its diagonal."""
    array = np.asarray(value, float)
    if not np.isfinite(array).all():
        raise ModelError(f"{name} must be finite, not {value!r}.")
    if array.shape in ((), (columns,)):
        return np.diag(np.broadcast_to(array, columns)) if matrix else np.broadcast_to(array, columns)
    if matrix and array.shape == (columns, columns):
        return array
    raise ModelError(f"{name} has shape {array.shape}, but the data have {columns} modelled columns.")


def build_prior(
    shape: Shape,
    units: Units,
    mean: ArrayLike | None = None,
    mean_weight: float | None = None,
    dof: float | None = None,
    scale: ArrayLike | None = None,
    pooled: Floats | None = None,
) -> tuple[GaussianPrior, Floats]:
    """The prior for responses in these units, and the flat prior that chains start from.

    The first regressor is the intercept. Settings are in the data's units, and if `scale` is among them
    nothing is learned. pooled : (groups, responses, regressors) the coefficients of one regression over all
    the data, as their prior mean. docs/defaults.md gives the reason for each default.
    """
    groups, regressors, responses = shape
    require_positive(mean_weight=mean_weight, dof=dof)
    if dof is not None and dof <= responses - 1:
        raise ModelError(
            f"dof must be above {responses - 1} for a covariance of {responses} columns, not {dof}."
        )
    dof = responses + 2.0 if dof is None else dof
    size, variances = regressors + responses, units.noise.reshape(groups, responses) ** 2
    roots, grams = np.tile(np.eye(size), (groups, 1, 1)), np.zeros((groups, size, size))
    if pooled is not None:
        roots[:, regressors:, :regressors] = pooled
    if mean is not None:
        roots[:, regressors:, 0] = units.standardise(_per_column(mean, "mean", variances.size)).reshape(
            groups, -1
        )
    strengths, typical = np.empty((groups, size)), np.full((groups, size), float(dof))
    strengths[:, :regressors] = np.minimum(np.exp(np.log(variances).mean(axis=1, keepdims=True)), 0.1)
    strengths[:, regressors:], typical[:, 0] = dof * variances, 1.0
    floor, slow = strengths / 10, np.zeros((groups, size, len(LAGS)))
    floor[:, regressors:] = variances / 10
    if regressors == 1:  # Regressors explain slow variation, which is then not noise.
        variation = units.variation.reshape(groups, responses, -1) ** 2
        slow[:, 1:] = _SLOW_SHARE * dof * np.maximum(variation - variation[..., :1], 0.0)
    if mean_weight is not None:
        strengths[:, 0] = floor[:, 0] = 0.0
        grams += mean_weight * roots[..., :1] * roots[..., :1].mT
    if scale is not None:
        strengths[:, regressors:] = 0.0
        grams[:, regressors:, regressors:] += _standard_scale(scale, units, groups)
    base = np.column_stack([np.full(groups, float(dof)), grams.reshape(groups, -1)])
    if scale is not None:
        base = _assemble(base, roots, strengths).reshape(groups, -1)
        return GaussianPrior(base, roots, None, typical, slow), base.ravel()
    prior = GaussianPrior(base, roots, floor, typical, slow)
    return prior, prior.assemble(strengths)


def _standard_scale(scale: ArrayLike, units: Units, groups: int) -> Floats:
    """A user's scale in standardised units, as each group's block."""
    size = len(units.spread)
    matrix = _per_column(scale, "scale", size, matrix=True) / np.outer(units.spread, units.spread)
    if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ModelError(f"scale must be positive, or a symmetric positive definite matrix, not {scale!r}.")
    return np.einsum("gigj->gij", matrix.reshape(groups, size // groups, groups, size // groups))

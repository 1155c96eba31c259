"""The prior of a linear-Gaussian family: its defaults, and the update of its learned scale."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hdphmm.arrays import Floats
from hdphmm.compiled import kernel, part
from hdphmm.errors import ModelError
from hdphmm.models.emissions.family import require_positive
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.units import Units
from hdphmm.variates import slice_step


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A matrix-normal inverse-Wishart prior per group, in standardised units.

    base : (groups, 1 + m²) the prior in the layout of `gram`. If the scale is learned, it is left out.
    floor : (groups, responses) the least that each diagonal entry of a learned scale may be, or None.
    """

    base: Floats
    floor: Floats | None

    def with_scale(self, scale: Floats) -> Floats:
        """The flat prior with a diagonal scale (groups, responses) added."""
        prior, size = self.base.copy(), math.isqrt(self.base.shape[1] - 1)
        prior[:, 1 :: size + 1][:, size - scale.shape[1] :] += scale
        return prior.ravel()

    def redraw(self, prior: Floats, parameters: Floats, rng: np.random.Generator) -> Floats:
        """Update the scale given the occupied states' parameters, if it is learned."""
        return prior if self.floor is None else _redraw_scale(prior, self.base, self.floor, parameters, rng)


@part
def _log_scale_density(x: float, given: tuple[float, float, float]) -> float:
    """The density of the log of a scale entry, at x from where it is now."""
    shape, rate, least = given
    return shape * x - rate * math.exp(x) if x >= least else -np.inf


@kernel
def _redraw_scale(
    prior: Floats, base: Floats, floor: Floats, parameters: Floats, rng: np.random.Generator
) -> Floats:
    """Each entry s has the hyperprior exp(−s / dof) / s above its floor, and is gamma given the precisions."""
    (groups, responses), length, result = floor.shape, base.shape[1], prior.copy()
    size = round(math.sqrt(length - 1))
    for group in range(groups):
        dof, start = base[group, 0], group * (1 + responses * size) + 1
        for j in range(size - responses, size):
            entry, rate, shape = 1 + j * (size + 1), 1.0 / dof, 0.5 * dof * len(parameters)
            for state in range(len(parameters)):
                for r in range(responses):
                    rate += 0.5 * parameters[state, start + r * size + j] ** 2
            least = floor[group, j - size + responses]
            scale = max(prior[group * length + entry] - base[group, entry], least)
            given = (shape, rate * scale, math.log(least / scale))
            scale *= math.exp(slice_step(_log_scale_density, given, 3.0 / math.sqrt(shape), rng))
            result[group * length + entry] = base[group, entry] + scale
    return result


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
) -> tuple[GaussianPrior, Floats]:
    """The prior for responses in these units, and the flat prior that chains start from.

    The first regressor is the intercept. Settings are in the data's units; docs/emissions.md gives the
    reason for each default.
    """
    groups, regressors, responses = shape
    require_positive(mean_weight=mean_weight, dof=dof)
    if dof is not None and dof <= responses - 1:
        raise ModelError(
            f"dof must be above {responses - 1} for a covariance of {responses} columns, not {dof}."
        )
    dof = responses + 2.0 if dof is None else dof
    noise = units.noise.reshape(groups, responses) ** 2
    typical = np.exp(np.log(noise).mean(axis=1))
    precision = np.repeat(np.minimum(typical, 0.1)[:, None], regressors, axis=1)
    coefficients = np.zeros((groups, responses, regressors))
    if mean_weight is not None:
        precision[:, 0] = mean_weight
    if mean is not None:
        coefficients[..., 0] = units.standardise(_per_column(mean, "mean", noise.size)).reshape(noise.shape)
    roots = np.concatenate([np.tile(np.eye(regressors), (groups, 1, 1)), coefficients], axis=1)
    grams = roots * precision[:, None, :] @ roots.transpose(0, 2, 1)
    if scale is not None:
        matrix = _per_column(scale, "scale", noise.size, matrix=True) / np.outer(units.spread, units.spread)
        if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ModelError(
                f"scale must be positive, or a symmetric positive definite matrix, not {scale!r}."
            )
        blocks = matrix.reshape(groups, responses, groups, responses)
        grams[:, regressors:, regressors:] += np.einsum("gigj->gij", blocks)
    base = np.column_stack([np.full(groups, float(dof)), grams.reshape(groups, -1)])
    if scale is not None:
        return GaussianPrior(base, None), base.ravel()
    prior = GaussianPrior(base, 0.1 * noise)
    return prior, prior.with_scale(dof * noise)

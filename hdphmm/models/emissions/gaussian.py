"""Gaussian and autoregressive emissions, as users ask for them."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hdphmm.arrays import Floats
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import positions
from hdphmm.errors import ModelError
from hdphmm.models.checks import require_numbers
from hdphmm.models.emissions.family import Emission, Footprint
from hdphmm.models.emissions.gaussian_prior import build_prior
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.incomplete import IncompleteGaussian
from hdphmm.models.emissions.linear_gaussian import LinearGaussian
from hdphmm.models.emissions.shared_covariance import SharedGaussian
from hdphmm.models.emissions.units import Units, refuse_redundant_columns


@dataclass(frozen=True, eq=False)
class GaussianSettings(Emission):
    """What all emissions built on Gaussians share. `Gaussian` describes the settings."""

    _: KW_ONLY
    covariance: Literal["full", "diagonal", "shared"] = "full"
    mean: ArrayLike | None = None
    mean_weight: float | None = None
    dof: float | None = None
    scale: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.covariance not in ("full", "diagonal", "shared"):
            raise ModelError(f"covariance must be 'full', 'diagonal' or 'shared', not {self.covariance!r}.")

    def footprint(self, data: Sequences) -> Footprint:
        size, gaps = len(data.columns), bool(np.isnan(data.values.min()))
        groups = size if self.covariance == "diagonal" else 1
        width = 2 + len(getattr(self, "covariates", ())) + getattr(self, "order", 0) * size + size // groups
        doubts = 2 * (width + size - size // groups) * gaps
        return Footprint(groups * width + doubts, groups * width**2, gaps and width > 3)

    def linear_gaussian(
        self, data: Sequences | None, given: Sequence[Hashable] = (), order: int = 0
    ) -> LinearGaussian:
        """The family that regresses on the columns `given`, and on `order` earlier steps."""
        if data is None:
            if len(given):
                raise ModelError(
                    "Covariates are not modelled, so cannot be simulated. Use prior_predictive(data)."
                )
            size = max(len(np.atleast_1d(np.asarray(value))) for value in (self.mean, self.scale))
            columns, units = tuple(Column(position) for position in range(size)), Units.plain(size)
        else:
            require_numbers(data, f"{type(self).__name__}()")
            columns, units = data.columns, Units.measure(data.values)
            if self.scale is None:
                refuse_redundant_columns(data, units, jointly=self.covariance != "diagonal")
        covariates = np.array(positions(given, [column.name for column in columns]), np.int64)
        responses = np.setdiff1d(np.arange(len(columns)), covariates)
        if len(responses) == 0:
            raise ModelError("Every column is a covariate, which leaves none to model.")
        groups = len(responses) if self.covariance == "diagonal" else 1
        shape = Shape(groups, 1 + len(covariates) + order * len(responses), len(responses) // groups)
        own = units.select(responses)
        settings = (shape, own, self.mean, self.mean_weight, self.dof, self.scale)
        hyperprior, prior = build_prior(*settings)
        blur = own.blur.reshape(groups, -1) * (self.scale is None)
        family = LinearGaussian(columns, prior, shape, units, responses, covariates, order, hyperprior, blur)
        if data is not None and self.scale is None and shape.regressors > 1:
            hyperprior, prior = build_prior(*settings, _pooled_coefficients(family, data))
            family = replace(family, hyperprior=hyperprior, prior=prior)
        if self.covariance == "shared":
            family = SharedGaussian.of(family)
        return family if data is None else IncompleteGaussian.where_needed(family, data)


@dataclass(frozen=True, eq=False)
class Gaussian(GaussianSettings):
    """Gaussian emissions, with a mean and a covariance per state.

    The prior is covariance ~ inverse-Wishart(dof, scale) and mean ~ Normal(mean, covariance / mean_weight),
    in the data's units. Whatever is left out is set from the data's own scale, and `scale` is learned.

    Parameters
    ----------
    covariance : {"full", "diagonal", "shared"}
        "shared" is one full covariance for all the states.
    mean : float or (d,) array, optional
        Where the states' means are expected to lie.
    mean_weight : float, optional
        How many steps the prior mean is worth.
    dof : float, optional
        The prior's degrees of freedom. More hold the covariances closer together.
    scale : float, (d,) or (d, d) array, optional
        The prior's scale matrix, or its diagonal. A covariance is then near `scale / dof`.
    covariates : list of column names, optional
        Columns that are not modelled. The others are regressed on them, with slopes for each state.

    Examples
    --------
    >>> Gaussian(covariance="diagonal", mean=0.0, scale=2.0).covariance
    'diagonal'
    """

    _: KW_ONLY
    covariates: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.covariates, str):
            object.__setattr__(self, "covariates", (self.covariates,))

    def bind(self, data: Sequences | None) -> LinearGaussian:
        return self.linear_gaussian(data, self.covariates)


@dataclass(frozen=True, eq=False)
class AutoRegressive(Gaussian):
    """Vector autoregressive emissions: each state has its own intercept, lag matrices and noise covariance.

    The first `order` steps of a sequence are taken as given, and get their labels from their neighbours.
    The other settings are those of `Gaussian`, with `mean` as the prior mean of a step whose regressors are
    all at their medians.
    A lone wild value is modelled at its own step, but the steps after it regress on the value before it.

    Parameters
    ----------
    order : int
        How many earlier steps a step is regressed on.

    Examples
    --------
    >>> AutoRegressive(order=2).order
    2
    """

    order: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.order, int | np.integer) or self.order < 1:
            raise ModelError(f"order must be a whole number of at least 1, not {self.order!r}.")

    def bind(self, data: Sequences | None) -> LinearGaussian:
        return self.linear_gaussian(data, self.covariates, int(self.order))


def _pooled_coefficients(family: LinearGaussian, data: Sequences) -> Floats:
    """The coefficients of one regression over all the steps but wild ones, (groups, responses, regressors)."""
    rows = family.narrowed(family.encode(data))
    wild = np.array((rows.max(axis=1) > 20) | (rows.min(axis=1) < -20), np.int32)
    parameters = family.estimate(family.statistics(rows, wild, 2)[:1], family.prior)
    return family.regression(parameters)[0].reshape(family.shape.groups, family.shape.responses, -1)

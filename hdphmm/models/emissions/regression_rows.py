"""How linear-Gaussian families lay out their data."""

from dataclasses import dataclass

import numpy as np

from hdphmm.arrays import Floats, Ints
from hdphmm.compiled import kernel
from hdphmm.data import Sequences
from hdphmm.errors import DataError
from hdphmm.models.checks import require_numbers
from hdphmm.models.emissions import gaps
from hdphmm.models.emissions.extension import columns_of
from hdphmm.models.emissions.family import Family
from hdphmm.models.emissions.gram import Shape
from hdphmm.models.emissions.spikes import as_lags
from hdphmm.models.emissions.units import Units

_FARTHEST = 1e100  # Squares of standardised values, and their sums, must not overflow.


@dataclass(frozen=True, eq=False)
class RegressionRows(Family):
    """Rows are those of `gram` if each group is whole or missing, and otherwise the wide ones of `gaps`.

    `responses` and `covariates` are positions among the columns. A full covariance makes one group of all
    the responses, and a diagonal one a group of each.
    """

    shape: Shape
    units: Units
    responses: Ints
    covariates: Ints
    order: int

    @property
    def lags(self) -> int:
        return self.order

    def encode(self, data: Sequences) -> Floats:
        require_numbers(data, "A Gaussian emission")
        groups, regressors, responses = self.shape
        rows = np.ones((len(data), groups, 1 + regressors + responses))
        own, lagged = rows[..., 1 + regressors :], rows[..., 2 + len(self.covariates) : 1 + regressors]
        for slot, column in enumerate(self.covariates):
            rows[..., 2 + slot] = self._standardised(data, column)[:, None]
        for slot, column in enumerate(self.responses):
            values = own[:, slot // responses, slot % responses] = self._standardised(data, column)
            values = as_lags(values, data.offsets) if self.order else values
            for lag in range(1, self.order + 1):
                lagged[lag:, :, (lag - 1) * len(self.responses) + slot] = values[:-lag, None]
        for lag in range(self.order):
            rows[np.minimum(data.offsets[:-1] + lag, data.offsets[1:] - 1)] = 0.0
        rows[np.isnan(own).all(axis=2)] = 0.0
        return self.wide_rows(data) if np.isnan(rows.sum()) else rows.reshape(len(data), -1)

    def wide_rows(self, data: Sequences) -> Floats:
        """The rows of `gaps`, whether or not the data need them."""
        require_numbers(data, "A Gaussian emission")
        cells = np.column_stack([self._standardised(data, i) for i in (*self.covariates, *self.responses)])
        rows = gaps.wide_rows(
            cells, data.offsets, self.shape, self.order, self.units.variation[self.responses]
        )
        gaps.fill_groups(rows, *self.shape, self.weight, self.conjugate)
        return rows

    def _standardised(self, data: Sequences, column: int) -> Floats:
        values = (data.values[:, column] - self.units.centre[column]) / self.units.spread[column]
        if (far := np.abs(values) > _FARTHEST).any():
            step = int(np.argmax(far))
            raise DataError(
                f"{data.locate(step, column)} holds {data.values[step, column]:g}, over {_FARTHEST:g} times "
                "the column's spread. If it stands for a missing value, replace it with NaN."
            )
        return values

    def is_wide(self, rows: Floats) -> bool:
        return rows.shape[1] > self.shape.groups * self.shape.width

    def narrowed(self, rows: Floats) -> Floats:
        """The rows as `gram` has them."""
        return columns_of(rows, slice(self.shape.groups * self.shape.width)) if self.is_wide(rows) else rows

    def grouped(self, rows: Floats) -> Floats:
        """A view of the rows' groups, (n, groups, 1 + m)."""
        groups, width = self.shape.groups, self.shape.width
        return rows[:, : groups * width].reshape(len(rows), groups, width)

    def observed(self, rows: Floats) -> Floats:
        """The number of observed responses that count in each row's likelihood, (n,)."""
        if not self.is_wide(rows):
            return self.grouped(rows)[..., 0].sum(axis=1) * self.shape.responses
        wide = gaps.split(rows, self.shape)
        known = wide.doubts[:, self.shape.regressors :] == 0
        return known @ np.ones(len(self.responses)) * (wide.kinds == gaps.MODELLED)

    def points(self, rows: Floats) -> Floats:
        """The standardised responses, (n, d), with guesses or draws for missing ones."""
        if self.is_wide(rows):
            return gaps.split(rows, self.shape).values[:, self.shape.regressors :]
        return self.grouped(rows)[..., 1 + self.shape.regressors :].reshape(len(rows), len(self.responses))

    def scaled(self, rows: Floats, roots: Floats) -> Floats:
        """Rows whose precision is multiplied by the squares of `roots`, (n,)."""
        result = rows.copy()
        _scale_groups(result, roots, self.shape.groups, self.shape.width)
        if self.is_wide(rows):
            gaps.split(result, self.shape).values[:] *= roots[:, None]
        return result


@kernel
def _scale_groups(rows: Floats, roots: Floats, groups: int, width: int) -> None:
    """Multiply all but the count of each group by its row's root."""
    for step in range(len(rows)):
        for group in range(groups):
            for entry in range(group * width + 1, (group + 1) * width):
                rows[step, entry] *= roots[step]

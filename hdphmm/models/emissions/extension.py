"""Helpers for a family that is built on others."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hdphmm.arrays import Floats, Labels
from hdphmm.models.emissions.family import Family, Statistics


def numbers(statistics: Statistics) -> Floats:
    """Some numeric columns of statistics as kernels want them. Other columns may have held objects."""
    return np.ascontiguousarray(statistics, float)


def columns_of(array: Statistics, columns: slice) -> Statistics:
    """Some columns of rows, statistics or parameters, as an array of their own."""
    return np.ascontiguousarray(array[:, columns])


@dataclass(frozen=True, eq=False)
class Extension[Base: Family](Family):
    """Shares its columns, prior and weight with `base`."""

    base: Base

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=weight, base=self.base.weighted(weight))

    @property
    def conjugate(self) -> bool:
        return self.base.conjugate

    @property
    def afresh(self) -> bool:
        return self.base.afresh

    @property
    def lags(self) -> int:
        return self.base.lags

    def adopt_where_better(
        self, rows: Floats, trial: Floats, path: Labels, statistics: Statistics, prior: Floats
    ) -> None:
        """For `regroup`: take the trial's rows, and their statistics, in the states whose marginal they raise."""
        proposed = self.statistics(trial, path, len(statistics))
        better = self.log_marginal(proposed, prior) > self.log_marginal(statistics, prior)
        np.copyto(rows, trial, where=better[path, None])
        statistics[better] = proposed[better]

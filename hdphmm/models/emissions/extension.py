"""A family built on another, to which it hands whatever it does not change."""

from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from hdphmm.arrays import Floats, Labels
from hdphmm.models.emissions.family import Family, Statistics

Base = TypeVar("Base", bound=Family)


def numbers(statistics: Statistics) -> Floats:
    """Some numeric columns of statistics as kernels want them. Other columns may have held objects."""
    return np.ascontiguousarray(statistics, float)


def columns_of(array: Statistics, columns: slice) -> Statistics:
    """Some columns of rows, statistics or parameters, as an array of their own."""
    return np.ascontiguousarray(array[:, columns])


@dataclass(frozen=True, eq=False)
class Extension(Family, Generic[Base]):
    """Shares its columns, prior and weight with `base`."""

    base: Base

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=weight, base=self.base.weighted(weight))

    @property
    def conjugate(self) -> bool:
        return self.base.conjugate

    @property
    def lags(self) -> int:
        return self.base.lags

    def collapse(self, statistics: Statistics, prior: Floats) -> Any:
        return self.base.collapse(statistics, prior)

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        return self.base.simulate(path, parameters, rng, given)

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        return self.base.describe(parameters)

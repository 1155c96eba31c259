"""Tables whose columns have different families, independent given the state."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data import Column, Sequences
from hdphmm.data.sequences import listing, positions
from hdphmm.errors import ModelError
from hdphmm.models.emissions.categorical import Categorical
from hdphmm.models.emissions.extension import columns_of
from hdphmm.models.emissions.family import Emission, Family, Footprint, Statistics
from hdphmm.models.emissions.gaussian import Gaussian
from hdphmm.models.emissions.part_table import NoTable, PartTable


@dataclass(frozen=True, eq=False)
class Independent(Emission):
    """A family for each column or group of columns. They share the path, and are independent given it.

    Parameters
    ----------
    emissions : dict, optional
        From a column's name, or a tuple of names, to its emission. Of the columns left out, each one of
        symbols gets `Categorical()`, and those of numbers get one `Gaussian()`. Covariates are not modelled.

    Examples
    --------
    >>> from hdphmm import Poisson, StudentT
    >>> list(Independent({"calls": Poisson(), ("x", "y"): StudentT()}).emissions)
    ['calls', ('x', 'y')]
    """

    emissions: Mapping[Hashable, Emission] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.emissions, Mapping):
            raise ModelError(f"Independent takes a dict from columns to emissions, not {self.emissions!r}.")
        object.__setattr__(self, "emissions", dict(self.emissions))
        for key, emission in self.emissions.items():
            if not isinstance(emission, Emission) or key == ():
                raise ModelError(
                    f"Independent needs columns and an emission such as Gaussian(), not {key!r}: {emission!r}."
                )

    def footprint(self, data: Sequences) -> Footprint:
        parts = [emission.footprint(data.select(own)) for own, emission in self._groups(data.columns)]
        rows, states, latents = zip(*parts, strict=True)
        return Footprint(sum(rows), sum(states), any(latents))

    def takes_symbols(self, column: Hashable) -> bool:
        return any(
            key in (column, (column,)) and own.takes_symbols(column) for key, own in self.emissions.items()
        )

    def bind(self, data: Sequences | None) -> IndependentFamily:
        columns = self._named_columns() if data is None else data.columns
        names, bound, parts, places = [column.name for column in columns], list(columns), [], []
        for own, emission in self._groups(columns):
            part = emission.bind(None if data is None else data.select(own))
            if len(part.columns) != len(own):
                raise ModelError(
                    f"Without data, the emission of {listing(own)} needs a setting for each column."
                )
            named = tuple(replace(column, name=name) for column, name in zip(part.columns, own, strict=True))
            parts.append(replace(part, columns=named))
            places.append(np.array(positions(own, names)))
            for place, column in zip(places[-1], named, strict=True):
                bound[place] = column
        prior = np.concatenate([part.prior for part in parts])
        return IndependentFamily(tuple(bound), prior, tuple(parts), tuple(places))

    def _named_columns(self) -> tuple[Column, ...]:
        if not self.emissions:
            raise ModelError("Without data, Independent() needs its columns and their emissions.")
        return tuple(
            Column(name) for key in self.emissions for name in (key if isinstance(key, tuple) else [key])
        )

    def _groups(self, columns: tuple[Column, ...]) -> list[tuple[list[Hashable], Emission]]:
        """Each part's columns, with its covariates, and its emission."""
        names, groups = [column.name for column in columns], []
        modelled: list[Hashable] = []
        given: list[Hashable] = []
        for key, emission in self.emissions.items():
            covariates = list(getattr(emission, "covariates", ()))
            own = list(key) if isinstance(key, tuple) and key not in names else [key]
            modelled, given = modelled + [name for name in own if name not in covariates], given + covariates
            groups.append((own + [name for name in covariates if name not in own], emission))
        if twice := [name for name in names if modelled.count(name) + (name in given) > 1]:
            raise ModelError(
                f"Column {twice[0]!r} can have one emission or be a covariate, but is named twice."
            )
        rest = [column for column in columns if column.name not in modelled + given]
        if numeric := [column.name for column in rest if column.symbols is None]:
            groups.append((numeric, Gaussian()))
        return groups + [([column.name], Categorical()) for column in rest if column.symbols is not None]


def default_emission(data: Sequences) -> Emission:
    """The emission for these data when the user names none."""
    if all(column.symbols is None for column in data.columns):
        return Gaussian()
    return Categorical() if len(data.columns) == 1 else Independent()


class _Sample(NamedTuple):
    """A part's arrays for one missing step and one state, which show their shapes and types."""

    rows: Floats
    statistics: Statistics
    parameters: Floats


def _slices(widths: Any, start: int = 0) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([start, *widths], dtype=int).tolist())]


@dataclass(frozen=True, eq=False)
class IndependentFamily(Family):
    """Every array is the parts' own, side by side. A row starts with their widths, which gaps can change.

    places : the positions of each part's columns.
    """

    parts: tuple[Family, ...]
    places: tuple[Ints, ...]

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=weight, parts=tuple(part.weighted(weight) for part in self.parts))

    @property
    def conjugate(self) -> bool:
        return all(part.conjugate for part in self.parts)

    @property
    def latent(self) -> bool:
        return any(part.latent for part in self.parts)

    @property
    def afresh(self) -> bool:
        return all(part.afresh for part in self.parts)

    @property
    def lags(self) -> int:
        return max(part.lags for part in self.parts)

    @property
    def angles(self) -> frozenset[str]:
        return frozenset(name for part in self.parts for name in part.angles)

    @cached_property
    def _samples(self) -> list[_Sample]:
        result = []
        for part in self.parts:
            rows = part.encode(Sequences(np.full((1, len(part.columns)), np.nan), np.arange(2), part.columns))
            statistics = part.no_statistics(rows, 1)
            result.append(
                _Sample(rows, statistics, part.draw(statistics, part.prior, np.random.default_rng(0)))
            )
        return result

    @cached_property
    def _layout(self) -> tuple[list[slice], list[slice], list[slice]]:
        """Where each part is in the statistics, the parameters and the prior."""
        statistics, parameters = (_slices(sample[i].size for sample in self._samples) for i in (1, 2))
        return statistics, parameters, _slices(len(part.prior) for part in self.parts)

    def _row_slices(self, rows: Floats) -> list[slice]:
        widths = rows[0, : len(self.parts)] if len(rows) else [sample.rows.size for sample in self._samples]
        return _slices(widths, len(self.parts))

    def _rows(self, rows: Floats) -> list[Floats]:
        return [columns_of(rows, own) for own in self._row_slices(rows)]

    def _statistics(self, statistics: Statistics) -> Iterator[Statistics]:
        for own, (_, like, _) in zip(self._layout[0], self._samples, strict=True):
            yield np.ascontiguousarray(statistics[:, own], like.dtype).reshape(
                len(statistics), *like.shape[1:]
            )

    def _parameters(self, parameters: Floats | None) -> list[Any]:
        return [None if parameters is None else columns_of(parameters, own) for own in self._layout[1]]

    def _priors(self, prior: Floats) -> list[Floats]:
        return [prior[own] for own in self._layout[2]]

    def _each(self, statistics: Statistics, prior: Floats, parameters: Floats | None = None) -> Iterator[Any]:
        """Each part with its own statistics, prior and parameters."""
        arrays = (self._statistics(statistics), self._priors(prior), self._parameters(parameters))
        return zip(self.parts, *arrays, strict=True)

    def _data(self, data: Sequences) -> list[Sequences]:
        return [data.select([data.columns[place].name for place in places]) for places in self.places]

    def encode(self, data: Sequences) -> Floats:
        rows = [part.encode(own) for part, own in zip(self.parts, self._data(data), strict=True)]
        return np.column_stack([np.tile([own.shape[1] for own in rows], (len(data), 1)), *rows])

    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        pairs = zip(self.parts, self._rows(rows), strict=True)
        return np.column_stack([part.statistics(own, labels, states) for part, own in pairs])

    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        return np.hstack(
            [part.draw(*own, rng, now) for part, *own, now in self._each(statistics, prior, current)]
        )

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        proposals = [
            (part.draw(*own, rng), part.log_marginal(*own))
            if part.conjugate
            else part.propose(*own, rng, now)
            for part, *own, now in self._each(statistics, prior, current)
        ]
        return np.hstack([own for own, _ in proposals]), np.sum([scores for _, scores in proposals], axis=0)

    def separation(self, statistics: Statistics, prior: Floats) -> float:
        return sum(part.separation(*own) for part, *own, _ in self._each(statistics, prior))

    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        return np.hstack([part.estimate(*own) for part, *own, _ in self._each(statistics, prior)])

    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        return np.sum([part.log_marginal(*own) for part, *own, _ in self._each(statistics, prior)], axis=0)

    def update_prior(
        self, prior: Floats, statistics: Statistics, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        each = self._each(statistics, prior, parameters)
        return np.concatenate([part.update_prior(shared, own, now, rng) for part, own, shared, now in each])

    def pool(self, first: Statistics, second: Statistics, prior: Floats) -> Statistics:
        each = zip(self._each(first, prior), self._statistics(second), strict=True)
        return np.column_stack([part.pool(one, other, shared) for (part, one, shared, _), other in each])

    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        each = zip(self.parts, self._rows(rows), self._parameters(parameters), strict=True)
        return np.sum([part.log_likelihood(*own) for part, *own in each], axis=0)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        each = zip(self.parts, self._rows(rows), self._priors(prior), strict=True)
        return np.sum([part.log_new_state(*own) for part, *own in each], axis=0)

    def augment(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        for part, columns, own in zip(
            self.parts, self._row_slices(rows), self._parameters(parameters), strict=True
        ):
            if part.latent:
                part.augment(changed := columns_of(rows, columns), path, own, rng)
                rows[:, columns] = changed

    def regroup(self, rows: Floats, path: Labels, prior: Floats, rng: np.random.Generator) -> None:
        for part, columns, own in zip(self.parts, self._row_slices(rows), self._priors(prior), strict=True):
            if part.latent:
                part.regroup(changed := columns_of(rows, columns), path, own, rng)
                rows[:, columns] = changed

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats | None:
        each = zip(self.parts, self._rows(rows), self._parameters(parameters), strict=True)
        found = [own for part, mine, now in each if (own := part.residuals(mine, path, now)) is not None]
        return np.hstack(found) if found else None

    def collapse(self, statistics: Statistics, prior: Floats) -> Any:
        table: Any = NoTable(0)
        for (part, *own, _), columns in zip(
            self._each(statistics, prior), self._row_slices(np.empty((0, 0))), strict=True
        ):
            table = PartTable(part.collapse(*own), columns.start, columns.stop, table)
        return table

    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        result = given[self.lags :].copy()
        for part, places, own in zip(self.parts, self.places, self._parameters(parameters), strict=True):
            result[:, places] = part.simulate(
                path, own, rng, given[self.lags - part.lags :].take(places, axis=1)
            )
        return result

    def simulate_many(
        self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats, offsets: Ints
    ) -> Floats:
        # Only a part with lags takes its first steps as given.
        result = given.copy()
        for part, places, own in zip(self.parts, self.places, self._parameters(parameters), strict=True):
            result[:, places] = part.simulate_many(path, own, rng, given.take(places, axis=1), offsets)
        return result

    def impute(self, data: Sequences, path: Labels, parameters: Floats, rng: np.random.Generator) -> Floats:
        result = data.values.copy()
        for part, places, mine, own in zip(
            self.parts, self.places, self._data(data), self._parameters(parameters), strict=True
        ):
            result[:, places] = part.impute(mine, path, own, rng)
        return result

    def describe(self, parameters: Floats) -> dict[str, Floats]:
        named = {}
        for part, own in zip(self.parts, self._parameters(parameters), strict=True):
            columns = ", ".join(str(column.name) for column in part.columns)
            for name, values in part.describe(own).items():
                if "[" not in name:
                    name = f"{name}[{columns}]"
                elif len(part.columns) == 1:
                    name = name.replace("[", f"[{columns}, ", 1)
                named[name] = values
        return named

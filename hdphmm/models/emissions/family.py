"""The one interface between emission families and everything else."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.compiled import generic, generic_part, kernel
from hdphmm.data import Column, Sequences
from hdphmm.errors import ModelError

Statistics = NDArray[Any]
"""A row per state, which adds over disjoint sets of steps: numbers (K, P), or objects (K,) with `+`."""


class Footprint(NamedTuple):
    """Roughly how many numbers a row and a state take, and whether each chain has its own rows."""

    row: int
    state: int
    latent: bool = False


class Emission(ABC):
    """What a user says about the emissions, before there are data."""

    @abstractmethod
    def bind(self, data: Sequences | None) -> Family:
        """The family for these data, with defaults filled in. Without data, defaults are of unit scale.

        Of long data it is given a `Sample`, whose `scan` finds anything that must be exact.
        """

    def footprint(self, data: Sequences) -> Footprint:
        """The family's size, which is needed before `bind` spends time and memory on it."""
        return Footprint(len(data.columns) + 1, sum(len(own.symbols or ()) + 2 for own in data.columns))

    def takes_symbols(self, column: Hashable) -> bool:
        """Whether choosing this emission says that the column holds symbols, even if they look like numbers."""
        return False


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """An emission model tied to the columns and units of some data.

    Four kinds of array pass through the methods:

    rows : (n, R), a step each, in the family's own encoding. Any subset of them is valid.
    statistics : a row per state, unweighted. See `Statistics`.
    parameters : (K, Q), a row per state, enough on its own to give a likelihood.
    prior : flat. What the states share; given it, they are independent. Chains start at `self.prior`.

    Every likelihood is raised to the power `weight`, and is a density in the user's units.
    """

    columns: tuple[Column, ...]
    prior: Floats
    weight: float = field(default=1.0, kw_only=True)

    def weighted(self, weight: float) -> Self:
        """The same family with another likelihood weight. Rows must be encoded again only if `latent`."""
        return replace(self, weight=weight)

    @property
    def conjugate(self) -> bool:
        """Whether `log_marginal` is exact, given any latent variables in the rows.

        If not, it only guides warm-up, and split–merge calls `propose`.
        """
        return True

    @property
    def latent(self) -> bool:
        """Whether rows hold latent variables. Each chain then has its own rows, and calls `augment`."""
        return False

    @property
    def afresh(self) -> bool:
        """Whether `augment` needs no other row and no earlier draw, and `log_likelihood` sums out all it draws.

        Threads and a cluster's workers can then share long data.
        """
        return not self.latent

    @property
    def lags(self) -> int:
        """How many earlier steps a step depends on. A sequence's first `lags` steps are taken as given."""
        return 0

    @property
    def angles(self) -> frozenset[str]:
        """The names in `describe`, up to any bracket, of parameters that go round a circle of 2π."""
        return frozenset()

    @property
    def reach(self) -> int:
        """How many steps away, on either side, a value may be that `encode` needs for a row. At least 1."""
        return 2 * self.lags + 64

    @abstractmethod
    def encode(self, data: Sequences) -> Floats:
        """The rows of training or new data, checked. Latent variables start at any valid value."""

    @abstractmethod
    def statistics(self, rows: Floats, labels: Labels, states: int) -> Statistics:
        """The statistics of each state's rows."""

    @abstractmethod
    def draw(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> Floats:
        """Parameters from their posterior, or a move from `current` that leaves it invariant.

        Without `current`, a state with no rows must get an exact draw from the prior.
        """

    @abstractmethod
    def estimate(self, statistics: Statistics, prior: Floats) -> Floats:
        """Parameters near the posterior's centre, for proposals and warm-up. Must be deterministic."""

    @abstractmethod
    def log_marginal(self, statistics: Statistics, prior: Floats) -> Floats:
        """Each state's log likelihood with its parameters integrated out, (K,)."""

    @abstractmethod
    def log_likelihood(self, rows: Floats, parameters: Floats) -> Floats:
        """A new array (n, K), 0 at missing steps. Latents that `augment` draws afresh are summed out."""

    @abstractmethod
    def simulate(self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats) -> Floats:
        """Values (n, columns) along one path, in the user's units, with no weight.

        given : (lags + n, columns) supplies the steps before the path, and any covariates.
        """

    @abstractmethod
    def describe(self, parameters: Floats) -> dict[str, Floats]:
        """Named parameters in the user's units, each (K,)."""

    def update_prior(
        self, prior: Floats, statistics: Statistics, parameters: Floats, rng: np.random.Generator
    ) -> Floats:
        """Redraw what the states share, given the occupied states. `draw` follows, with `current`."""
        return prior

    def augment(self, rows: Floats, path: Labels, parameters: Floats, rng: np.random.Generator) -> None:
        """Redraw the latent variables in the rows of whole sequences, in place."""
        raise NotImplementedError

    def propose(
        self, statistics: Statistics, prior: Floats, rng: np.random.Generator, current: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Parameters from a proposal q given the statistics, and log(prior × likelihood / q) of each, (K,).

        With `current`, those are scored instead. Only a family that is not conjugate needs this.
        """
        raise NotImplementedError

    def separation(self, statistics: Statistics, prior: Floats) -> float:
        """A guess at the log likelihood lost by merging two states, where `propose` is costly. 0 is no guess."""
        return 0.0

    def simulate_many(
        self, path: Labels, parameters: Floats, rng: np.random.Generator, given: Floats, offsets: Ints
    ) -> Floats:
        """Values (T, columns) along the paths of whole sequences. Covariates and first lags come from `given`."""
        if self.lags == 0:
            return self.simulate(path, parameters, rng, given)
        values = given.copy()
        for start, stop in zip(offsets[:-1] + self.lags, offsets[1:], strict=True):
            if start < stop:
                values[start:stop] = self.simulate(
                    path[start:stop], parameters, rng, given[start - self.lags : stop]
                )
        return values

    def first_labels(self, rows: Floats) -> Labels:
        """The path that chains start from, a span at a time, with labels in order of importance. Here, one state."""
        return np.zeros(len(rows), np.int32)

    def pool(self, first: Statistics, second: Statistics, prior: Floats) -> Statistics:
        """The statistics of pairs of states that warm-up merges. A family may rename its latents."""
        return first + second

    def regroup(self, rows: Floats, path: Labels, prior: Floats, rng: np.random.Generator) -> None:
        """For warm-up: change the rows' latent variables in place, by leaps that `augment` would not make."""
        return None

    def residuals(self, rows: Floats, path: Labels, parameters: Floats) -> Floats | None:
        """Residuals (n, any) of unit scale, NaN where missing, for the weight rule. None counts as white."""
        return None

    def impute(self, data: Sequences, path: Labels, parameters: Floats, rng: np.random.Generator) -> Floats:
        """The values, with a draw for each missing one. This version takes a state's values to be independent."""
        return np.where(np.isnan(data.values), self.simulate(path, parameters, rng, data.values), data.values)

    def log_new_state(self, rows: Floats, prior: Floats) -> Floats:
        """Each row's log likelihood in a state not yet seen, (n,): here, a mean over fixed prior draws."""
        parameters = self.draw(self.no_statistics(rows, 64), prior, np.random.default_rng(0))
        logs = self.log_likelihood(rows, parameters)
        top = logs.max(axis=1, initial=-1e308)
        logs -= top[:, None]
        with np.errstate(divide="ignore"):
            return top + np.log(np.exp(logs, out=logs).mean(axis=1))

    def blocks(self, rows: Floats, parameters: Floats, states: int) -> Any:
        """Optionally, a named tuple with which the path step runs without Python, so that threads scale.

        It implements `block_log_likelihood` for these parameters, which are padded to whole vectors, and
        `block_statistics` for this many states.
        """
        return None

    def collapse(self, statistics: Statistics, prior: Floats) -> Any:
        """A named tuple that implements `log_predictive`, `log_ceiling` and `shift_row`, for the direct sampler."""
        raise ModelError(
            f"sampler='direct' integrates the parameters out, which {type(self).__name__} does not allow. "
            "Use sampler='beam'."
        )

    def collapsed_new_state(self, rows: Floats, prior: Floats) -> Floats:
        """The exact `log_new_state` of a family that has `collapse` and no latent variables."""
        return _prior_predictives(self.collapse(self.no_statistics(rows, 1), prior), rows)

    def no_statistics(self, rows: Floats, states: int) -> Statistics:
        """The statistics of states with no rows."""
        return self.statistics(rows[:0], np.empty(0, np.int32), states)


@generic_part
def block_log_likelihood(blocks: Any, start: int, room: Floats) -> Floats:
    """`Family.log_likelihood` of n rows from `start`. It may be put in `room`, (n, width)."""
    return blocks.log_likelihood(start, start + len(room))


@generic_part
def block_statistics(blocks: Any, start: int, labels: Labels) -> Statistics:
    """`Family.statistics` of the rows from `start`, which have these labels."""
    return blocks.statistics(start, labels)


@generic
def log_predictive(table: Any, row: Floats, state: int, member: bool) -> float:
    """log m(S + w s) − log m(S), where S is the state's statistics without the row.

    `member` says that the table counts the row in that state. NaN: taking it out would lose precision.
    """
    raise NotImplementedError


@generic
def log_ceiling(table: Any, row: Floats, state: int) -> float:
    """A cheap upper bound on the `log_predictive` of a row that is no member."""
    raise NotImplementedError


def certain(table: Any, row: Floats, state: int) -> float:
    """The `log_ceiling` of discrete data, whose likelihoods are probabilities."""
    return 0.0


@generic
def shift_row(table: Any, row: Floats, state: int, sign: float) -> None:
    """Add a row to a state of the table (sign 1), or take it out (sign −1)."""
    raise NotImplementedError


@kernel
def _prior_predictives(table: Any, rows: Floats) -> Floats:
    result = np.empty(len(rows))
    for step in range(len(rows)):
        result[step] = log_predictive(table, rows[step], 0, False)
    return result


def parameter_name(name: str, columns: tuple[Column, ...], *positions: int) -> str:
    """A name such as `mean[x]`, or plain `mean` where the data have one column."""
    return name if len(columns) == 1 else f"{name}[{', '.join(str(columns[i].name) for i in positions)}]"

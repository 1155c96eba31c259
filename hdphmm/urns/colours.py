"""Distributions over colours: what a black ball draws from, what `predict` gives, what an urn tends to."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.urns.checks import Colour, Values, as_array, as_colour, check_count, check_history, settle
from hdphmm.urns.draws import batch_sizes, draw_indices
from hdphmm.urns.rules import hoppe_balls


def log(values: Any) -> Any:
    """The logarithm, with zero a legitimate argument."""
    with np.errstate(divide="ignore"):
        return np.log(values)


class Colours(ABC):
    """A distribution over colours, which may have atoms, a diffuse part or both."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sequence[Colour], Labels]:
        """Some colours, and `n` independent draws as positions among them."""

    @abstractmethod
    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        """The log probability of drawing exactly each colour."""

    def log_densities(self, colours: Sequence[Colour]) -> Floats:
        """The log density of the diffuse part at each colour."""
        return np.full(len(colours), -np.inf)

    @property
    def discrete(self) -> bool:
        """Whether there is no diffuse part."""
        return True

    def atoms(self, tolerance: float = 1e-12) -> dict[Colour, float]:
        """The listed colours and their weights. A random measure is extended until `tolerance` is left."""
        return {}

    def log_probs(self, colours: Sequence[Colour]) -> Floats:
        """The log mass of each colour that is an atom, and the log density of each other one."""
        masses = self.log_masses(colours)
        return masses if self.discrete else np.where(masses > -np.inf, masses, self.log_densities(colours))

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw `n` colours independently."""
        colours, positions = self.draw(check_count("n", n), np.random.default_rng(seed))
        return as_array(colours)[positions]

    def prob(self, colour: Any) -> float:
        """The probability of drawing exactly this colour."""
        return float(np.exp(self.log_masses([as_colour(colour)])[0]))

    def log_prob(self, history: Any) -> float:
        """The log probability of a sequence of independent draws; a density where they are not atoms."""
        return float(self.log_probs(check_history(history)).sum())


@dataclass(frozen=True, eq=False)
class Blend(Colours):
    """Each of `values` with its entry of `weights`, or else, with probability `rest`, a draw from `base`.

    A discrete `base` may give one of `values` as well; `prob` counts both ways.

    Examples
    --------
    >>> from hdphmm.urns import PolyaUrn
    >>> following = PolyaUrn({"red": 1, "green": 2}).predict(["green"])
    >>> following.atoms()
    {'red': 0.25, 'green': 0.75}
    """

    values: tuple[Colour, ...]
    weights: Floats
    rest: float = 0.0
    base: Colours | None = None

    def __post_init__(self) -> None:
        settle(self, weights=np.array(self.weights, dtype=float), base=self.base if self.rest else None)
        self.weights.flags.writeable = False

    @cached_property
    def _listed(self) -> dict[Colour, float]:
        return dict(zip(self.values, self.weights.tolist(), strict=True))

    @cached_property
    def _cumulative(self) -> Floats:
        cumulative = np.append(self.weights, self.rest).cumsum()
        return cumulative / cumulative[-1]

    @property
    def discrete(self) -> bool:
        return self.base is None or self.base.discrete

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Sequence[Colour], Labels]:
        positions = draw_indices(rng.random(n), self._cumulative)
        if self.base is None:
            return self.values, positions
        unlisted = np.flatnonzero(positions == len(self.values))
        others, among_others = self.base.draw(len(unlisted), rng)
        positions[unlisted] = len(self.values) + among_others
        return (*self.values, *others), positions

    def log_masses(self, colours: Sequence[Colour]) -> Floats:
        listed = log([self._listed.get(colour, 0.0) for colour in colours])
        if self.base is None:
            return listed
        return np.logaddexp(listed, log(self.rest) + self.base.log_masses(colours))

    def log_densities(self, colours: Sequence[Colour]) -> Floats:
        if self.base is None:
            return super().log_densities(colours)
        return log(self.rest) + self.base.log_densities(colours)

    def atoms(self, tolerance: float = 1e-12) -> dict[Colour, float]:
        atoms = dict(self._listed)
        for colour, weight in self.base.atoms(tolerance).items() if self.base else ():
            atoms[colour] = atoms.get(colour, 0.0) + self.rest * weight
        return atoms


def certain(colour: Colour) -> Blend:
    """The distribution that always gives one colour."""
    return Blend((colour,), np.ones(1))


def as_blend(colours: Colours) -> Blend:
    """A distribution with its listed atoms, if any, set apart from the rest."""
    return colours if isinstance(colours, Blend) else Blend((), np.empty(0), 1.0, colours)


def next_colour(counts: Mapping[Colour, float], black: float, colours: Colours) -> Blend:
    """The law of a draw from an urn with `counts` coloured balls, and `black` ones that ask `colours`."""
    prior, total = as_blend(colours), black + sum(counts.values())
    shares = dict(zip(prior.values, prior.weights.tolist(), strict=True))
    values = tuple({**shares, **counts})
    balls = [hoppe_balls(counts.get(colour, 0), black, shares.get(colour, 0.0)) for colour in values]
    return Blend(values, np.array(balls) / total, hoppe_balls(0, black, prior.rest) / total, prior.base)


class Numbering:
    """Gives colours the numbers 0, 1, 2, ... as they come, so that kernels can work on any colours."""

    def __init__(self) -> None:
        self.colours: list[Colour] = []
        self._numbers: dict[Colour, int] = {}

    def _number(self, colour: Colour) -> int:
        number = self._numbers.setdefault(colour, len(self.colours))
        if number == len(self.colours):
            self.colours.append(colour)
        return number

    def number(self, colours: Iterable[Colour]) -> Labels:
        """The number of each colour."""
        return np.fromiter(map(self._number, colours), dtype=np.int32)

    def draw(self, distribution: Colours, n: int, rng: np.random.Generator) -> Labels:
        """The numbers of `n` draws from a distribution."""
        colours, positions = distribution.draw(n, rng)
        if len(colours) > n:
            return self.number(colours[position] for position in positions.tolist())
        return self.number(colours).take(positions)

    def batches(self, distribution: Colours, n: int, rng: np.random.Generator) -> Iterator[Labels]:
        """The numbers of up to `n` draws, made only as they are asked for."""
        return (self.draw(distribution, size, rng) for size in batch_sizes(n, 32))

    def paint(self, numbers: Labels) -> Values:
        """The colours that have these numbers."""
        return as_array(self.colours)[numbers]

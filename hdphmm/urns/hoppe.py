"""Single urns: Hoppe's, with its draws as labels or painted with colours, and Pólya's."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Labels, Seed
from hdphmm.errors import DataError, ModelError
from hdphmm.urns.checks import (
    Colour,
    Values,
    check_count,
    check_history,
    check_labels,
    check_weight,
    is_whole,
    settle,
)
from hdphmm.urns.colours import Blend, Colours
from hdphmm.urns.dirichlet import DirichletProcess
from hdphmm.urns.distributions import as_colours, check_balls
from hdphmm.urns.draws import draw_labels
from hdphmm.urns.oracle import log_black_weights
from hdphmm.urns.rules import hoppe_balls, log_rising
from hdphmm.urns.sticks import GEMSticks

_LOG_SMALLEST = -745.0  # Smaller probabilities round to zero.


def new_label(labels: Iterable[Colour]) -> int:
    """The label that the next new colour gets: one above the largest."""
    return 1 + max((int(label) for label in labels if is_whole(label)), default=-1)


def next_label(counts: Mapping[Colour, float], alpha: float) -> Blend:
    """The law of the next label from a Hoppe urn that has given each label `counts` times."""
    balls = np.array([*counts.values(), alpha])
    return Blend((*counts, new_label(counts)), balls / balls.sum())


def label_limit(counts: Mapping[Colour, int], alpha: float, rng: np.random.Generator) -> Blend:
    """Draw the limiting proportions of a Hoppe urn that has given each label `counts` times."""
    weights = rng.dirichlet([*counts.values(), alpha])
    return Blend(tuple(counts), weights[:-1], weights[-1].item(), GEMSticks(alpha, new_label(counts), rng))


def _log_draws(counts: Iterable[int], shares: Iterable[float], alpha: float) -> float:
    """The log probability of a sequence of draws, but for each colour's first draw from its distribution."""
    draws, total = 0, 0.0
    for count, share in zip(counts, shares, strict=True):
        total += math.log(alpha) + log_rising(hoppe_balls(1.0, alpha, share), count - 1)
        draws += count
    return total - log_rising(alpha, draws)


def log_colours(counts: Mapping[Colour, int], alpha: float, colours: Colours) -> float:
    """The log probability of a sequence with these `counts` from a coloured Hoppe urn."""
    shares = np.exp(colours.log_masses(list(counts))).tolist()
    return _log_draws(counts.values(), shares, alpha) + float(colours.log_probs(list(counts)).sum())


@dataclass(frozen=True)
class HoppeUrn:
    """Hoppe's urn, which is the Chinese restaurant process: a label is a table, and a draw a customer.

    The urn starts with `alpha` black balls. A black ball adds a ball with a new label, and any other
    ball adds one with its own.

    Examples
    --------
    >>> restaurant = HoppeUrn(alpha=1.0)
    >>> restaurant.predict([0, 0, 1]).atoms()
    {0: 0.5, 1: 0.25, 2: 0.25}
    >>> restaurant.table_probabilities(3).round(3).tolist()
    [0.0, 0.333, 0.5, 0.167]
    """

    alpha: float

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha))

    def sample(self, n: int, seed: Seed = None) -> Labels:
        """Draw `n` labels, which count from 0 in order of first appearance."""
        labels = np.empty(check_count("n", n), dtype=np.int32)
        draw_labels(labels, 0, self.alpha, np.random.default_rng(seed))
        return labels

    def predict(self, history: Any = ()) -> Blend:
        """The distribution of the next label. Its last value is the new label."""
        return next_label(Counter(check_labels(history)), self.alpha)

    def log_prob(self, history: Any) -> float:
        """The log probability of a seating: of which draws share a label, whatever the labels are."""
        counts = Counter(check_labels(history))
        return _log_draws(counts.values(), [0.0] * len(counts), self.alpha)

    def sample_limit(self, history: Any = (), seed: Seed = None) -> Blend:
        """Draw the limiting proportions of the labels. Before any history they are GEM(alpha)."""
        return label_limit(Counter(check_labels(history)), self.alpha, np.random.default_rng(seed))

    def log_ewens(self, sizes: Any) -> float:
        """Ewens' formula: the log probability that the tables have these sizes, in any order."""
        sizes = check_labels(sizes)
        for position, size in enumerate(sizes):
            if not is_whole(size, least=1):
                raise DataError(f"Table {position} has size {size!r}. Give whole numbers from 1 upwards.")
        seatings = math.lgamma(sum(sizes) + 1) - sum(
            math.lgamma(k + 1) for k in [*sizes, *Counter(sizes).values()]
        )
        return seatings + _log_draws(sizes, [0.0] * len(sizes), self.alpha)

    def table_probabilities(self, n: int) -> Floats:
        """The probability that `n` customers occupy 0, 1, ..., `n` tables."""
        logs = log_black_weights(np.arange(1.0, check_count("n", n)), self.alpha, _LOG_SMALLEST)
        weights = np.exp(logs - logs.max())
        probabilities = np.zeros(n + 1)
        probabilities[min(n, 1) :][: len(weights)] = weights / weights.sum()
        return probabilities


ChineseRestaurant = HoppeUrn


@dataclass(frozen=True)
class ColouredHoppeUrn:
    """The Blackwell–MacQueen urn: a black ball adds a ball whose colour is drawn from `colours`.

    Parameters
    ----------
    alpha : float
        The black balls.
    colours : distribution
        A diffuse or discrete SciPy or NumPyro distribution, or a list or dict of relative weights.

    Examples
    --------
    >>> from scipy import stats
    >>> following = ColouredHoppeUrn(2.0, stats.norm()).predict([0.3, 0.3])
    >>> following.atoms(), following.rest
    ({0.3: 0.5}, 0.5)
    """

    alpha: float
    colours: Any

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha), colours=as_colours(self.colours))

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw `n` colours: seat the customers, then paint the tables."""
        rng = np.random.default_rng(seed)
        tables = HoppeUrn(self.alpha).sample(n, rng)
        return self.colours.sample(tables.max(initial=-1) + 1, rng)[tables]

    def predict(self, history: Any = ()) -> Blend:
        """The distribution of the next colour."""
        return self.limit(history).colours

    def log_prob(self, history: Any) -> float:
        """The log probability of a sequence. With diffuse colours it is a density in the distinct ones."""
        return log_colours(Counter(check_history(history)), self.alpha, self.colours)

    def limit(self, history: Any = ()) -> DirichletProcess:
        """The law of the limiting proportions of the colours."""
        return DirichletProcess(self.alpha, self.colours).given(history)

    def sample_limit(self, history: Any = (), seed: Seed = None) -> Blend:
        """Draw the limiting proportions of the colours."""
        return self.limit(history).sample(seed)


@dataclass(frozen=True)
class PolyaUrn:
    """Pólya's urn: each ball drawn goes back with another of its colour.

    Parameters
    ----------
    balls : list or dict
        The balls of colours 0, 1, ..., or of each named colour. They need not be whole numbers.

    Examples
    --------
    >>> urn = PolyaUrn([1, 3])
    >>> urn.predict([0, 0, 1, 0]).weights.tolist()
    [0.5, 0.5]
    >>> print(urn.limit([0, 0, 1, 0]).mean())
    0.5
    """

    balls: Any
    _urn: ColouredHoppeUrn = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        colours, weights = check_balls("balls", self.balls)
        # The first balls act as black balls whose colour is decided when they are drawn.
        settle(self, _urn=ColouredHoppeUrn(weights.sum(), Blend(colours, weights / weights.sum())))

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw `n` colours."""
        return self._urn.sample(n, seed)

    def predict(self, history: Any = ()) -> Blend:
        """The distribution of the next colour."""
        return self._urn.predict(history)

    def log_prob(self, history: Any) -> float:
        """The log probability of a sequence of colours."""
        return self._urn.log_prob(history)

    def limit(self, history: Any = ()) -> Any:
        """The law of the limiting proportions of the colours that have balls, as a SciPy distribution.

        It is the Beta law of the first colour's proportion if there are two, and Dirichlet if more.
        """
        from scipy import stats

        process = self._urn.limit(history)
        balls = process.alpha * process.colours.weights[process.colours.weights > 0]
        if len(balls) == 1:
            raise ModelError("Only one colour has balls, so its proportion is always 1. Give two or more.")
        return stats.beta(*balls) if len(balls) == 2 else stats.dirichlet(balls)

    def sample_limit(self, history: Any = (), seed: Seed = None) -> Blend:
        """Draw the limiting proportions of the colours."""
        return self._urn.sample_limit(history, seed)

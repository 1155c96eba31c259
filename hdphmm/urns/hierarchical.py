"""The hierarchical Hoppe reinforced urn process: the prior on paths of the sticky HDP-HMM."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hdphmm.arrays import Flags, Ints, Labels, Seed
from hdphmm.errors import DataError
from hdphmm.urns.chains import MarkovChain, RandomChain
from hdphmm.urns.checks import (
    Colour,
    Values,
    as_colour,
    check_count,
    check_history,
    check_labels,
    check_weight,
    is_whole,
    settle,
)
from hdphmm.urns.colours import Blend, Numbering, next_colour
from hdphmm.urns.dirichlet import DirichletProcess, check_possible
from hdphmm.urns.distributions import as_colours
from hdphmm.urns.draws import batch_sizes, draw_labels, walk
from hdphmm.urns.hoppe import label_limit, next_label
from hdphmm.urns.oracle import OracleDraws
from hdphmm.urns.paths import successors
from hdphmm.urns.rules import state_balls


class OracleTrace(NamedTuple):
    """A path with its record of the oracle: the urn scheme of the infinite HMM.

    Attributes
    ----------
    path : array
        The states: colours, or labels if the process has no colours.
    labels : array
        The states numbered from 0 in order of first appearance.
    from_oracle : array
        Which steps asked the oracle. The first always does.
    """

    path: Values
    labels: Labels
    from_oracle: Flags

    @property
    def oracle_counts(self) -> dict[Colour, int]:
        """How many times the oracle gave each state."""
        return dict(Counter(check_history(self.path[self.from_oracle])))


def _depth(value: Any) -> int:
    """How many levels of sequence lie above the first single value."""
    if not np.iterable(value) or isinstance(value, str):
        return 0
    return 1 + _depth(next(iter(value), None))


def _as_sequences(history: Any, depth: int) -> Any:
    """A history as a list or an array, whose states have the given depth."""
    if isinstance(history, Mapping):
        return list(history.values())
    if not hasattr(history, "__array__"):
        return list(history)
    array = np.asarray(history)
    if depth == 0 and array.ndim == 2 and (hasattr(history, "columns") or len(array) > array.shape[1] == 1):
        raise DataError(f"The history is a table of shape {array.shape}. Give one path, or a list of paths.")
    return array


@dataclass(frozen=True)
class HierarchicalHoppeRUP:
    """A walk over Hoppe urns whose black balls take their colours from one more Hoppe urn, the oracle.

    Every method that takes a history takes one path, or a list or dict of paths. The paths share all
    the urns, and each starts with a draw from the oracle.

    Parameters
    ----------
    alpha : float
        The black balls in each state's urn.
    gamma : float
        The black balls in the oracle.
    kappa : float
        The balls of its own colour with which each state's urn starts. Above 0 the process is sticky.
    colours : distribution, optional
        Where the oracle's black balls get their colours, as for `ColouredHoppeUrn`: discrete for known
        colours, diffuse for unknown ones. Without it, states are labels that count from 0.

    Examples
    --------
    >>> process = HierarchicalHoppeRUP(alpha=1.5, gamma=2.0, kappa=4.0)
    >>> print(np.exp(process.log_prob([0, 0, 0, 0])).round(6))
    0.607786
    >>> process.sample(1000, seed=0).shape
    (1000,)
    """

    alpha: float
    gamma: float
    kappa: float = 0.0
    colours: Any = None

    def __post_init__(self) -> None:
        settle(self, alpha=check_weight("alpha", self.alpha), gamma=check_weight("gamma", self.gamma))
        settle(self, kappa=check_weight("kappa", self.kappa, zero=True))
        settle(self, colours=None if self.colours is None else as_colours(self.colours))

    def _oracle_batches(self, n: int, numbering: Numbering, rng: np.random.Generator) -> Iterator[Labels]:
        """The oracle's draws, numbered by first appearance. It is a Hoppe urn, whoever asks it."""
        seated = painted = np.empty(0, dtype=np.int32)
        for size in batch_sizes(n, 1024):
            seated = np.pad(seated, (0, size))
            draw_labels(seated, len(seated) - size, self.gamma, rng)
            tables = seated[-size:]
            if self.colours is not None:
                colours, positions = self.colours.draw(max(0, tables.max() + 1 - len(painted)), rng)
                painted = np.append(painted, numbering.number(colours[x] for x in positions.tolist()))
                tables = painted[tables]
            yield tables

    def trace(self, n: int, seed: Seed = None) -> OracleTrace:
        """Draw a path of `n` states, with its labels and the steps that asked the oracle."""
        rng, numbering = np.random.default_rng(seed), Numbering()
        batches = self._oracle_batches(check_count("n", n) + 1, numbering, rng)
        opening = next(batches)
        supply = chain([opening[1:]], batches)
        labels, asked = walk(n, 0, lambda state: (self.alpha, supply), rng, common=True, kappa=self.kappa)
        asked[:1] = True
        return OracleTrace(labels if self.colours is None else numbering.paint(labels), labels, asked)

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw a path of `n` states."""
        return self.trace(n, seed).path

    def _paths(self, history: Any) -> list[list[Colour]]:
        if self.colours is None:
            check, depth = check_labels, 0
        else:
            check, depth = check_history, _depth(self.colours.draw(1, np.random.default_rng(0))[0][0])
        if np.iterable(history) and not isinstance(history, set):
            history = _as_sequences(history, depth)
        return [check(path) for path in (history if _depth(history) > depth + 1 else [history])]

    def _oracle(self, paths: list[list[Colour]]) -> tuple[list[Colour], OracleDraws]:
        """The distinct states of paths that are not all empty, and the law of the oracle's counts of them."""
        numbering = Numbering()
        labels: Ints = numbering.number(chain(*paths)).astype(np.int64)
        starts = np.cumsum([0] + [len(path) for path in paths if path])[:-1]
        states = numbering.colours
        shares = np.zeros(len(states)) if self.colours is None else np.exp(self.colours.log_masses(states))
        return states, OracleDraws(labels, starts, self.alpha, self.gamma, self.kappa, shares)

    def _possible_paths(self, history: Any) -> list[list[Colour]]:
        paths = self._paths(history)
        if self.colours is not None:
            check_possible(self.colours, list(dict.fromkeys(chain(*paths))))
        return paths

    def _own_balls(self, state: Colour, row: list[Colour]) -> dict[Colour, float]:
        """The coloured balls in a state's urn after it has given `row`."""
        counts = Counter({state: 0}) if self.kappa else Counter()
        counts.update(row)
        return {x: state_balls(count, self.alpha, 0.0, self.kappa, x == state) for x, count in counts.items()}

    def log_prob(self, path: Any) -> float:
        """The log probability of a path, or of a list of paths, with the oracle's draws summed out.

        Without colours this is the probability of the partition: which steps share a state, whatever the
        labels are. With diffuse colours it is a density in the distinct ones.
        """
        paths = self._paths(path)
        if not any(paths):
            return 0.0
        states, oracle = self._oracle(paths)
        return oracle.log_prob + (
            0.0 if self.colours is None else float(self.colours.log_probs(states).sum())
        )

    def predict(self, history: Any = (), oracle_counts: Mapping[Any, int] | None = None) -> Blend:
        """The distribution of the state that continues the last path, or starts it if it is empty.

        The oracle's draws are summed out, unless `oracle_counts` says how often it gave each state.
        Without colours, the last value is the label of a new state.
        """
        paths = self._possible_paths(history)
        balls: Mapping[Colour, float] = {}
        black = self.gamma
        if oracle_counts is not None:
            balls = _check_oracle_counts(oracle_counts, paths)
        elif any(paths):
            states, oracle = self._oracle(paths)
            coloured, black = oracle.proportions()
            balls = dict(zip(states, coloured.tolist(), strict=True))
        asked = next_label(balls, black) if self.colours is None else next_colour(balls, black, self.colours)
        if not paths[-1]:
            return asked
        state = paths[-1][-1]
        return next_colour(self._own_balls(state, successors(*paths).get(state, [])), self.alpha, asked)

    def sample_oracle_counts(self, history: Any, seed: Seed = None) -> dict[Colour, int]:
        """Draw, exactly, how many times the oracle gave each state, given the history."""
        return self._sample_counts(self._possible_paths(history), np.random.default_rng(seed))

    def _sample_counts(self, paths: list[list[Colour]], rng: np.random.Generator) -> dict[Colour, int]:
        if not any(paths):
            return {}
        states, oracle = self._oracle(paths)
        return dict(zip(states, oracle.sample(rng).tolist(), strict=True))

    def sample_limit(self, history: Any = (), seed: Seed = None) -> MarkovChain:
        """Draw, exactly, the Markov chain that the process mixes over. Its `first` is the oracle's `beta`."""
        rng, paths = np.random.default_rng(seed), self._possible_paths(history)
        counts, rows = self._sample_counts(paths, rng), successors(*paths)
        if self.colours is None:
            beta = label_limit(counts, self.gamma, rng)
        else:
            beta = DirichletProcess(self.gamma, self.colours).reinforced(counts).sample(rng)
        prior = DirichletProcess(self.alpha, beta)
        return RandomChain(beta, lambda x: prior.reinforced(self._own_balls(x, rows.get(x, [])))).sample(rng)


def _check_oracle_counts(given: Any, paths: list[list[Colour]]) -> dict[Colour, int]:
    visits = Counter(chain(*paths))
    counts = (
        {as_colour(state): count for state, count in given.items()} if isinstance(given, Mapping) else None
    )
    if counts is None or counts.keys() != visits.keys():
        raise DataError(
            "oracle_counts must be a dict with a count for each state of the history, and no other."
        )
    for state, count in counts.items():
        if not is_whole(count, 1, visits[state] + 1):
            raise DataError(
                f"oracle_counts has {count!r} for state {state!r}. Give from 1 to {visits[state]}."
            )
    return {state: counts[state] for state in visits}

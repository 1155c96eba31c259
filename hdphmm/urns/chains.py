"""Markov chains with rows made on demand, and the law of a random one with Dirichlet-process rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Seed
from hdphmm.urns.checks import Colour, Values, as_colour, check_count, check_history, check_path
from hdphmm.urns.colours import Colours, Numbering
from hdphmm.urns.dirichlet import DirichletProcess
from hdphmm.urns.draws import walk
from hdphmm.urns.paths import successors

Urn = tuple[float, Colours]  # Black balls, and the distribution of the states that they lead to.


def sample_walk(
    n: int, first: Colours, urn: Callable[[Colour], Urn], seed: Seed, common: bool = False
) -> Values:
    """Draw a path of `n` states over Hoppe urns. With `common`, all the urns are alike at the start."""
    rng, numbering = np.random.default_rng(seed), Numbering()

    def open_urn(number: int) -> Any:
        black, colours = urn(numbering.colours[number])
        return black, numbering.batches(colours, n, rng)

    start = numbering.draw(first, 1, rng)[0]
    return numbering.paint(walk(check_count("n", n), start, open_urn, rng, common=common)[0])


def log_walk(path: Any, first: Colours, log_row: Callable[[Colour, list[Colour]], float]) -> float:
    """The log probability of a path, given that of each state's successors."""
    states = check_path(path)
    total = first.log_prob(states[:1])
    # Rows come in order of first visit, so a state that cannot be reached is never asked for its urn.
    for state, row in successors(states).items():
        if total == -math.inf:
            break
        total += log_row(state, row)
    return total


@dataclass(frozen=True)
class MarkovChain:
    """A Markov chain over finitely or countably many states, as `sample_limit` of a walk gives it.

    Attributes
    ----------
    first : Colours
        The distribution of the first state.
    """

    first: Colours
    _row: Callable[[Colour], Colours]

    def row(self, state: Any) -> Colours:
        """The distribution of the state that follows `state`."""
        return self._row(as_colour(state))

    def matrix(self, states: Any) -> Floats:
        """The transition probabilities among `states`. A row lacks what goes to any other state."""
        states = check_history(states)
        return np.exp([self.row(state).log_masses(states) for state in states])

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw a path of `n` states."""
        return sample_walk(n, self.first, lambda state: (math.inf, self.row(state)), seed)

    def predict(self, history: Any = ()) -> Colours:
        """The distribution of the next state."""
        states = check_path(history)
        return self.row(states[-1]) if states else self.first

    def log_prob(self, path: Any) -> float:
        """The log probability of a path."""
        return log_walk(path, self.first, lambda state, row: self.row(state).log_prob(row))


@dataclass(frozen=True)
class RandomChain:
    """The law of a transition matrix whose rows are independent Dirichlet processes.

    Examples
    --------
    >>> from hdphmm.urns import transition_posterior
    >>> posterior = transition_posterior("aaab")
    >>> posterior.mean("ab").tolist()
    [[0.6, 0.4], [0.5, 0.5]]
    >>> posterior.sample(seed=0).matrix("ab").sum(axis=1).round(9).tolist()
    [1.0, 1.0]
    """

    first: Colours
    _row: Callable[[Colour], DirichletProcess]

    def row(self, state: Any) -> DirichletProcess:
        """The law of the row of `state`."""
        return self._row(as_colour(state))

    def mean(self, states: Any) -> Floats:
        """The expected transition probabilities among `states`."""
        return MarkovChain(self.first, lambda state: self.row(state).colours).matrix(states)

    def sample(self, seed: Seed = None) -> MarkovChain:
        """Draw a Markov chain. Each row is drawn when first needed."""
        entropy = int(np.random.default_rng(seed).integers(2**63))

        @cache
        def row(state: Colour) -> Colours:
            # A stream per state makes a row independent of which rows were asked for before it.
            stream = np.random.SeedSequence(entropy, spawn_key=tuple(repr(state).encode()))
            return self.row(state).sample(np.random.default_rng(stream))

        return MarkovChain(self.first, row)

"""Reinforced urn processes: walks that draw each next state from the urn of the current one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hdphmm.arrays import Seed
from hdphmm.errors import DataError, ModelError
from hdphmm.urns.chains import MarkovChain, RandomChain, Urn, log_walk, sample_walk
from hdphmm.urns.checks import (
    Colour,
    Values,
    as_colour,
    check_history,
    check_path,
    check_weight,
    is_colour,
    per_state,
    settle,
)
from hdphmm.urns.colours import Blend, Colours, certain
from hdphmm.urns.dirichlet import DirichletProcess, check_possible
from hdphmm.urns.distributions import as_colours, check_balls, is_one_distribution
from hdphmm.urns.hoppe import log_colours
from hdphmm.urns.paths import successors


def _states(given: Any, name: str) -> Colours:
    colours = as_colours(given, name)
    if not colours.discrete:
        raise ModelError(f"{name} is diffuse. Give a discrete distribution, or use HierarchicalHoppeRUP.")
    return colours


def _first(start: Any) -> Colours:
    if not isinstance(start, tuple | str) and is_one_distribution(start):
        return _states(start, "start")
    if not is_colour(as_colour(start)):
        raise ModelError(f"start is {start!r}. Give the first state, or a distribution over states.")
    return certain(as_colour(start))


class _Walk(ABC):
    """What follows from each state having an urn of its own."""

    _start: Colours
    _common = False

    @abstractmethod
    def _urn(self, state: Colour) -> Urn: ...

    def sample(self, n: int, seed: Seed = None) -> Values:
        """Draw a path of `n` states, the first included."""
        return sample_walk(n, self._start, self._urn, seed, self._common)

    def predict(self, history: Any = ()) -> Colours:
        """The distribution of the state that follows a path."""
        states = check_path(history)
        check_possible(self._start, states[:1], "start")
        return self.limit(states).row(states[-1]).colours if states else self._start

    def log_prob(self, path: Any) -> float:
        """The log probability of a path, the first state included."""
        return log_walk(path, self._start, lambda state, row: log_colours(Counter(row), *self._urn(state)))

    def limit(self, *paths: Any) -> RandomChain:
        """The law of the transition matrix, given any number of fully observed paths.

        A chain drawn from it has the law of the walk. But its rows are the limiting proportions of the
        walk's transitions, and are the only such mixture, just when the walk is recurrent.
        """
        rows = {}
        for state, row in successors(*paths).items():
            prior, counts = DirichletProcess(*self._urn(state)), Counter(row)
            check_possible(prior.colours, list(counts), f"the urn of state {state!r}")
            rows[state] = prior.reinforced(counts)
        return RandomChain(self._start, lambda state: rows.get(state) or DirichletProcess(*self._urn(state)))

    def sample_limit(self, history: Any = (), seed: Seed = None) -> MarkovChain:
        """Draw a Markov chain from `limit(history)`, whose caveat on recurrence applies."""
        return self.limit(history).sample(seed)

    def accessible(self, among: Any) -> list[Colour]:
        """Those of the states `among` that the walk can reach without leaving them."""
        states = check_history(among)
        reached = self._start.log_masses(states) > -np.inf
        waiting = np.flatnonzero(reached).tolist()
        while waiting:
            found = ~reached & (self._urn(states[waiting.pop()])[1].log_masses(states) > -np.inf)
            reached |= found
            waiting += np.flatnonzero(found).tolist()
        return [states[position] for position in np.flatnonzero(reached)]


@dataclass(frozen=True)
class RUP(_Walk):
    """A walk over Pólya urns, in which the colour drawn decides the next state by a law of motion.

    Nothing makes a law of motion recurrent: see `limit`. An urn is checked when it is first used.

    Parameters
    ----------
    balls : list, dict or function
        The balls in every urn, as for `PolyaUrn`; or a function, list or dict that gives them by state.
    motion : function
        `motion(state, colour)` is the next state. The colours in an urn must lead to different states.
    start : state or distribution
        The first state. States are numbers, strings or tuples; a list is read as weights.

    Examples
    --------
    >>> ring = RUP({-1: 1, +1: 1}, motion=lambda state, step: (state + step) % 3)
    >>> ring.predict([0, 1, 0]).atoms()[1]
    0.6666666666666666
    >>> ring.log_prob([0, 0])
    -inf
    """

    balls: Any
    motion: Callable[[Any, Any], Any]
    start: Any = 0
    _balls: Callable[[Colour], Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not callable(self.motion):
            raise ModelError(f"motion is {self.motion!r}. Give a function of a state and a colour.")
        settle(self, _start=_first(self.start))
        if is_one_distribution(self.balls) or not (callable(self.balls) or np.iterable(self.balls)):
            common = check_balls("balls", self.balls)
            settle(self, _balls=lambda state: common)
        else:
            balls = per_state("balls", self.balls)
            settle(self, _balls=lambda state: check_balls(f"balls at state {state!r}", balls(state)))

    def _urn(self, state: Colour) -> Urn:
        colours, weights = self._balls(state)
        leads: dict[Colour, Colour] = {}
        for position in weights.nonzero()[0].tolist():
            colour = colours[position]
            target = as_colour(self.motion(state, colour))
            if not is_colour(target):
                raise ModelError(f"motion({state!r}, {colour!r}) is {target!r}. It must return a state.")
            if target in leads:
                raise ModelError(
                    f"motion leads from state {state!r} to {target!r} by both colour {leads[target]!r} and "
                    f"colour {colour!r}. A transition must reveal its colour, so merge the two."
                )
            leads[target] = colour
        total = float(weights.sum())
        return total, Blend(tuple(leads), weights[weights > 0] / total)


@dataclass(frozen=True)
class HoppeRUP(_Walk):
    """A walk over coloured Hoppe urns, in which the colour drawn is the next state.

    With one colour distribution and one weight for all urns it is recurrent. Otherwise see `limit`.

    Parameters
    ----------
    alpha : float, list, dict or function
        The black balls in every urn, or by state.
    colours : distribution, list, dict or function
        One discrete distribution over states, as for `ColouredHoppeUrn`, or one by state.
    start : state or distribution, optional
        The first state. By default it is drawn from the one colour distribution.

    Examples
    --------
    >>> walk = HoppeRUP(alpha=2.0, colours={"dry": 1, "wet": 1})
    >>> walk.predict(["dry", "dry", "dry"]).atoms()
    {'dry': 0.75, 'wet': 0.25}
    """

    alpha: Any
    colours: Any
    start: Any = None
    _alpha: Callable[[Colour], Any] = field(init=False, repr=False, compare=False)
    _colours: Callable[[Colour], Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        one_weight = not (callable(self.alpha) or np.iterable(self.alpha)) or isinstance(self.alpha, str)
        if one_weight:
            check_weight("alpha", self.alpha)
        settle(self, _alpha=per_state("alpha", self.alpha))
        start = self.start
        if is_one_distribution(self.colours) or not (callable(self.colours) or np.iterable(self.colours)):
            common = _states(self.colours, "colours")
            start = common if start is None else start
            settle(self, _colours=lambda state: common, _common=one_weight)
        else:
            settle(self, _colours=per_state("colours", self.colours))
        settle(self, _start=_first(start))

    def _urn(self, state: Colour) -> Urn:
        alpha = check_weight(f"alpha at state {state!r}", self._alpha(state))
        return alpha, _states(self._colours(state), f"colours at state {state!r}")


def transition_posterior(*paths: Any, states: Any = None, concentration: float = 1.0) -> RandomChain:
    """The posterior over the transition matrix of a fully observed chain with finitely many states.

    Each row has a Dirichlet prior with `concentration` on each of `states`, which are by default those
    seen. For any other prior, call `limit` on a `RUP` or a `HoppeRUP`.

    Examples
    --------
    >>> transition_posterior([0, 1, 1, 1], states=[0, 1]).row(1).colours.atoms()
    {0: 0.25, 1: 0.75}
    """
    histories = [check_path(path) for path in paths]
    known = [state for path in histories for state in path] if states is None else check_history(states)
    uniform: Mapping[Colour, float] = dict.fromkeys(known, 1.0)
    if not uniform:
        raise DataError("There are no states. Give a path with at least one step, or list `states`.")
    return HoppeRUP(check_weight("concentration", concentration) * len(uniform), uniform).limit(*histories)

"""The tools of Markov exchangeability, for paths over any hashable states."""

from collections import Counter
from itertools import pairwise
from typing import Any

from hdphmm.urns.checks import Colour, check_path


def successors(*paths: Any) -> dict[Colour, list[Colour]]:
    """The successors matrix: for each state, the states that followed its visits, in order.

    A row ends where the paths do. No transition crosses from one path to the next.

    Examples
    --------
    >>> successors([0, 1, 0, 0, 2])
    {0: [1, 0, 2], 1: [0]}
    """
    rows: dict[Colour, list[Colour]] = {}
    for path in paths:
        for source, target in pairwise(check_path(path)):
            rows.setdefault(source, []).append(target)
    return rows


def transition_counts(*paths: Any) -> Counter[tuple[Colour, Colour]]:
    """How often each (source, target) pair occurs in the paths.

    Examples
    --------
    >>> transition_counts("abab")
    Counter({('a', 'b'): 2, ('b', 'a'): 1})
    """
    return Counter(pair for path in paths for pair in pairwise(check_path(path)))


def equivalent(first: Any, second: Any) -> bool:
    """Whether two paths start alike and have the same transition counts.

    A Markov exchangeable process gives equivalent paths the same probability.

    Examples
    --------
    >>> equivalent([0, 1, 0, 2, 0], [0, 2, 0, 1, 0]), equivalent([0, 1, 0], [1, 0, 1])
    (True, False)
    """
    first, second = check_path(first), check_path(second)
    return first[:1] == second[:1] and transition_counts(first) == transition_counts(second)


def blocks(path: Any) -> list[list[Colour]]:
    """The x0-blocks: the path cut before each visit to its first state. The last may be unfinished.

    Examples
    --------
    >>> blocks([0, 1, 2, 0, 0, 1])
    [[0, 1, 2], [0], [0, 1]]
    """
    states = check_path(path)
    cuts = [step for step, state in enumerate(states) if state == states[0]]
    return [states[start:stop] for start, stop in pairwise([*cuts, len(states)])]

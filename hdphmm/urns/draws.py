"""Drawing balls in constant time: a coloured ball is a copy of an earlier draw from the same urn.

One uniform picks among an urn's balls, laid out as earlier draws, then own colour, then black.
"""

from collections.abc import Callable, Iterator

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel
from hdphmm.urns.rules import state_total

# The columns of the table of urns. An urn's DRAWN balls lie in the pool from START, and the walk has
# USED some of them. The outcomes of its future black balls lie in the supply from NEXT to END.
START, DRAWN, USED, NEXT, END = range(5)
_BURST = 64
_BLACK = -1  # In the pool. A lower number, -2 - i, stands for whatever the urn's draw i turns out to be.


@kernel
def draw_labels(labels: Labels, drawn: int, black: float, rng: np.random.Generator) -> None:
    """Fill `labels` with draws from Hoppe's urn, which has given the first `drawn` of them already."""
    colours = 0
    for draw in range(drawn):
        colours = max(colours, labels[draw] + 1)
    for draw in range(drawn, len(labels)):
        ball = rng.random() * state_total(draw, black, 0.0)
        if ball < draw:
            labels[draw] = labels[int(ball)]
        else:
            labels[draw] = colours
            colours += 1


@kernel
def draw_indices(uniforms: Floats, cumulative: Floats) -> Labels:
    """For each uniform, the first index at which `cumulative` exceeds it. The last entry must exceed all.

    A table of where to start looking makes the expected time of a draw constant.
    """
    cells = 1
    while cells < min(4 * len(cumulative) + 256, len(uniforms)):
        cells *= 2  # A power of two, so that scaling a uniform does not round.
    starts = np.empty(cells, dtype=np.int32)
    index = 0
    for cell in range(cells):
        while index < len(cumulative) - 1 and cumulative[index] * cells <= cell:
            index += 1
        starts[cell] = index
    indices = np.empty(len(uniforms), dtype=np.int32)
    for draw in range(len(uniforms)):
        index = starts[int(uniforms[draw] * cells)]
        while cumulative[index] <= uniforms[draw]:
            index += 1
        indices[draw] = index
    return indices


@inner
def _make_room(urns: Ints, state: int, pool: Labels, filled: int) -> int:
    """Move an urn whose block is full to one of twice the size. Returns how much of the pool is taken."""
    drawn = urns[state, DRAWN]
    if drawn & (drawn - 1):
        return filled
    for draw in range(drawn):
        pool[filled + draw] = pool[urns[state, START] + draw]
    urns[state, START] = filled
    return filled + max(1, 2 * drawn)


@inner
def _draw_ahead(
    urns: Ints, state: int, black: float, kappa: float, pool: Labels, rng: np.random.Generator
) -> None:
    """Draw an urn's next few balls at once, so that their cache misses overlap."""
    start, known = urns[state, START], urns[state, DRAWN]
    urns[state, DRAWN] += min(max(1, known), _BURST)
    for draw in range(known, urns[state, DRAWN]):
        ball = rng.random() * state_total(draw, black, kappa)
        if ball < known:
            pool[start + draw] = pool[start + int(ball)]
        elif ball < draw:
            pool[start + draw] = -2 - int(ball)
        else:
            pool[start + draw] = state if ball < draw + kappa else _BLACK


@kernel
def advance(
    path: Labels,
    was_black: Flags,
    step: int,
    urns: Ints,
    black: Floats,
    kappa: float,
    pool: Labels,
    filled: int,
    supply: Labels,
    common: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Walk over Hoppe urns from `step` until the path is full or a black ball finds no supply.

    path, was_black : (T,) are filled in.
    urns : (K, 5) and black : (K,). With `common`, all urns take from the supply of urn 0.
    An urn with infinitely many black balls is never reinforced: it is a row of a Markov chain.
    Returns the step reached and how much of the pool is taken, from which a later call can carry on.
    """
    state = path[step - 1]
    while step < len(path):
        colour, place = _BLACK, -1
        if black[state] < np.inf:
            if urns[state, USED] == urns[state, DRAWN]:
                filled = _make_room(urns, state, pool, filled)
                _draw_ahead(urns, state, black[state], kappa, pool, rng)
            place = urns[state, START] + urns[state, USED]
            colour = pool[place]
        if colour == _BLACK:
            source = 0 if common else state
            if urns[source, NEXT] == urns[source, END]:
                break
            colour = supply[urns[source, NEXT]]
            urns[source, NEXT] += 1
            was_black[step] = True
        elif colour < 0:
            colour = pool[urns[state, START] - 2 - colour]
        if place >= 0:
            pool[place] = colour
            urns[state, USED] += 1
        path[step] = state = colour
        step += 1
    return step, filled


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    """The array, or a copy padded with zeros to hold `size` rows and as many again."""
    if size <= len(array):
        return array
    larger = np.zeros((2 * size, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    return larger


def batch_sizes(steps: int, size: int) -> Iterator[int]:
    """Growing batches of outcomes for black balls, until there are enough for every step."""
    while steps > 0:
        yield min(size, steps)
        steps -= size
        size += max(size // 2, min(3 * size, 1024))


def walk(
    steps: int,
    first: int,
    open_urn: Callable[[int], tuple[float, Iterator[Labels]]],
    rng: np.random.Generator,
    *,
    common: bool = False,
    kappa: float = 0.0,
) -> tuple[Labels, Flags]:
    """Walk over Hoppe urns numbered from 0. Returns the path, and which steps came from a black ball.

    `open_urn` gives a state's black balls, and batches of the states that they lead to. It is called
    when the first ball is drawn there, or just once if the urns have both in `common`. So Python runs
    per urn and per batch, never per step.
    """
    path, was_black = np.full(steps, first, dtype=np.int32), np.zeros(steps, dtype=bool)
    pool = np.empty(4 * steps, dtype=np.int32)  # Blocks of 1, 2, 4, ... take under four places a draw.
    urns, black = np.zeros((first + 1, 5), dtype=np.int64), np.zeros(first + 1)
    supply = np.empty(0, dtype=np.int32)
    opened: dict[int, tuple[float, Iterator[Labels]]] = {}
    step, filled, supplied = 1, 0, 0
    while step < steps:
        source = 0 if common else int(path[step - 1])
        if source not in opened:
            opened[source] = open_urn(source)
        batch = next(opened[source][1])
        states = int(batch.max()) + 1
        urns, black = _with_room(urns, states), _with_room(black, states)
        # An unopened urn has no balls and no supply, so its first draw is black and the kernel stops.
        black[slice(None) if common else source] = opened[source][0]
        supply = _with_room(supply, supplied + len(batch))
        supply[supplied : supplied + len(batch)] = batch
        urns[source, NEXT], urns[source, END] = supplied, supplied + len(batch)
        supplied += len(batch)
        step, filled = advance(path, was_black, step, urns, black, kappa, pool, filled, supply, common, rng)
    return path, was_black

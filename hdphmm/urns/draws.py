"""Drawing balls in constant time: a coloured ball is a copy of an earlier draw from the same urn.

One uniform picks among an urn's balls, laid out as earlier draws, then own colour, then black.
"""

import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.compiled import inner, kernel
from hdphmm.urns.rules import state_total

# The columns of the table of urns. An urn's draws lie in the pool from START, and the outcomes of
# its future black balls lie in the supply from NEXT to END.
START, DRAWS, NEXT, END = range(4)


@kernel
def draw_labels(uniforms: Floats, black: float) -> Labels:
    """Draw from Hoppe's urn, once for each uniform."""
    labels = np.empty(len(uniforms), dtype=np.int32)
    colours = 0
    for draws in range(len(uniforms)):
        ball = uniforms[draws] * state_total(draws, black, 0.0)
        if ball < draws:
            labels[draws] = labels[int(ball)]
        else:
            labels[draws] = colours
            colours += 1
    return labels


def new_pool(steps: int) -> Labels:
    """Room for every urn's draws. Blocks of 1, 2, 4, ... take under four places a draw."""
    return np.empty(4 * steps, dtype=np.int32)


@inner
def _add_ball(urns: Ints, state: int, colour: int, pool: Labels, used: int) -> int:
    """Reinforce an urn, moving it to a block of twice the size when full. Returns the pool's use."""
    draws = urns[state, DRAWS]
    if draws & (draws - 1) == 0:
        for ball in range(draws):
            pool[used + ball] = pool[urns[state, START] + ball]
        urns[state, START] = used
        used += max(1, 2 * draws)
    pool[urns[state, START] + draws] = colour
    urns[state, DRAWS] = draws + 1
    return used


@kernel
def advance(
    path: Labels,
    was_black: Flags,
    step: int,
    uniforms: Floats,
    urns: Ints,
    black: Floats,
    kappa: float,
    pool: Labels,
    used: int,
    supply: Labels,
    common: bool,
) -> tuple[int, int]:
    """Walk over Hoppe urns from `step` until the path is full or a black ball finds no supply.

    path, was_black, uniforms : (T,) the first two are filled in.
    urns : (K, 4) and black : (K,). With `common`, all urns take from the supply of urn 0.
    Returns the step reached and the pool's use, from which a later call can carry on.
    """
    state = path[step - 1]
    while step < len(path):
        draws = urns[state, DRAWS]
        ball = uniforms[step] * state_total(draws, black[state], kappa)
        if ball < draws:
            colour = pool[urns[state, START] + int(ball)]
        elif ball < draws + kappa:
            colour = state
        else:
            source = 0 if common else state
            if urns[source, NEXT] == urns[source, END]:
                break
            colour = supply[urns[source, NEXT]]
            urns[source, NEXT] += 1
            was_black[step] = True
        used = _add_ball(urns, state, colour, pool, used)
        path[step] = state = colour
        step += 1
    return step, used


def walk_common(uniforms: Floats, alpha: float, kappa: float, supply: Labels) -> tuple[Labels, Flags]:
    """Walk over urns whose first state and black balls take their colours in turn from `supply`.

    Returns the path and which steps used the supply. They stop short if the supply runs out.
    """
    steps = len(uniforms)
    path, was_black = np.empty(steps, dtype=np.int32), np.zeros(steps, dtype=bool)
    if steps == 0:
        return path, was_black
    path[0], was_black[0] = supply[0], True
    urns = np.zeros((supply.max() + 1, 4), dtype=np.int64)
    urns[0, [NEXT, END]] = 1, len(supply)
    black = np.full(len(urns), alpha)
    reached, _ = advance(path, was_black, 1, uniforms, urns, black, kappa, new_pool(steps), 0, supply, True)
    return path[:reached], was_black[:reached]

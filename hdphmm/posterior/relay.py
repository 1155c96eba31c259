"""The likeliest states of data that a cluster's workers hold. Only messages pass from window to window."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hdphmm.arrays import Floats, Labels
from hdphmm.data import Sequences
from hdphmm.posterior.decoding import Decoder, Passes
from hdphmm.samplers.paths import expand_runs, run_lengths
from hdphmm.samplers.pieces import Piece, piece_maker
from hdphmm.samplers.run import Problem

Messages = list[Floats]


def relayed_states(decoder: Decoder, problem: Problem) -> Labels:
    """`Passes.predict` of the training data, a window at a time."""

    def visit(window: range, function: Callable[..., Any], *messages: Messages) -> Any:
        make, wider = piece_maker(problem, window)
        return problem.data.apply(partial(_of_piece, partial(function, decoder, *messages), make), [wider])[0]

    windows, states = problem.data.windows, np.empty(len(problem.data), np.int32)
    entries = [exits := decoder.no_messages()]
    for window in windows[:-1]:
        entries.append(visit(window, _forward, entries[-1]))
    for window in reversed(windows):
        runs, exits = visit(window, _backward, entries.pop(), exits)
        states[window.start : window.stop] = expand_runs(runs)
    return states


def _of_piece(function: Callable[[Piece], Any], make: Callable[[Sequences], Piece], data: Sequences) -> Any:
    return function(make(data))


def _forward(decoder: Decoder, entries: Messages, piece: Piece) -> Messages:
    parts = Passes(decoder, *piece[1:], entries=entries).filtered()
    return list({part.model: part.last for part in parts}.values())


def _backward(decoder: Decoder, entries: Messages, exits: Messages, piece: Piece) -> tuple[Labels, Messages]:
    exits = [own.copy() for own in exits]
    states = Passes(decoder, *piece[1:], entries=entries, exits=exits).predict(decoder.labels - 1)
    return run_lengths(states), exits

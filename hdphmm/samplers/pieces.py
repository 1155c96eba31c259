"""A range of the rows, encoded from the values near it alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hdphmm.arrays import Flags, Floats, Labels
from hdphmm.data import Sequences
from hdphmm.models.emissions.family import Family
from hdphmm.samplers.paths import first_steps
from hdphmm.samplers.run import Problem


class Piece(NamedTuple):
    """The arrays of `Shard` from the step `origin`."""

    origin: int
    rows: Floats
    first: Flags
    known: Labels | None


def piece_of(problem: Problem, steps: range) -> Piece:
    """The piece of a problem whose rows are here."""
    rows, first = problem.rows[steps.start : steps.stop], problem.first[steps.start : steps.stop + 1]
    return Piece(steps.start, rows, first, _known(problem, steps))


def piece_maker(problem: Problem, steps: range) -> tuple[Callable[[Sequences], Piece], range]:
    """A function that makes the same piece from some steps of the data, and those steps."""
    wider = problem.data.around(steps, problem.family.reach)
    own = slice(steps.start - wider.start, steps.stop - wider.start)
    return partial(_encoded, problem.family, steps.start, own, _known(problem, steps)), wider


def _known(problem: Problem, steps: range) -> Labels | None:
    return None if problem.known is None else problem.known[steps.start : steps.stop]


def _encoded(family: Family, origin: int, own: slice, known: Labels | None, data: Sequences) -> Piece:
    return Piece(origin, family.encode(data)[own], first_steps(data.offsets)[own.start : own.stop + 1], known)

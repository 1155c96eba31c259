"""The direct sampler's table for independent parts: a chain of the parts' own tables."""

from typing import Any, NamedTuple

from hdphmm.arrays import Floats
from hdphmm.compiled import implements
from hdphmm.models.emissions.family import certain, log_ceiling, log_predictive, shift_row


class PartTable(NamedTuple):
    """One part's table, the columns of a row that it reads, and the table of the other parts."""

    own: Any
    start: int
    stop: int
    rest: Any


class NoTable(NamedTuple):
    """The table of no parts. Kernels cannot take an empty tuple."""

    unused: int


@implements(log_predictive, PartTable)
def _log_predictive(table: PartTable, row: Floats, state: int, member: bool) -> float:
    own = log_predictive(table.own, row[table.start : table.stop], state, member)
    return own + log_predictive(table.rest, row, state, member)


@implements(log_ceiling, PartTable)
def _log_ceiling(table: PartTable, row: Floats, state: int) -> float:
    return log_ceiling(table.own, row[table.start : table.stop], state) + log_ceiling(table.rest, row, state)


@implements(shift_row, PartTable)
def _shift_row(table: PartTable, row: Floats, state: int, sign: float) -> None:
    shift_row(table.own, row[table.start : table.stop], state, sign)
    shift_row(table.rest, row, state, sign)


@implements(log_predictive, NoTable)
def _no_predictive(table: NoTable, row: Floats, state: int, member: bool) -> float:
    return 0.0


implements(log_ceiling, NoTable)(certain)


@implements(shift_row, NoTable)
def _no_shift(table: NoTable, row: Floats, state: int, sign: float) -> None:
    return None

"""The stated limits on the size of the data."""

from hdphmm.errors import DataError

MAX_STEPS = 1_000_000_000
MAX_COLUMNS = 10_000
MAX_SYMBOLS = 250_000


def check_size(steps: int, columns: int) -> None:
    """Refuse data past the limits, before anything of their size is allocated."""
    if steps > MAX_STEPS:
        raise DataError(
            f"The data have {steps:,} steps; the limit is {MAX_STEPS:,}. Fit a part, or a coarser series."
        )
    if columns > MAX_COLUMNS:
        raise DataError(
            f"The data were understood as {steps:,} steps of {columns:,} columns; the limit is "
            f"{MAX_COLUMNS:,} columns. Rows are steps: transpose the data if they lie the other way, "
            "or keep fewer columns."
        )


def check_symbols(count: int, column: object) -> None:
    """Refuse a column with too many distinct symbols."""
    if count > MAX_SYMBOLS:
        raise DataError(
            f"Column {column!r} has {count:,} distinct symbols; the limit is {MAX_SYMBOLS:,}. "
            "Leave it out if it is an identifier, or pool the rare symbols."
        )

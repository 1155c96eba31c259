"""The choices that say how files are read."""

from dataclasses import dataclass
from typing import Literal

from hdphmm.errors import DataError


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. Errors name each field as a flag: `date_format` is ``--date-format``.

    A column is given by its name or, failing that, by its position counted from 1.

    Attributes
    ----------
    columns : tuple of str, optional
        The features. By default, the columns of numbers that are not times, counters, ids or labels.
    time : str, optional
        The column that orders the rows. By default, a column of dates, years or times.
    sequence : str, optional
        The column that says which sequence a row belongs to.
    categorical : tuple of str
        Columns that hold symbols, even if these look like numbers.
    keep_order : bool
        Take the rows in the file's order, even if times repeat, run backwards or cannot be read.
    header : bool, optional
        Whether the table starts with column names (``--header``, ``--no-header``).
    skip : int, optional
        The number of lines above the table.
    delimiter : str, optional
        One character, or "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark. The other one may separate thousands.
    date_format : str, optional
        A `strptime` format, such as "%d/%m/%Y".
    missing : tuple of str
        More spellings of a missing value, such as "-" or "-999".
    empty_rows : {"skip", "missing"}, optional
        Whether a wholly empty row between values is no step or a missing step.
    encoding : str
        The encoding of text files. The default is UTF-8, with or without a byte-order mark.
    sheet : str, optional
        The name of the worksheet.
    """

    columns: tuple[str, ...] | None = None
    time: str | None = None
    sequence: str | None = None
    categorical: tuple[str, ...] = ()
    keep_order: bool = False
    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    empty_rows: Literal["skip", "missing"] | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "categorical", "missing"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(map(str, given)))
        spelled: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
        object.__setattr__(self, "delimiter", spelled.get(self.delimiter, self.delimiter))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DataError(f"--delimiter must be one character, 'tab' or 'space', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.empty_rows not in (None, "skip", "missing"):
            raise DataError(f"--empty-rows must be 'skip' or 'missing', not {self.empty_rows!r}.")
        if self.skip is not None and self.skip < 0:
            raise DataError(f"--skip must be 0 or more, not {self.skip}.")

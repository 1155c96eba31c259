"""The columns of one or more sheets joined end to end, and the role that each plays."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from hdphmm.data import roles
from hdphmm.data.cells import decimal_hint, read_cells
from hdphmm.data.dates import DateError
from hdphmm.data.options import ReadOptions
from hdphmm.data.ordering import offsets_of
from hdphmm.data.sequences import Column, listing
from hdphmm.data.sheets import Sheet
from hdphmm.data.tables import is_time
from hdphmm.data.text import TEXT
from hdphmm.errors import DataError


class Source:
    """Reads each column once. A fault in a column is raised only if that column is needed."""

    def __init__(self, sheets: list[Sheet], options: ReadOptions, like: tuple[Column, ...] | None) -> None:
        self.sheets, self.options, self.like = sheets, options, like
        self.names = list(dict.fromkeys(name for sheet in sheets for name in sheet.cells.columns))
        self._offsets = offsets_of([len(sheet.cells) for sheet in sheets])
        self._hints = [decimal_hint(sheet.cells, sheet.delimiter) for sheet in sheets]
        self._sequence = None if options.sequence is None else self._find(options.sequence, "--sequence")
        self._chosen = self._chosen_features()
        self._symbols = {self._find(name, "--categorical") for name in options.categorical}
        if like is not None and self._chosen is not None:
            pairs = zip(self._chosen, like, strict=False)
            self._symbols |= {name for name, column in pairs if column.symbols is not None}
        self._columns: dict[str, pd.Series] = {}
        self._faults: dict[str, DataError] = {}
        for name in self.names:
            try:
                self._columns[name] = self._read(name)
            except DataError as error:
                self._faults[name] = error

    def place(self, row: int) -> str:
        """Say where a row of the joined table is."""
        i = int(np.searchsorted(self._offsets, row, side="right")) - 1
        lines = self.sheets[i].cells.index
        return f"{lines.name} {lines[row - self._offsets[i]]} of {self.sheets[i].name}"

    def groups(self) -> pd.Index | None:
        """Return the sequence that each row belongs to, if there can be several."""
        files = None
        if len(self.sheets) > 1:
            names = [Path(sheet.name).stem for sheet in self.sheets]
            names = names if len(set(names)) == len(names) else [sheet.name for sheet in self.sheets]
            files = pd.Index(names, name="file").repeat(np.diff(self._offsets))
        if self._sequence is None:
            return files
        labels = pd.concat(self._cells(self._sequence), ignore_index=True)
        self._require(labels.isna() | labels.isin([""]), f"The sequence column {self._sequence!r} is empty")
        return pd.Index(labels if files is None else files + "/" + labels.astype(str), name=self._sequence)

    def times(self) -> tuple[list[str], pd.Index | None]:
        """Return the columns that make up the time axis, and the time of each row."""
        name = self.options.time
        found = self._found_time() if name is None else self._named_time(self._find(name, "--time"))
        if found is None:
            return [], None
        names, times = found
        if not self.options.keep_order:
            advice = "Fill it in, or pass --keep-order to take the rows as they stand."
            self._require(times.isna(), f"The time, {listing(names)}, is missing or invalid", advice)
        return names, pd.Index(times, name=names[0] if len(names) == 1 else "time")

    def features(self, time_names: list[str]) -> tuple[list[str], dict[str, list[str]]]:
        """Return the features, and the other columns under the reason why each was left out."""
        rest = [name for name in self.names if name not in (*time_names, self._sequence)]
        if self._chosen is not None:
            reason = "not named by --columns" if self.options.columns else "not in the fitted model"
            features, reasons = self._chosen, dict.fromkeys(rest, reason)
        else:
            verdicts = {name: self._verdict(name) for name in rest}
            features = [name for name, verdict in verdicts.items() if verdict is None]
            ranks = {name: verdict[0] for name, verdict in verdicts.items() if verdict and verdict[0]}
            features = features or [name for name, rank in ranks.items() if rank == min(ranks.values())]
            reasons = {name: verdict[1] for name, verdict in verdicts.items() if verdict}
        if not features:
            causes = [f"{name!r} is the time" for name in time_names]
            causes += [f"{name!r}: {reason}" for name, reason in reasons.items()]
            raise DataError(
                f"{self.sheets[0].name} has no column to fit ({'; '.join(causes[:8])}). "
                "Name one with --columns, or check --delimiter."
            )
        if self.like is not None and len(features) != len(self.like):
            raise DataError(
                f"The model has the columns {listing([column.name for column in self.like])}, but "
                f"{self.sheets[0].name} gives {listing(features)}. "
                "Name its columns in the model's order with --columns."
            )
        left_out = defaultdict(list)
        for name, reason in reasons.items():
            if name not in features:
                left_out[reason].append(name)
        return features, left_out

    def feature(self, name: str) -> pd.Series:
        """Return a column as floats, or as a categorical or booleans."""
        column = self._column(name)
        if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
            raise DataError(f"Column {name!r} holds dates or times. Name it with --time, not --columns.")
        if self.like is None and not column.count():
            raise DataError(f"Column {name!r} has no values. Leave it out with --columns.")
        if column.dtype.kind == "f":
            self._require(column.abs() == np.inf, f"Column {name!r} is infinite", "Correct it, or write NA.")
            if name not in self._symbols:
                return column
            column = column.convert_dtypes()
        elif column.dtype == TEXT and (lower := column.str.lower()).dropna().isin(["true", "false"]).all():
            column = lower == "true"
        if self.like is not None and self._chosen is not None:
            return _spelled_as(column, self.like[self._chosen.index(name)].symbols)
        return column if column.dtype.kind == "b" else column.astype("category")

    def _find(self, name: str, flag: str) -> str:
        name = " ".join(str(name).split())
        if name in self.names:
            return name
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return self.names[int(name) - 1]
        raise DataError(f"{flag} names {name!r}, but the columns are {listing(self.names)}.")

    def _chosen_features(self) -> list[str] | None:
        if self.options.columns is not None:
            chosen = [self._find(name, "--columns") for name in self.options.columns]
            if len(set(chosen)) < len(chosen):
                raise DataError(f"--columns names a column twice: {listing(chosen)}.")
            wanted = [str(column.name) for column in self.like or ()]
            return wanted if set(wanted) == set(chosen) else chosen
        if self.like is None:
            return None
        wanted = [str(column.name) for column in self.like]
        if set(wanted) <= set(self.names):
            return wanted
        made_up = all(isinstance(c.name, int) or str(c.name).startswith("column_") for c in self.like)
        if made_up or self.sheets[0].unnamed >= set(self.names):
            return self.names if len(self.names) == len(wanted) else None
        raise DataError(
            f"The model has the columns {listing(wanted)}, but {self.sheets[0].name} has "
            f"{listing(self.names)}. Name its columns in the model's order with --columns."
        )

    def _cells(self, name: str) -> list[pd.Series]:
        for sheet in self.sheets:
            if name not in sheet.cells:
                raise DataError(
                    f"{sheet.name} has no column {name!r}, which another file has. "
                    "Name the columns that all files share with --columns."
                )
        return [sheet.cells[name] for sheet in self.sheets]

    def _read(self, name: str) -> pd.Series:
        parts = []
        for sheet, cells, hint in zip(self.sheets, self._cells(name), self._hints, strict=True):
            try:
                parts.append(read_cells(cells, self.options, hint, name in self._symbols))
            except DataError as error:
                raise type(error)(f"In {sheet.name}, {error}") from None
        kinds = {
            part.dtype.kind: sheet.name
            for part, sheet in zip(parts, self.sheets, strict=True)
            if part.count()
        }
        if len(kinds) > 1:
            if name not in self._symbols:
                files = " and ".join(kinds.values())
                raise DataError(
                    f"Column {name!r} holds different kinds of value in {files}. Check --columns."
                )
            parts = [part.convert_dtypes().astype(TEXT) for part in parts]
        if len({str(part.dtype) for part in parts}) > 1 and all(getattr(p.dtype, "tz", None) for p in parts):
            parts = [part.dt.tz_convert("UTC") for part in parts]
        return pd.concat(parts, ignore_index=True)

    def _column(self, name: str) -> pd.Series:
        if name in self._faults:
            raise self._faults[name]
        return self._columns[name]

    def _require(self, faulty: pd.Series, cause: str, advice: str = "Fill it in.") -> None:
        if faulty.any():
            raise DataError(f"{cause} at {self.place(int(np.argmax(faulty)))}. {advice}")

    def _named_time(self, name: str) -> tuple[list[str], pd.Series]:
        if self.options.keep_order and name in self._faults:
            return [name], pd.concat(self._cells(name), ignore_index=True)
        times = roles.as_time(name, self._column(name))
        if times.dtype.kind not in "fiumM" and not is_time(times) and not self.options.keep_order:
            raise DataError(
                f"The time column {name!r} holds text such as {times.iloc[0]!r}, which gives no order. Pass "
                "--date-format with its spelling, or --keep-order to take the rows as they stand."
            )
        return [name], times

    def _found_time(self) -> tuple[list[str], pd.Series] | None:
        taken = {self._sequence, *self._symbols, *(self._chosen or ())}
        found = roles.find_time({name: column for name, column in self._columns.items() if name not in taken})
        if found is not None and is_time(found[1]):
            return found
        for name in self.names:
            unread = name in self._faults or self._columns[name].dtype == TEXT
            dated = isinstance(self._faults.get(name), DateError) or (unread and roles.names_a_date(name))
            if dated and name not in taken:
                return self._named_time(name)
        return found

    def _verdict(self, name: str) -> tuple[int, str] | None:
        if name in self._symbols:
            return None
        if name in self._faults:
            if isinstance(self._faults[name], DateError) or roles.names_a_date(name):
                return 0, "it holds dates or times"
            return (0, "it is an id") if roles.names_an_id(name) else None
        sheet = self.sheets[0]
        row_labels = name == self.names[0] and name in sheet.unnamed and len(sheet.unnamed) < len(self.names)
        return roles.reason_to_leave_out(name, self._columns[name], row_labels)


def _spelled_as(column: pd.Series, symbols: tuple | None) -> pd.Series:
    """Map cells to the model's symbols that are written the same way, whatever their type."""
    spelled = {str(symbol): symbol for symbol in symbols or ()}
    return column.astype(object).map(lambda cell: spelled.get(str(cell), cell), na_action="ignore")

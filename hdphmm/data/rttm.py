"""Speaker turns and speech regions: RTTM files in and out, and tables of times."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hdphmm.arrays import Floats
from hdphmm.data.reading import FilePath, read_tables
from hdphmm.data.sequences import listing
from hdphmm.errors import DataError

TURN_COLUMNS = ["start", "end", "speaker"]


def rttm_name(name: object) -> str:
    """A name as one field of an RTTM line: whitespace, quotes and unprintable characters become underscores.

    Examples
    --------
    >>> rttm_name("board meeting 2")
    'board_meeting_2'
    """
    printable = "".join(character if character.isprintable() else " " for character in str(name))
    return re.sub(r'[\s"]+', "_", printable.strip()) or "recording"


def write_rttm(turns: pd.DataFrame, path: FilePath, recording: str) -> None:
    """Write a table of `start`, `end` and `speaker`, to the millisecond. No turns give an empty file."""
    # Rounding the ends, not the durations, keeps neighbouring turns from overlapping.
    times = turns[["start", "end"]].to_numpy(float).round(3)
    lines = [
        f"SPEAKER {rttm_name(recording)} 1 {start:.3f} {end - start:.3f} <NA> <NA> {rttm_name(speaker)} <NA> <NA>\n"
        for (start, end), speaker in zip(times, turns["speaker"], strict=True)
        if end > start
    ]
    try:
        Path(path).write_text("".join(lines), encoding="utf-8", newline="\n")
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error


def read_rttm(path: FilePath, recording: str | None = None) -> pd.DataFrame:
    """The turns in an RTTM file, as a table of `start`, `end` and `speaker`.

    `recording` picks one out of a file that has several. Lines of other types than SPEAKER are skipped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "call.rttm")
    >>> _ = path.write_text("SPEAKER call 1 0.5 2.0 <NA> <NA> Ana <NA> <NA>")
    >>> read_rttm(path)
       start  end speaker
    0    0.5  2.5     Ana
    >>> folder.cleanup()
    """
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save the RTTM file as UTF-8.") from error
    recordings: dict[str, list[tuple[float, float, str]]] = {}
    for number, fields in enumerate(map(str.split, lines), 1):
        if fields and not re.fullmatch(r"[;#].*|(?!SPEAKER$)[A-Z][A-Z_/-]+", fields[0]):
            turn = _turn(fields, f"Line {number} of {path}")
            recordings.setdefault(fields[1], []).append(turn)
    chosen = rttm_name(recording) if len(recordings) > 1 else next(iter(recordings), "")
    if recordings and chosen not in recordings:
        raise DataError(
            f"{path} has the recordings {listing(list(recordings))}. Name one of them with --name."
        )
    return pd.DataFrame(recordings.get(chosen, []), columns=TURN_COLUMNS).astype(
        {"start": float, "end": float}
    )


def _turn(fields: list[str], place: str) -> tuple[float, float, str]:
    start, duration = pd.to_numeric([*fields[3:5], "", ""][:2], errors="coerce")
    if fields[0] != "SPEAKER" or len(fields) < 8 or not (0 <= start < np.inf and 0 <= duration < np.inf):
        raise DataError(
            f"{place} is not an RTTM turn, which is: SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>, "
            "with times in seconds and no spaces within a name."
        )
    return float(start), float(start + duration), fields[7]


def as_spans(times: Any, what: str) -> Floats:
    """Pairs of times, or a table with `start` and `end` columns, as a checked array (n, 2)."""
    try:
        spans = np.array(times[["start", "end"]] if hasattr(times, "columns") else times, float)
        spans = spans.reshape(0, 2) if spans.size == 0 else spans
        starts, ends = spans.T
        good = (starts[:] >= 0) & (starts <= ends) & np.isfinite(ends)
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"{what} must have a start and an end in seconds on every row.") from error
    if not good.all():
        row = int(np.argmin(good))
        raise DataError(
            f"{what}: row {row + 1} runs from {starts[row]} to {ends[row]}. Times are seconds from 0, and an end "
            "cannot come before its start."
        )
    return spans


def as_turns(turns: FilePath | pd.DataFrame, recording: str) -> pd.DataFrame:
    """An RTTM file or a table of turns, checked."""
    if isinstance(turns, str | PathLike):
        return read_rttm(turns, recording)
    if not isinstance(turns, pd.DataFrame) or not set(TURN_COLUMNS) <= set(turns.columns):
        raise DataError("The reference must be an RTTM file, or a table of start, end and speaker.")
    as_spans(turns, "The reference")
    return turns[TURN_COLUMNS]


def as_regions(speech: Any, recording: str) -> Floats:
    """Sorted, disjoint regions (n, 2) from an RTTM file, a table file, a table or pairs of times."""
    if isinstance(speech, str | PathLike) and Path(speech).suffix.lower() == ".rttm":
        speech = read_rttm(speech, recording)
    elif isinstance(speech, str | PathLike):
        speech = read_tables(speech, columns=("start", "end"), keep_order=True).data.values
    return union(as_spans(speech, "The speech regions"))


def union(spans: Floats) -> Floats:
    """The time that some spans cover, as sorted regions that neither touch nor are empty.

    Examples
    --------
    >>> union(np.array([[4.0, 5.0], [0.0, 2.0], [1.0, 3.0]])).tolist()
    [[0.0, 3.0], [4.0, 5.0]]
    """
    spans = spans[spans[:, 1] > spans[:, 0]]
    starts, ends = np.sort(spans, axis=0).T
    apart = starts[1:] > ends[:-1] + 1e-6
    return np.column_stack([np.append(starts[:1], starts[1:][apart]), np.append(ends[:-1][apart], ends[-1:])])

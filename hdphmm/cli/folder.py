"""A command's output folder: claimed before the work starts, and never left with half a file."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from hdphmm.errors import DataError

FIT, RECORD, CHECKPOINT, CHECKPOINT_RECORD = "fit.nc", "fit.json", "checkpoint.nc", "checkpoint.json"
STATES, SEGMENTS, PROBABILITIES = "states.csv", "segments.csv", "probabilities.csv"
SUMMARY, TRANSITIONS, PICTURE, REPORT = "summary.csv", "transitions.csv", "states.png", "report.html"
DERIVED = (STATES, SEGMENTS, SUMMARY, TRANSITIONS, PROBABILITIES, PICTURE, REPORT)
"""What can be made again from a saved fit."""

FIT_FILES = (*DERIVED, FIT, RECORD, CHECKPOINT, CHECKPOINT_RECORD)


@dataclass(frozen=True)
class Record:
    """How a fit came about.

    notes : the sentences on how the files were understood. reading : the flags that they were read with.
    """

    command: str = "fit"
    title: str = "a saved fit"
    notes: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def beside(cls, fit: Path) -> Record:
        """The record of a saved fit. One that was saved from Python, or moved, has none."""
        path = fit.with_suffix(".json")
        if fit.name not in (FIT, CHECKPOINT) or not path.is_file():
            return cls()
        try:
            return cls(**json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged, or hdphmm did not write it. Move it away.") from error

    def write(self, path: Path) -> None:
        """Write it as JSON."""
        path.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="ascii")


def saved_fit(path: Path, unfinished: bool = False) -> Path:
    """The fit that a user means by a file or a folder. With `unfinished`, a checkpoint comes first."""
    if not path.is_dir():
        return path
    for name in (CHECKPOINT, FIT) if unfinished else (FIT, CHECKPOINT):
        if (path / name).exists():
            return path / name
    raise DataError(f"{path} holds no {FIT}. Give a folder that 'hdphmm fit' wrote.")


class Folder:
    """Entering it proves that it can be written. If the command then fails, an empty new folder is removed.

    names : the files that the command may write. inputs : files that must survive, whatever `overwrite` says.
    """

    def __init__(
        self, path: Path, names: Iterable[str], overwrite: bool, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self.written = path.expanduser(), list[str]()
        self._new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"{path} is a file, but --out takes a folder.")
        present = [name for name in names if os.path.lexists(self / name)]
        sources = {file.resolve() for file in inputs}
        for name in present:
            if (self / name).is_dir() or (self / name).resolve() in sources:
                what = "a folder" if (self / name).is_dir() else "an input"
                raise DataError(
                    f"A result would replace {self / name}, which is {what}. Choose another --out."
                )
        if CHECKPOINT in present and not overwrite:
            raise DataError(
                f"{path} holds an unfinished fit. Finish it with 'hdphmm resume {path}', choose another --out, "
                "or pass --overwrite to start again."
            )
        if present and not overwrite:
            raise DataError(
                f"{path} already holds {', '.join(present)}. Choose another --out, or pass --overwrite."
            )

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise DataError(
                f"Cannot write in {self.path}: {error.strerror}. Choose another --out."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # Only an empty folder can be removed.
            for folder in self._new:
                folder.rmdir()

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Have `writer` write a file, which gets its name only once it is whole."""
        partial = self / f".partial-{os.getpid()}-{name}"
        try:
            writer(partial)
            partial.replace(self / name)
        finally:
            partial.unlink(missing_ok=True)
        self.written.append(name)

    def remove(self, *names: str) -> None:
        """Remove earlier results, so that none passes for a new one."""
        for name in names:
            (self / name).unlink(missing_ok=True)

    def contents(self) -> str:
        """A sentence on what was written."""
        return f"Results in {self.path}: {', '.join(self.written)}."

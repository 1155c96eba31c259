"""The flags that several commands share."""

import argparse
import csv
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any


class Names(argparse.Action):
    """Collects names that are separated by spaces or commas. Double quotes protect a comma."""

    def __init__(self, option_strings: Sequence[str], dest: str, help: str, metavar: str = "COLUMN") -> None:
        super().__init__(option_strings, dest, nargs="+", help=help, metavar=metavar)

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        names = [name for value in values for name in split_names(value)]
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), *names])


def split_names(text: str) -> list[str]:
    """The names in a list that is written like a row of CSV.

    Examples
    --------
    >>> split_names('a, b,"flow, daily"')
    ['a', 'b', 'flow, daily']
    """
    return [name for name in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True)) if name]


def add_command(commands: Any, name: str, summary: str, details: str, example: str) -> Any:
    """A command's parser. Flags must be written in full, so that a new one never breaks a script."""
    return commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}. {details}",
        epilog=f"Example: hdphmm {name} {example}",
        allow_abbrev=False,
    )


def add_files(parser: Any) -> None:
    """The table files."""
    text = "a CSV, TSV, Parquet, Excel or .npy file with a row per step; each file is a sequence"
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=text)


def add_saved_fit(parser: Any) -> None:
    """The fit to start from."""
    parser.add_argument(
        "fit", type=Path, metavar="FIT", help="a folder that 'hdphmm fit' wrote, or a saved fit"
    )


def add_output(parser: Any, default: str | None) -> Any:
    """Where the results go. Gives the group, for more flags."""
    group = parser.add_argument_group("output")
    text = f"the folder for the results (default: {default or 'that of the fit'})"
    group.add_argument("--out", "-o", type=Path, default=default, metavar="DIR", help=text)
    group.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")
    return group


def add_quiet(group: Any) -> None:
    """For the commands that sample."""
    group.add_argument("--quiet", "-q", action="store_true", help="show no progress")


def add_probabilities(group: Any) -> None:
    """The choice of the large table."""
    text = "also write probabilities.csv, with a column per state"
    group.add_argument("--probabilities", action="store_true", help=text)


def add_fit_output(parser: Any, default: str | None) -> None:
    """The output flags of the commands that sample."""
    group = add_output(parser, default)
    add_quiet(group)
    add_probabilities(group)
    text = "skip the picture and the report, with its predictive checks"
    group.add_argument("--no-report", dest="report", action="store_false", help=text)


def add_workers(group: Any) -> None:
    """The number of threads."""
    text = "threads, which never change the draws (default: one per core)"
    group.add_argument("--workers", type=int, metavar="N", help=text)


def add_reading(parser: Any) -> None:
    """A flag for each field of `ReadOptions`. One that is left out is None."""
    text = "Give a column by name, or by position from 1. Separate several with spaces or commas."
    add = parser.add_argument_group("columns", text).add_argument
    add("--columns", action=Names, help="the features (default: numbers that are not times, ids or labels)")
    add("--time", metavar="COLUMN", help="the column that orders the rows (default: one of dates or years)")
    add("--sequence", metavar="COLUMN", help="the column that tells sequences apart")
    add("--categorical", action=Names, help="columns of symbols, even if they look like numbers")
    add(
        "--keep-order",
        action="store_true",
        default=None,
        help="take the rows as they stand, whatever their times",
    )
    text = "These are worked out from the file. Where that is ambiguous, the error names the flag to pass."
    add = parser.add_argument_group("file format", text).add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether the table starts with names")
    add("--skip", type=int, metavar="N", help="the number of lines above the table")
    add("--delimiter", metavar="CHAR", help="a character, 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, '.' or ','")
    add("--date-format", metavar="FORMAT", help="a strptime format, such as %%d/%%m/%%Y")
    add("--missing", nargs="+", action="extend", metavar="TEXT", help="more spellings of a gap, such as -999")
    add("--empty-rows", choices=("skip", "missing"), help="whether an empty row is no step or a missing one")
    add("--encoding", metavar="NAME", help="for text that is not UTF-8, such as cp1252 or utf-16")
    add("--sheet", metavar="NAME", help="the worksheet")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that were passed."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def reading_choices(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `read_tables` that were passed as flags."""
    from hdphmm.data import ReadOptions

    return given(arguments, *(field.name for field in fields(ReadOptions)))

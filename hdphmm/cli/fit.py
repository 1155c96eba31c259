"""`hdphmm fit`."""

import argparse
import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

from hdphmm.cli import flags
from hdphmm.cli.console import say
from hdphmm.cli.folder import FIT_FILES, Folder, Record
from hdphmm.cli.model_flags import SAMPLING, add_modelling
from hdphmm.cli.modelling import build_model
from hdphmm.errors import DataError

if TYPE_CHECKING:
    from hdphmm.data import Reading


def add_parser(commands: Any) -> None:
    """Register the command."""
    details = (
        "Writes each row's state, the segments, a summary of the states, the saved fit, a picture and an HTML "
        "report. Ctrl-C keeps the draws so far."
    )
    example = "flows.csv --out results --columns flow --seed 1"
    parser = flags.add_command(commands, "fit", "find the regimes in table files", details, example)
    parser.usage = "%(prog)s FILE [FILE ...] [--out DIR] [options]"
    flags.add_files(parser)
    flags.add_fit_output(parser, "hdphmm-fit")
    flags.add_reading(parser)
    add_modelling(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Read, fit and write."""
    with Folder(arguments.out, FIT_FILES, arguments.overwrite, arguments.files) as folder:
        from hdphmm.cli.results import require_results, sample_into

        choices = flags.reading_choices(arguments)
        (data, notes), labels = _read(arguments, choices)
        require_results(data, arguments.report, arguments.workers)
        model, model_notes = build_model(arguments, data)
        options = flags.given(arguments, *SAMPLING) | labels
        options.setdefault("seed", secrets.randbelow(1_000_000))
        first, *others = arguments.files
        title = first.name + (f" and {len(others):,} more" if others else "")
        record = Record("fit", title, [*notes, *model_notes, f"Seed: {options['seed']}."], choices)
        say("\n".join(record.notes))
        return sample_into(folder, record, arguments, partial(model.fit, data, **options))


def _read(arguments: argparse.Namespace, choices: dict[str, Any]) -> tuple[Reading, dict[str, Any]]:
    """The features, and the labels of --known and --init, whose columns are never features."""
    from hdphmm.data import ReadOptions, read_tables
    from hdphmm.models.simulation import decode

    options = ReadOptions(**choices)
    reading, labels, taken = read_tables(arguments.files, options), {}, set()
    for keyword, name in flags.given(arguments, "known", "init").items():
        try:
            own = read_tables(arguments.files, options, columns=[name]).data
        except DataError as error:
            raise DataError(str(error).replace("--columns", f"--{keyword}")) from None
        labels[keyword] = own.wrap(decode(own.values, own.columns)).to_numpy()
        taken.add(own.columns[0].name)
    features = [column.name for column in reading.data.columns if column.name not in taken]
    if not features:
        raise DataError("The only features found are the labels of --known or --init. Choose with --columns.")
    if len(features) < len(reading.data.columns):
        reading = read_tables(arguments.files, options, columns=features)
    return reading, labels

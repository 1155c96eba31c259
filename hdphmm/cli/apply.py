"""`hdphmm apply`."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hdphmm
from hdphmm.cli import flags
from hdphmm.cli.console import say
from hdphmm.cli.folder import FIT, PROBABILITIES, SEGMENTS, STATES, Folder, Record, saved_fit
from hdphmm.errors import DataError

if TYPE_CHECKING:
    from hdphmm.data import Column, Sequences

_INHERITED = ("time", "sequence", "keep_order", "missing", "date_format", "empty_rows")


def add_parser(commands: Any) -> None:
    """Register the command."""
    details = (
        "Columns match by name, and states keep their numbers. Writes each row's state and the segments."
    )
    example = "results new.csv --out new-results"
    parser = flags.add_command(commands, "apply", "label new files with a saved fit", details, example)
    parser.usage = "%(prog)s FIT FILE [FILE ...] [--out DIR] [options]"
    flags.add_saved_fit(parser)
    flags.add_files(parser)
    text = "label each row from the rows up to it only, as a backtest must"
    parser.add_argument("--filter", action="store_true", help=text)
    parser.add_argument(
        "--continues", action="store_true", help="the rows follow straight on from the fitted ones"
    )
    flags.add_probabilities(flags.add_output(parser, "hdphmm-apply"))
    flags.add_reading(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Decode new data."""
    source, names = saved_fit(arguments.fit), (STATES, SEGMENTS, PROBABILITIES)
    if (arguments.out / FIT).exists():
        raise DataError(
            f"{arguments.out} holds a fit, whose own states would be replaced. Choose another --out."
        )
    with Folder(arguments.out, names, arguments.overwrite, [source, *arguments.files]) as folder:
        from hdphmm.cli import tables
        from hdphmm.cli.steps import Steps
        from hdphmm.data import write_csv
        from hdphmm.posterior.filtering import filter_probabilities
        from hdphmm.posterior.tables import segment_table

        post = hdphmm.load(source)
        training, continues = post.training, arguments.continues
        data = read_like(training.data.columns, source, arguments.files, arguments)
        if arguments.filter:
            passes = training.passes(data, continues, post.labelled.decoder)
            steps = Steps.of(data, [(slice(None), filter_probabilities(passes))], arguments.probabilities)
        else:
            passes = training.smoothing(data, continues, {})[1]
            fitted = passes.rows is post.run.problem.rows
            steps = Steps.of(data, passes.smoothed(), arguments.probabilities, fitted)
        segments, score = segment_table(data, steps.states), post.score(data, continues=continues)
        folder.remove(*names)
        folder.write(STATES, partial(write_csv, steps.state_table()))
        folder.write(SEGMENTS, partial(write_csv, segments))
        if arguments.probabilities:
            folder.write(PROBABILITIES, partial(write_csv, steps.probability_table()))
        say(f"\n{tables.segment_text(segments)}\n")
        unseen = post.labelled.decoder.labels - 1
        if strangers := int((steps.states == unseen).sum()):
            say(
                f"State {unseen} is none that the fit has seen. It holds {strangers:,} of the {len(data):,} steps."
            )
        say(f"Log predictive density: {score:.6g}, or {score / len(data):.4g} per step.\n{folder.contents()}")


def read_like(
    columns: tuple[Column, ...], fit: Path, files: list[Path], arguments: argparse.Namespace
) -> Sequences:
    """Read files for a saved fit. The flags that gave its rows their meaning apply again, unless overridden."""
    from hdphmm.data import read_tables

    choices, before = flags.reading_choices(arguments), Record.beside(fit).reading
    inherited = {name: before[name] for name in _INHERITED if name in before and name not in choices}
    note = "As in the fit: " + ", ".join(f"--{name.replace('_', '-')}" for name in inherited) + "."
    choices = {name: value for name, value in (inherited | choices).items() if value != ""}
    try:
        data, notes = read_tables(files, like=columns, **choices)
    except DataError as error:
        if inherited.keys() & {"time", "sequence"}:
            raise DataError(f"{error} {note} Give --time or --sequence as '' to drop it.") from None
        raise
    say("\n".join([*notes, note] if inherited else notes))
    return data

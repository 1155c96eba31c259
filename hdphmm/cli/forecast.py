"""`hdphmm forecast`."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hdphmm
from hdphmm.cli import flags
from hdphmm.cli.apply import read_like
from hdphmm.cli.console import say
from hdphmm.cli.folder import Folder, saved_fit
from hdphmm.errors import DataError, ModelError

if TYPE_CHECKING:
    from hdphmm.posterior.result import Posterior

_TABLE, _PICTURE = "forecast.csv", "forecast.png"


def add_parser(commands: Any) -> None:
    """Register the command."""
    details = "Writes each future step's median, interval and likeliest state, and a picture."
    example = "results --steps 30 --out next-month"
    parser = flags.add_command(
        commands, "forecast", "simulate what follows the fitted data", details, example
    )
    parser.usage = "%(prog)s FIT [--steps N] [--out DIR] [options]"
    flags.add_saved_fit(parser)
    add = parser.add_argument
    add("--steps", type=int, default=20, metavar="N", help="how far to look ahead (default: 20)")
    add("--level", type=float, default=0.9, metavar="P", help="the intervals' probability (default: 0.9)")
    add("--draws", type=int, metavar="N", help="simulated futures (default: up to 2,000)")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--only", metavar="NAME", help="the one sequence to forecast (default: each)")
    add("--after", type=Path, nargs="+", metavar="FILE", help="rows that have arrived since the fit")
    add("--future", type=Path, nargs="+", metavar="FILE", help="the covariates' values at the future steps")
    flags.add_output(parser, "hdphmm-forecast")
    flags.add_reading(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Forecast from a saved fit."""
    source = saved_fit(arguments.fit)
    inputs = [source, *(arguments.after or ()), *(arguments.future or ())]
    with Folder(arguments.out, (_TABLE, _PICTURE), arguments.overwrite, inputs) as folder:
        from hdphmm.cli.pictures import render
        from hdphmm.cli.tables import as_text
        from hdphmm.data import write_csv
        from hdphmm.options import require_count

        require_count(0, seed=arguments.seed)
        post = hdphmm.load(source)
        choices = _choices(post, source, arguments)
        forecast = post.forecast(arguments.steps, draws=arguments.draws, seed=arguments.seed, **choices)
        table = forecast.summary(arguments.level)
        table = table.rename_axis([name or "step" for name in table.index.names])
        folder.remove(_TABLE, _PICTURE)
        folder.write(_TABLE, partial(write_csv, table))
        folder.write(_PICTURE, lambda path: path.write_bytes(render(forecast.plot)))
        say(f"Forecast from {len(forecast.values):,} draws, with {100 * arguments.level:g}% intervals:")
        say(f"{as_text(table.reset_index(allow_duplicates=True), 20)}\n\n{folder.contents()}")


def _choices(post: Posterior, source: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Posterior.forecast` that say where it starts and what it is given."""
    from hdphmm.data.sequences import listing
    from hdphmm.posterior.covariates import covariate_columns

    data, choices = post.training.data, dict[str, Any]()
    covariates = tuple(
        own for own, given in zip(data.columns, covariate_columns(post.labelled), strict=True) if given
    )
    if bool(covariates) != bool(arguments.future):
        names = listing([column.name for column in covariates])
        raise ModelError(
            f"Give the future values of {names} with --future."
            if covariates
            else "--future needs a fit with --covariates."
        )
    if arguments.after:
        data = choices["after"] = read_like(data.columns, source, arguments.after, arguments)
    if arguments.future:
        choices["covariates"] = read_like(covariates, source, arguments.future, arguments)
    if arguments.only is not None:
        spelled = {str(name): name for name in data.names}
        if arguments.only not in spelled:
            raise DataError(f"--only names {arguments.only!r}, but the sequences are {listing(data.names)}.")
        choices["sequence"] = spelled[arguments.only]
    return choices

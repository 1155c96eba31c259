"""`hdphmm demo`."""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

import hdphmm
from hdphmm.cli import flags
from hdphmm.cli.console import say
from hdphmm.cli.folder import CHECKPOINT, FIT, FIT_FILES, Folder, Record

if TYPE_CHECKING:
    import pandas as pd

_DATA = "sp500.csv"


def add_parser(commands: Any) -> None:
    """Register the command."""
    details = (
        "The prices come with Matplotlib, so it needs no network. It replaces only an earlier demo's results."
    )
    summary = "find the calm and the turbulent spells of the stock market"
    parser = flags.add_command(commands, "demo", summary, details, "--out demo")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--draws", type=int, default=2000, metavar="N", help="draws per chain (default: 2000)"
    )
    flags.add_fit_output(parser, "hdphmm-demo")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Fit the S&P 500's monthly returns."""
    fits = [path for name in (FIT, CHECKPOINT) if (path := arguments.out / name).exists()]
    again = bool(fits) and all(Record.beside(path).command == "demo" for path in fits)
    with Folder(arguments.out, (*FIT_FILES, _DATA), arguments.overwrite or again) as folder:
        from hdphmm.cli.results import sample_into
        from hdphmm.data import write_csv

        returns = _returns()
        notes = [
            f"The S&P 500's monthly returns in percent, {returns.index[0]:%B %Y} to {returns.index[-1]:%B %Y}, "
            "from Matplotlib's sample data.",
            "Emission: gaussian.",
            f"Seed: {arguments.seed}.",
        ]
        say("\n".join(notes))
        sample = partial(hdphmm.HDPHMM().fit, returns, draws=arguments.draws, seed=arguments.seed)
        status = sample_into(
            folder, Record("demo", "the S&P 500's monthly returns", notes), arguments, sample
        )
        folder.write(_DATA, partial(write_csv, returns))
        say(f"\nTo do the same with a file: hdphmm fit {folder / _DATA} --out results")
        return status


def _returns() -> pd.Series:
    import numpy as np
    import pandas as pd
    from matplotlib.cbook import get_sample_data

    path = str(get_sample_data("Stocks.csv", asfileobj=False))
    prices = pd.read_csv(path, comment="#", index_col="Date", parse_dates=True)["^GSPC"].dropna()
    monthly = prices[pd.DatetimeIndex(prices.index).is_month_start]  # The last row is a day's, not a month's.
    return (100 * np.log(monthly).diff()).dropna().round(4).rename("return (%)").rename_axis("month")

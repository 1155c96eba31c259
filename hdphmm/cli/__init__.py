"""The `hdphmm` command. NumPy and the rest are imported only once a command runs, so help is instant."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from hdphmm import __version__
from hdphmm.cli import apply, demo, diarize, fit, forecast, resume
from hdphmm.cli.console import INTERRUPTED, cause, tell
from hdphmm.errors import FitWarning

_COMMANDS = (demo, fit, apply, forecast, resume, diarize)
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        order = " Give files before the options." if "required: FILE" in message else ""
        tell(f"hdphmm: error: {message.rstrip('.')}.{order} See '{self.prog} --help'.")
        self.exit(2)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode(sys.stderr):  # Clears a progress bar from the line.
        tell(f"hdphmm: warning: {cause(message)}")


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands. Each sets `run`, a function of the arguments that may give an exit status."""
    parser = _Parser(
        prog="hdphmm",
        description="Find the hidden regimes of a time series, without being told how many there are.",
        epilog="Start with 'hdphmm demo'. 'hdphmm COMMAND --help' lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"hdphmm {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. With HDPHMM_TRACEBACK set, errors are raised instead."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if "run" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FitWarning)
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # One for every character.
            warnings.showwarning = _show_warning
            return arguments.run(arguments) or 0
    except KeyboardInterrupt:
        tell("hdphmm: interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        return _BROKEN_PIPE
    except Exception as error:
        if os.environ.get("HDPHMM_TRACEBACK"):
            raise
        tell(f"hdphmm: error: {cause(error)}")
        return 1

"""`hdphmm resume`."""

import argparse
from functools import partial
from typing import Any

import hdphmm
from hdphmm.cli import flags
from hdphmm.cli.folder import CHECKPOINT, FIT, FIT_FILES, PROBABILITIES, Folder, Record, saved_fit
from hdphmm.errors import DataError


def add_parser(commands: Any) -> None:
    """Register the command."""
    details = (
        "The draws are those that one uninterrupted fit would have made. The results in the fit's folder are "
        "brought up to date, unless --out names another."
    )
    summary = "finish an interrupted fit, or add draws to one"
    parser = flags.add_command(commands, "resume", summary, details, "results --draws 1500")
    flags.add_saved_fit(parser)
    text = "more draws per chain (default: those that the fit still lacks)"
    parser.add_argument("--draws", type=int, metavar="N", help=text)
    flags.add_workers(parser)
    flags.add_fit_output(parser, None)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Continue the chains, and write all results again."""
    source = saved_fit(arguments.fit, unfinished=True)
    out = arguments.out or source.parent
    # A folder that merely holds a saved fit may have the user's own files under the results' names.
    ours = source.name in (FIT, CHECKPOINT) and source.with_suffix(".json").exists()
    in_place = ours and out.resolve() == source.parent.resolve()
    post = hdphmm.load(source)
    if arguments.out is None and not in_place:
        raise DataError(
            f"{source} is not in a folder that 'hdphmm fit' wrote. Give one for the results with --out."
        )
    with Folder(out, FIT_FILES, arguments.overwrite or in_place, [] if in_place else [source]) as folder:
        from hdphmm.cli.results import sample_into

        arguments.probabilities |= in_place and (folder / PROBABILITIES).exists()
        sample = partial(post.resume, arguments.draws, workers=arguments.workers)
        own_checkpoint = in_place and source.name == CHECKPOINT
        return sample_into(folder, Record.beside(source), arguments, sample, own_checkpoint)

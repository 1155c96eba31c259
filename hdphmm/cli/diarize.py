"""`hdphmm diarize`: from audio or speaker embeddings to an RTTM file and a timeline."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hdphmm.cli import flags
from hdphmm.cli.console import say
from hdphmm.errors import DataError


def add_parser(commands: Any) -> None:
    """Register the command."""
    summary, details = "find who spoke when in a recording", "It runs offline, with no pretrained weights."
    parser = flags.add_command(commands, "diarize", summary, details, "meeting.wav --out meeting.rttm")
    add = parser.add_argument
    add(
        "file",
        type=Path,
        help="audio (WAV, FLAC, Ogg, MP3), or a table of embeddings with start and end columns",
    )
    add("--out", type=Path, metavar="FILE.rttm", help="the turns (default: the file's name, in this folder)")
    pictures = parser.add_mutually_exclusive_group()
    pictures.add_argument(
        "--plot", type=Path, metavar="FILE", help="the timeline (default: FILE.timeline.png)"
    )
    pictures.add_argument("--no-plot", action="store_true", help="draw no timeline")
    counts = parser.add_mutually_exclusive_group()
    counts.add_argument("--speakers", type=int, metavar="N", help="the known number of speakers")
    counts.add_argument("--max-speakers", type=int, metavar="N", help="the greatest number of speakers")
    add("--min-turn", type=float, default=0.0, metavar="SECONDS", help="the shortest turn")
    add(
        "--speech",
        type=Path,
        metavar="FILE",
        help="the regions to label: an RTTM, or a table of start and end",
    )
    add("--columns", action=flags.Names, help="the embedding's columns (default: the numbered ones)")
    add("--reference", type=Path, metavar="FILE.rttm", help="the true turns, to print the error rate")
    add(
        "--collar",
        type=float,
        default=0.25,
        metavar="SECONDS",
        help="unscored on each side of a boundary (0.25)",
    )
    add(
        "--score-overlap",
        action="store_true",
        help="also score times when the reference has several speakers",
    )
    add("--name", help="the recording's name in RTTM files (default: the file's)")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (0)")
    flags.add_quiet(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Diarize one file, write the results and print a summary."""
    from hdphmm.diarization import diarize, read_rttm

    out = arguments.out or Path(f"{arguments.file.stem}.rttm")
    plot = None if arguments.no_plot else arguments.plot or out.parent / f"{out.stem}.timeline.png"
    _prepare(out, plot, [arguments.file, arguments.speech, arguments.reference])
    reference = arguments.reference and read_rttm(arguments.reference, arguments.name or arguments.file.stem)
    result = diarize(
        arguments.file,
        speech=arguments.speech,
        speakers=arguments.speakers,
        max_speakers=arguments.max_speakers,
        min_turn=arguments.min_turn,
        columns=arguments.columns,
        name=arguments.name,
        seed=arguments.seed,
        progress=not arguments.quiet,
    )
    result.write_rttm(out)
    say(str(result))
    say(f"Wrote {out}")
    if plot is not None:
        _save(partial(result.plot, reference), plot)
        say(f"Wrote {plot}")
    if reference is not None:
        say(str(result.score(reference, arguments.collar, arguments.score_overlap)))


def _prepare(out: Path, plot: Path | None, inputs: list[Path | None]) -> None:
    """Before the work starts, make the outputs' folders, and refuse an output that would destroy an input."""
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DataError(f"--plot must end in .png, .svg or .pdf, not {plot.name!r}.")
    taken = [path.resolve() for path in inputs if path is not None]
    for path in filter(None, (out, plot)):
        if path.resolve() in taken or path.is_dir():
            raise DataError(
                f"{path} is a folder, or is already in use by this command. Write to another file."
            )
        taken.append(path.resolve())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error


def _save(draw: Callable[[], Any], path: Path) -> None:
    from hdphmm.cli.pictures import render

    try:
        path.write_bytes(render(draw, path.suffix[1:].lower()))
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error

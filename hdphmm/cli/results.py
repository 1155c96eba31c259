"""A fit's way into its folder. The draws are saved first, and no later failure costs any other result."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hdphmm.cli import folder as names
from hdphmm.cli import tables
from hdphmm.cli.console import INTERRUPTED, as_flags, cause, say, tell
from hdphmm.cli.findings import Findings
from hdphmm.cli.folder import Folder, Record
from hdphmm.data import Sequences, write_csv
from hdphmm.errors import DataError
from hdphmm.posterior import display
from hdphmm.posterior.checking import check_bytes
from hdphmm.posterior.labelled import MOST_KEPT
from hdphmm.posterior.loading import load
from hdphmm.posterior.result import Posterior
from hdphmm.samplers.memory import require_memory

_LIBRARIES, _PLOTTING = 110e6, 70e6  # What importing and using them adds to a process, as measured.
_LABELS = 16  # Their number is not known in advance.


def results_bytes(data: Sequences, report: bool, workers: int | None) -> float:
    """Roughly the most that `deliver` holds at once, with the encoded data. probabilities.csv is checked later."""
    held = 8 * (data.values.size + 4 * len(data) + min(_LABELS * len(data), MOST_KEPT))
    return _LIBRARIES + held + report * (_PLOTTING + check_bytes(data, workers))


def require_results(data: Sequences, report: bool, workers: int | None) -> None:
    """Refuse, before the fit, results that could not be written after it."""
    job = f"Writing the results{' and the report' * report} of {len(data):,} steps"
    advice = f"{'Pass --no-report, or fit' if report else 'Fit'} a part of the data."
    require_memory(results_bytes(data, report, workers), job, advice)


def sample_into(
    folder: Folder,
    record: Record,
    arguments: argparse.Namespace,
    sample: Callable[..., Posterior],
    own_checkpoint: bool = False,
) -> int:
    """Call `sample` with a checkpoint in the folder, then `deliver`. Earlier results stay until it has ended.

    own_checkpoint : whether the folder's checkpoint is the very fit that `sample` continues.
    """
    checkpoint = folder / names.CHECKPOINT
    if not own_checkpoint:
        folder.remove(names.CHECKPOINT, names.CHECKPOINT_RECORD)
        record.write(folder / names.CHECKPOINT_RECORD)
    try:
        post = sample(checkpoint=checkpoint, progress=not arguments.quiet)
    except BaseException:
        if own_checkpoint or (checkpoint.exists() and load(checkpoint).run.draws > 0):
            tell(f"hdphmm: the fit so far is in {checkpoint}. 'hdphmm resume {folder.path}' continues it.")
        else:
            folder.remove(names.CHECKPOINT, names.CHECKPOINT_RECORD)
        raise
    if not arguments.quiet:
        tell("hdphmm: writing the results.")
    status = deliver(folder, Findings(post, record, arguments.probabilities), arguments.report)
    return INTERRUPTED if post.plan is not None and post.run.draws < post.plan.draws else status


def deliver(folder: Folder, findings: Findings, report: bool) -> int:
    """Save the fit, write what follows from it, and print the gist. Gives the exit status."""
    _save(folder, findings)
    writers: dict[str, Callable[[Path], Any]] = {
        names.STATES: lambda path: write_csv(findings.steps.state_table(), path),
        names.SEGMENTS: lambda path: write_csv(findings.segments, path),
        names.SUMMARY: lambda path: write_csv(findings.summary, path),
        names.TRANSITIONS: lambda path: write_csv(findings.post.transitions(), path),
    }
    if findings.with_probabilities:
        writers[names.PROBABILITIES] = lambda path: write_csv(findings.steps.probability_table(), path)
    if report:
        writers[names.PICTURE] = lambda path: path.write_bytes(findings.picture)
        writers[names.REPORT] = partial(_write_report, findings)
    jobs = {name: partial(folder.write, name, writer) for name, writer in writers.items()}
    failed = {}
    for name, job in (jobs | {"the summary": lambda: say(_gist(findings))}).items():
        try:
            job()
        except Exception as error:
            failed[name] = error
    say(folder.contents())
    if report and not failed:
        say(f"Picture: {folder / names.PICTURE}\nReport:  {folder / names.REPORT}")
    if failed:
        tell(
            f"hdphmm: error: Could not write {', '.join(failed)}. {cause(next(iter(failed.values())))} "
            f"The fit is saved, and 'hdphmm resume {folder.path}' writes its results again."
        )
    return int(bool(failed))


def _save(folder: Folder, findings: Findings) -> None:
    """Replace any earlier fit. Its other results go at once, so that none is taken for the new fit's."""
    try:
        folder.write(names.FIT, partial(findings.post.save, overwrite=True))
    except DataError as error:
        raise DataError(
            f"{error} 'hdphmm resume {folder.path}' continues from the last checkpoint."
        ) from error
    folder.remove(*names.DERIVED)
    folder.write(names.RECORD, findings.record.write)
    folder.remove(names.CHECKPOINT, names.CHECKPOINT_RECORD)


def _write_report(findings: Findings, path: Path) -> None:
    from hdphmm.cli.report import page

    path.write_text(page(findings), encoding="utf-8", errors="backslashreplace")


def _lines(paragraphs: list[str]) -> str:
    return "\n".join(display.wrap(as_flags(paragraph)) for paragraph in paragraphs)


def _gist(findings: Findings) -> str:
    states = tables.readable_summary(findings.summary, intervals=False)
    verdict = findings.diagnosis.paragraphs()[: 1 if findings.diagnosis.ok else None]
    if "check" in vars(findings):  # The report made it.
        verdict += [findings.check.headline, *(f"- {line}" for line in findings.check.advice)]
    parts = [
        "\n" + _lines(display.overview(findings.post.run)),
        f"{display.count(len(states), 'regime')} (dwell: the steps that a visit is expected to last):\n"
        + tables.as_text(states, 20),
        tables.segment_text(findings.segments),
        _lines(verdict),
    ]
    return "\n\n".join(parts) + "\n"

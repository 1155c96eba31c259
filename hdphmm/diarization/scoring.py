"""The diarization error rate, from pyannote.metrics."""

from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from hdphmm.data.audio import audio_extra
from hdphmm.errors import DataError, ModelError


class ErrorRate(NamedTuple):
    """The diarization error rate and its three parts, as shares of the `seconds` of speech that were scored."""

    total: float
    miss: float
    false_alarm: float
    confusion: float
    seconds: float

    def __str__(self) -> str:
        return (
            f"Error rate {self.total:.2%} of {self.seconds:.1f} s: miss {self.miss:.2%}, "
            f"false alarm {self.false_alarm:.2%}, confusion {self.confusion:.2%}."
        )


def error_rate(
    reference: pd.DataFrame, turns: pd.DataFrame, collar: float = 0.25, overlap: bool = False
) -> ErrorRate:
    """Score turns against a reference, both tables of `start`, `end` and `speaker`.

    Parameters
    ----------
    collar : float
        The seconds left unscored on each side of a reference boundary. pyannote's `collar` is twice this.
    overlap : bool
        Whether to score the times at which the reference has several speakers.

    Examples
    --------
    >>> reference = pd.DataFrame({"start": [0, 6], "end": [6, 10], "speaker": ["a", "b"]})
    >>> print(error_rate(reference, pd.DataFrame({"start": [1], "end": [10], "speaker": ["x"]}), collar=0))
    Error rate 50.00% of 10.0 s: miss 10.00%, false alarm 0.00%, confusion 40.00%.
    """
    if not (isinstance(collar, Real) and 0 <= collar < float("inf")):
        raise ModelError(f"collar must be 0 or more seconds, not {collar!r}.")
    core, metrics = audio_extra("pyannote.core"), audio_extra("pyannote.metrics.diarization")

    def annotation(table: pd.DataFrame) -> Any:
        rows = enumerate(zip(table["start"], table["end"], table["speaker"], strict=True))
        return core.Annotation.from_records((core.Segment(a, b), i, str(who)) for i, (a, b, who) in rows)

    everything = core.Timeline([core.Segment(0, max([0, *reference["end"], *turns["end"]]))])
    metric = metrics.DiarizationErrorRate(collar=2 * collar, skip_overlap=not overlap)
    parts = metric(annotation(reference), annotation(turns), uem=everything, detailed=True)
    errors = [float(parts[name]) for name in ("missed detection", "false alarm", "confusion")]
    if parts["total"] == 0 and any(errors):
        raise DataError(
            "The reference has no speech outside its collars and overlaps, so there is no error rate."
        )
    miss, false_alarm, confusion = (error / (parts["total"] or 1) for error in errors)
    return ErrorRate(miss + false_alarm + confusion, miss, false_alarm, confusion, float(parts["total"]))

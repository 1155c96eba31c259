"""The front door: `diarize`."""

import math
from collections.abc import Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from hdphmm.arrays import Floats, Seed
from hdphmm.data.audio import read_audio, split_audio
from hdphmm.data.embeddings import TABLE_SUFFIXES, read_embeddings
from hdphmm.data.rttm import as_regions, rttm_name
from hdphmm.diarization.recording import Recording, from_embeddings, from_sound
from hdphmm.diarization.result import Diarization
from hdphmm.diarization.speakers import find_speakers
from hdphmm.diarization.turns import make_turns
from hdphmm.errors import ModelError
from hdphmm.options import require_count, seed_sequence

MOST_SPEAKERS = 100


def diarize(
    source: Any,
    rate: float | None = None,
    *,
    speech: Any = None,
    speakers: int | None = None,
    max_speakers: int | None = None,
    min_turn: float = 0.0,
    columns: Sequence[Any] | None = None,
    name: str | None = None,
    seed: Seed = 0,
    progress: bool = True,
) -> Diarization:
    """Find who spoke when, offline and with no pretrained weights.

    Parameters
    ----------
    source : path, array or data frame
        An audio file; samples of shape (samples,) or (samples, channels); or speaker embeddings, as a table
        or a table file with `start` and `end` columns in seconds. Audio needs the `audio` extra.
    rate : float, optional
        The samples per second of an array.
    speech : path, data frame or pairs of times, optional
        The regions to label, in place of those detected: an RTTM file, or rows of `start` and `end`.
    speakers, max_speakers : int, optional
        The known number of speakers, or the greatest. By default the number is learned.
    min_turn : float
        The shortest turn in seconds. A shorter one is given to a neighbour, or dropped if it stands alone.
    columns : list, optional
        The embedding's columns. By default the largest numbered family, such as x0, x1, ...
    name : str, optional
        The recording's name in RTTM files. By default the file's, with underscores for spaces.
    seed : int or numpy.random.Generator
        The same seed gives the same turns.
    progress : bool
        Whether to show a progress bar on standard error.

    Examples
    --------
    >>> from hdphmm.diarization import synthesise_conversation
    >>> samples, rate, truth = synthesise_conversation(speakers=2, seconds=40, seed=0)
    >>> result = diarize(samples, rate, progress=False)
    >>> result.n_speakers, result.score(truth).total < 0.05
    (2, True)
    """
    require_count(1, MOST_SPEAKERS, speakers=speakers, max_speakers=max_speakers)
    seed_sequence(seed)
    if speakers is not None and max_speakers is not None:
        raise ModelError("Give the known number of speakers or the greatest, not both.")
    if not (isinstance(min_turn, Real) and 0 <= min_turn < math.inf):
        raise ModelError(f"min_turn must be 0 or more seconds, not {min_turn!r}.")
    source = Path(source) if isinstance(source, str | PathLike) else source
    name = rttm_name(name or (source.stem if isinstance(source, Path) else "recording"))
    recording = _recording(source, rate, None if speech is None else as_regions(speech, name), columns)
    labels, counts, posterior = find_speakers(recording, speakers, max_speakers, seed, progress)
    turns = make_turns(recording.speech, recording.spans, labels, recording.pause, min_turn)
    chances = (
        pd.Series(counts, name="speakers").value_counts(normalize=True).sort_index().rename("probability")
    )
    notes = list(recording.notes)
    if posterior is None and len(turns):
        notes.append("There is too little speech to tell voices apart, so it all went to one speaker.")
    if speakers is not None and turns["speaker"].nunique() < speakers:
        notes.append(f"Fewer than the {speakers} speakers asked for have a turn.")
    return Diarization(name, recording.duration, turns, chances, posterior, tuple(notes))


def _recording(
    source: Any, rate: float | None, speech: Floats | None, columns: Sequence[Any] | None
) -> Recording:
    is_file = isinstance(source, Path)
    is_table = source.suffix.lower() in TABLE_SUFFIXES if is_file else hasattr(source, "columns")
    if (rate is None) != (is_file or is_table):
        raise ModelError(
            "An array of samples needs its rate, as in diarize(samples, 16000). A file or a table of embeddings "
            "takes none."
        )
    if is_table:
        return from_embeddings(read_embeddings(source, columns), speech)
    if columns is not None:
        raise ModelError("Only a table of embeddings has columns to choose, and this is audio.")
    if rate is None:
        return from_sound(read_audio(source), speech, str(source))
    return from_sound(split_audio(source, rate), speech, "The audio")

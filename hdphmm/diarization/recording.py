"""Sound or embeddings as one sequence of steps, with the model that suits them.

docs/diarization.md gives the reason for each setting.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hdphmm.arrays import Floats
from hdphmm.data.acoustics import FRAME, measure_frames
from hdphmm.data.audio import Samples
from hdphmm.data.cepstra import voice_steps
from hdphmm.data.embeddings import Embeddings
from hdphmm.data.rttm import union
from hdphmm.data.sequences import listing
from hdphmm.data.speech import detect_speech, runs_of
from hdphmm.diarization.projection import project_embeddings, project_voices
from hdphmm.errors import DataError
from hdphmm.model import HDPHMM
from hdphmm.models.emissions import Emission, Gaussian, Mixture

SHORTEST_CLIP = 1.0

_TURN_SECONDS = 5.0
_VOICE_STEP_SECONDS = 0.2
_LEAST_STEPS = 8


@dataclass(frozen=True, eq=False)
class Recording:
    """What is fitted, and its place on the recording's clock. All times are seconds.

    speech : (m, 2) sorted regions. pause : a speaker's turn goes on across a shorter gap between them.
    spans : (n, 2) the time that each step describes.
    points : (n, d), of unit variance within a speaker. None if there are too few to tell voices apart.
    least_run : a speaker has a run of at least this many steps.
    yardsticks : the steps in other units. States are one speaker if their means are within 1 in any of them.
    """

    duration: float
    speech: Floats
    pause: float
    spans: Floats
    points: Floats | None
    model: HDPHMM
    least_run: int
    yardsticks: tuple[Floats, ...]
    notes: tuple[str, ...]


def from_sound(blocks: Iterable[Samples], speech: Floats | None, place: str) -> Recording:
    """Steps of cepstra and pitch, within the given regions or else the speech that is found."""
    frames = measure_frames(blocks)
    duration = len(frames.pitch) * FRAME
    if duration < SHORTEST_CLIP:
        raise DataError(
            f"{place} is too short: it lasts {duration:.2f} s, and at least {SHORTEST_CLIP:g} s is needed."
        )
    if speech is None:
        flags = detect_speech(frames)
        speech, pause = runs_of(flags).astype(np.float64) * FRAME, 0.8
    else:
        if len(speech) and speech[-1, 0] >= duration:
            raise DataError(
                f"A speech region starts at {speech[-1, 0]:g} s, but {place} ends at {duration:.2f} s. Give the "
                "regions of this recording, in seconds."
            )
        flags = np.searchsorted(speech.ravel(), (np.arange(len(frames.pitch)) + 0.5) * FRAME) % 2 == 1
        speech, pause = np.minimum(speech, duration), 0.0
    spans, features = voice_steps(frames, flags)
    points = project_voices(features) if len(features) >= _LEAST_STEPS else None
    # So many degrees of freedom fix every component's covariance at the identity.
    emission = Mixture(
        6, concentration=3.0, covariance="diagonal", mean=0.0, mean_weight=2.0, dof=1e5, scale=1e5
    )
    model = _model(emission, _VOICE_STEP_SECONDS, len(spans), weight=0.6, evidence=12.0)
    # However steady a voice is, a spectrum within about 1 dB and a pitch within a few semitones are still its own.
    drifts = np.append(np.full(features.shape[1] - 1, 1.25), 0.25)
    yardsticks = () if points is None else (points / 1.75, features / drifts)
    return Recording(duration, speech, pause, spans, points, model, 5, yardsticks, ())


def from_embeddings(embeddings: Embeddings, speech: Floats | None) -> Recording:
    """A step for each window that reaches into the speech, which by default is all that the windows cover."""
    windows, vectors, columns = embeddings
    duration = float(windows.max(initial=0.0))
    speech = union(windows) if speech is None else speech
    # Of the regions that start before a window ends, some must not have ended when it starts.
    kept = np.searchsorted(speech[:, 0], windows[:, 1]) > np.searchsorted(
        speech[:, 1], windows[:, 0], "right"
    )
    windows, vectors = windows[kept], vectors[kept]
    if len(speech) and not np.diff(windows).any():
        raise DataError("No window lies in the speech regions. Give both in seconds, on the same clock.")
    covered, total = float(np.diff(union(windows)).sum()), float(np.diff(windows).sum())
    # Each instant is then counted once, however many windows hold it.
    weight, step = (min(covered / total, 1.0), covered / len(windows)) if total else (1.0, 1.0)
    lag = int(np.ceil(1 / weight - 1e-6))
    enough = len(windows) >= max(_LEAST_STEPS, 3 * lag)
    points = project_embeddings(vectors, lag, step > _TURN_SECONDS / 2) if enough else None
    size = 1 if points is None else points.shape[1]
    emission = Gaussian(mean=0.0, mean_weight=0.1, dof=size + 6.0, scale=5.0)
    notes = [f"Embedding: {listing(columns)}."]
    if points is not None:
        notes.append(
            f"Fitted {size} principal components, with a weight of {weight:.2f} for the windows' overlap."
        )
    model = _model(emission, step, len(windows), weight, evidence=5.0)
    # Windows that straddle a change blend two voices, and there are at most `lag` of them in a row.
    least_run = max(int(np.ceil(1 / step)), lag + (lag > 1))
    duration = max(duration, speech.max(initial=0.0))
    yardsticks = () if points is None else (points / 3.5,)
    return Recording(duration, speech, 0.0, windows, points, model, least_run, yardsticks, tuple(notes))


def _model(emission: Emission, step: float, steps: int, weight: float, evidence: float) -> HDPHMM:
    """A model in which a further speaker needs `evidence` nats, or one for each minute of speech if that is more."""
    gamma = np.exp(-np.clip(step * steps / 60, evidence, 100))
    # So large an alpha holds every state to turns of the same expected length: none can be a passing sound.
    return HDPHMM(emission, 1_000.0, gamma, likelihood_weight=weight, dwell=max(_TURN_SECONDS / step, 1.0))

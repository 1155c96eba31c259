"""Speaker diarization: who spoke when, from audio or from speaker embeddings."""

from hdphmm.data.rttm import read_rttm, write_rttm
from hdphmm.diarization.pipeline import diarize
from hdphmm.diarization.result import Diarization
from hdphmm.diarization.scoring import ErrorRate, error_rate
from hdphmm.diarization.synthesis import synthesise_conversation

__all__ = [
    "Diarization",
    "ErrorRate",
    "diarize",
    "error_rate",
    "read_rttm",
    "synthesise_conversation",
    "write_rttm",
]

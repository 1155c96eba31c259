"""Data in and out, and the one internal form of sequences."""

from hdphmm.data.convert import as_sequences, conform
from hdphmm.data.sequences import Column, Sequences

__all__ = ["Column", "Sequences", "as_sequences", "conform"]

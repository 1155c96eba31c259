"""Data in and out, and the one internal form of sequences.

the internal form    sequences, sampling, limits
from Python objects  convert, tables, encode, ordering
on a cluster         remote, remote_reading
back into them       containers, future
from table files     reading, options, sheets, delimited, layout, source, roles, cells, dates, text
to files             writing, dataset, labels
for diarization      audio, acoustics, speech, cepstra, embeddings, rttm
"""

from hdphmm.data.convert import as_sequences, conform
from hdphmm.data.dataset import from_dataset, to_dataset
from hdphmm.data.options import ReadOptions
from hdphmm.data.reading import Reading, read_tables
from hdphmm.data.sequences import Column, Sequences
from hdphmm.data.writing import write_csv

__all__ = [
    "Column",
    "ReadOptions",
    "Reading",
    "Sequences",
    "as_sequences",
    "conform",
    "from_dataset",
    "read_tables",
    "to_dataset",
    "write_csv",
]

"""Decode audio files and arrays into a stream of mono blocks at one rate."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hdphmm.errors import DataError, HDPHMMError

RATE = 16_000
LEAST_RATE = 4_000
MOST_RATE = 768_000
MOST_CHANNELS = 64
MOST_HOURS = 12

Samples = NDArray[np.float32]

_BLOCK = 2**18
# libsndfile reads a cut-off file without complaint, and only notes in its log that the header promised more.
_CUT_OFF = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7F000000  # Programs that write to a pipe put a number above this in the header.


def audio_extra(module: str) -> ModuleType:
    """Import a module that the `audio` extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise HDPHMMError(f"This needs {module}. Install it with: pip install 'hdphmm[audio]'") from error


def read_audio(path: Path) -> Iterator[Samples]:
    """The sound in a file, in mono blocks at `RATE`. Only one block is in memory at a time."""
    soundfile = audio_extra("soundfile")
    try:
        # By descriptor, so that the content decides the format and not the name.
        with path.open("rb") as handle, soundfile.SoundFile(handle.fileno(), closefd=False) as file:
            sizes = _CUT_OFF.search(file.extra_info)
            if sizes and int(sizes[2]) + 1 < int(sizes[1]) < _UNKNOWN_SIZE:
                raise DataError(
                    f"{path} is damaged: it ends after {file.frames / file.samplerate:.1f} s, with "
                    f"{int(sizes[2]):,} of the {int(sizes[1]):,} bytes that its header promises. Copy it again, "
                    "or save what is left as a new file."
                )
            yield from _standardise(_blocks(file), file.samplerate, str(path))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except soundfile.LibsndfileError as error:
        raise DataError(
            f"{path} is damaged, or is not WAV, FLAC, Ogg, MP3, AIFF or the like "
            f"({error.error_string.rstrip('.')}). Copy it again, or convert it to WAV."
        ) from error


def split_audio(samples: ArrayLike, rate: float) -> Iterator[Samples]:
    """The sound in an array (samples,) or (samples, channels), in mono blocks at `RATE`."""
    array = np.asarray(samples)
    array = array[:, None] if array.ndim == 1 else array
    if array.dtype.kind not in "iuf" or array.ndim != 2 or not 1 <= array.shape[1] <= MOST_CHANNELS:
        raise DataError(
            f"Audio must be numbers of shape (samples,) or (samples, channels), with at most {MOST_CHANNELS} "
            f"channels, not {array.dtype} of shape {np.shape(samples)}. Transpose it if channels come first."
        )
    middle = np.iinfo(array.dtype).max // 2 + 1 if array.dtype.kind == "u" else 0
    blocks = (
        array[start : start + _BLOCK].astype(np.float32) - middle for start in range(0, len(array), _BLOCK)
    )
    return _standardise(blocks, rate, "The audio")


def _blocks(file: Any) -> Iterator[Samples]:
    while len(block := file.read(_BLOCK, dtype="float32", always_2d=True)):
        yield block


def _standardise(blocks: Iterable[Samples], rate: float, name: str) -> Iterator[Samples]:
    if not (isinstance(rate, Real) and LEAST_RATE <= rate <= MOST_RATE):
        raise DataError(
            f"{name} has a rate of {rate!r} samples a second; speech needs {LEAST_RATE:,} to {MOST_RATE:,}."
        )
    resampler = audio_extra("soxr").ResampleStream(float(rate), RATE, 1)
    products, done = np.zeros((1, 1)), 0
    for block in blocks:
        if not np.isfinite(block).all():
            at = (done + np.argmin(np.isfinite(block).all(axis=1))) / rate
            raise DataError(f"{name} is damaged: the sample at {at:.3f} s is not a finite number.")
        done += len(block)
        if done > MOST_HOURS * 3600 * rate:
            raise DataError(f"{name} is longer than the limit of {MOST_HOURS} hours. Cut it into parts.")
        products = products + np.matmul(block.T, block, dtype=np.float64)
        yield resampler.resample_chunk(block @ _mixing(products))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _mixing(products: NDArray[np.float64]) -> Samples:
    """Weights that average the channels. One wired the other way round is flipped, or it would cancel."""
    powers = products.diagonal()
    opposed = products[powers.argmax()] < -0.5 * np.sqrt(powers * powers.max())
    return (np.where(opposed, -1, 1) / len(powers)).astype(np.float32)

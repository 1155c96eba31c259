"""What the commands print: results on standard output, and everything else on standard error."""

import os
import re
import sys
from typing import TextIO

from hdphmm.errors import HDPHMMError

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

EMISSIONS = {
    "gaussian": "Gaussian",
    "ar": "AutoRegressive",
    "student-t": "StudentT",
    "mixture": "Mixture",
    "poisson": "Poisson",
    "categorical": "Categorical",
}
"""The class behind each value of --emission."""

_KEYWORDS = (
    "chains|draws|warmup|thin|workers|sampler|split_merge|slice_cap|truncation|likelihood_weight|covariance|"
    "scale|symbols|order|alpha|gamma|kappa|dwell|device"
)
_PHRASES = (
    (r"\bresume\(draws=(\d+)\)", r"'hdphmm resume DIR --draws \1'"),
    (r"(?:Its |post = post\.)?\bresume\(\)", "'hdphmm resume DIR'"),
    (r"\bdiagnose\(\)", "The verdict"),
    (r"\bcheck\(\)", "the predictive check"),
    (r"\bIndependent\(\)", "--emission COLUMN=FAMILY"),
    (r"`(scale|dof|mean|symbols)`", r"--\1"),
    (r"\bsplit_merge=True", "--split-merge 1"),
    *((rf"\b{name}(?:\(\)|(?= for ))", f"--emission {flag}") for flag, name in EMISSIONS.items()),
)


def as_flags(text: str) -> str:
    """Advice that was written for Python, in the words of the command line.

    Examples
    --------
    >>> as_flags("Try StudentT(), sampler='beam' or a lower likelihood_weight.")
    'Try --emission student-t, --sampler beam or a lower --likelihood-weight.'
    """
    for pattern, replacement in _PHRASES:
        text = re.sub(pattern, replacement, text)
    text = re.sub(rf"(?<![\w'-])({_KEYWORDS})=(?:'([\w-]+)'|(?=\d))", r"--\1 \2", text)
    return re.sub(
        r"(?<![\w'])(?:--)?(split_merge|slice_cap|likelihood_weight|mean_weight)\b",
        lambda found: "--" + found[1].replace("_", "-"),
        text,
    )


def cause(error: BaseException | str) -> str:
    """An error or a warning in one line."""
    if isinstance(error, HDPHMMError | Warning | str):
        text = as_flags(str(error))
    elif isinstance(error, MemoryError):
        text = "The memory ran out. Use fewer --chains, fewer --columns, or a part of the data."
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    else:
        text = f"This is a fault in hdphmm: {error!r:.300}. Set HDPHMM_TRACEBACK=1 to see where."
    return " ".join(text.splitlines())


def say(text: str) -> None:
    """Print a result."""
    _print(text, sys.stdout)


def tell(text: str) -> None:
    """Print progress, a warning or an error."""
    _print(text, sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    """A terminal would obey control characters from a file. A reader that has gone must not stop the work."""
    plain = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
    try:
        print(plain, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

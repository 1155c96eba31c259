"""Refuses work that cannot fit in memory, before any of it is allocated."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import psutil

from hdphmm.data import Sequences
from hdphmm.data.remote import is_remote
from hdphmm.data.sampling import from_sample
from hdphmm.errors import ModelError
from hdphmm.models.emissions.family import Emission, Family
from hdphmm.samplers.run import DRAW_BUDGET, TRACED
from hdphmm.samplers.runner import chains_at_once
from hdphmm.samplers.team import usable_cores

VARIABLE = "HDPHMM_MEMORY_GB"

_GB = 1e9
_SMALL = 2**26  # Less than importing the package took, so not worth asking the system about.
_STATES = 20  # The number of states is not known in advance.
_CANDIDATES = 200  # The search holds the statistics of this many new states at once.
_LEAST_STORED = 9  # `Run.within_budget` leaves each chain this many draws, with its current one.


def memory_limit() -> float:
    """The bytes that this process may hold: the machine's memory, or less in a container or under `ulimit -v`."""
    if given := os.environ.get(VARIABLE):
        with contextlib.suppress(ValueError):
            if float(given) > 0:
                return float(given) * _GB
        raise ModelError(f"{VARIABLE} must be a positive number of gigabytes, such as 16, not {given!r}.")
    limits = [psutil.virtual_memory().total, *_control_group_limits(Path("/"))]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _control_group_limits(root: Path) -> list[int]:
    """The limits of this process's Linux control group and those above it, in either version of the layout."""
    limits = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
                for folder in (own, *own.parents):
                    with contextlib.suppress(OSError, ValueError):  # No limit is written "max".
                        limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return limits


def require_memory(needed: float, job: str, advice: str) -> None:
    """Refuse a `job` that needs more bytes than the limit leaves, beside what this process already holds."""
    if needed < _SMALL:
        return
    limit, held = memory_limit(), psutil.Process().memory_info().rss
    if needed + held > limit:
        raise ModelError(
            f"{job} needs about {_gigabytes(needed)} of memory, but {_gigabytes(max(limit - held, 0))} is left of "
            f"{_gigabytes(limit)}. {advice} If there is more than that, set {VARIABLE}."
        )


def require_table(steps: int, states: int) -> None:
    """Refuse step × state probabilities that are too large."""
    job = f"A table of the probabilities of {states:,} states at {steps:,} steps"
    require_memory(8 * steps * states, job, "Take the data in parts, or ask only for the likeliest states.")


def fit_bytes(
    data: Sequences, emission: Emission, chains: int, draws: int, workers: int | None, truncation: float
) -> dict[str, float]:
    """The most that a fit holds at once, roughly, by what it grows with. A sample of the data will do."""
    (row, state, latent), steps = emission.footprint(data), len(data.whole)
    threads, states = (
        chains_at_once(steps, chains, workers or usable_cores()),
        _STATES if math.isinf(truncation) else truncation,
    )
    # Latent variables give each chain rows of its own, and every step has a few numbers besides.
    rows, draw = 1 + (1 + threads + 2 * chains) * latent, 8.0 * _STATES * (state + _STATES)
    return {
        "steps": 8.0 * steps * (rows * row * (not is_remote(data.whole)) + 8 * threads),
        "states": 8.0 * threads * (2 * _CANDIDATES * state + 4 * states**2),
        "draws": 16.0 * chains * draws * len(TRACED)
        + min(chains * draws * draw, max(DRAW_BUDGET, chains * _LEAST_STORED * draw)),
    }


def require_fit(
    data: Sequences, emission: Emission, chains: int, draws: int, workers: int | None, truncation: float
) -> None:
    """Refuse a fit that is too large, and say what would shrink its largest part."""
    parts = fit_bytes(data, emission, chains, draws, workers, truncation)
    wide = "Keep fewer columns or symbols; for Gaussians, use covariance='diagonal' or a lower order."
    advice = {
        "steps": "Fit a part of the data or fewer columns, or pass chains=2 and workers=1.",
        "states": wide,
        "draws": f"Use fewer chains, or fewer draws with thin=10. {wide}",
    }
    size = f"{len(data.whole):,} steps × {len(data.columns):,} columns"
    job = f"A fit of {size}, with {chains:,} chains × {draws:,} draws,"
    require_memory(sum(parts.values()), job, advice[max(parts, key=parts.__getitem__)])


def bind_if_it_fits(data: Sequences, emission: Emission, *settings: Any) -> Family:
    """The emission's family for these data, after `require_fit` with these settings."""

    def bind(sample: Sequences) -> Family:
        require_fit(sample, emission, *settings)
        return emission.bind(sample)

    return from_sample(data, bind)


def _gigabytes(size: float) -> str:
    return f"{size / _GB:,.{1 if _GB <= size < 100 * _GB else 2 if size < _GB else 0}f} GB"

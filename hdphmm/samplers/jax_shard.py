"""A shard whose path step runs in JAX, on any of its devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import jax
import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.errors import ModelError
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.jax_emissions import DeviceFamily, device_family, finish_statistics
from hdphmm.samplers.jax_paths import (
    LABEL,
    Series,
    Settings,
    Window,
    encode_runs,
    redraw_window,
    tally_windows,
)
from hdphmm.samplers.meeting import Request, share
from hdphmm.samplers.paths import repaint
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

LANE = 256
"""The most steps between cut points. An accelerator's time goes with a lane's length, more than their number."""


class Limits(NamedTuple):
    """numbers : the most messages and copied rows that one call holds. spread : as in `sum_by_state`."""

    numbers: int
    spread: int


_ON_CPU = Limits(2**20, 2**14)  # What stays in cache.
_SPREAD_ELSEWHERE = 2**22
_SHARE_OF_MEMORY, _USUAL_MEMORY = 0.25, 2**32
_MOST_FROM_HOST = 2**25  # Log-likelihoods in one call.
_LEAST_RUNS = 2**14  # Room for fewer would save no time, and need compiling.


def find_device(name: str) -> Any:
    """The JAX device of a name such as "cpu", "gpu" or "gpu:1"."""
    platform, colon, number = name.partition(":") if isinstance(name, str) else ("", "", "")
    if not platform or (colon and not number.isdecimal()):
        raise ModelError(f"device must be None, or a name such as 'cpu', 'gpu' or 'gpu:1', not {name!r}.")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError) as error:
        found = dict.fromkeys(own.platform for own in (*jax.local_devices(), *jax.devices("cpu")))
        names = [f"{own}:{i}" for own in found for i in range(jax.local_device_count(own))]
        raise ModelError(
            f"JAX has no device {name!r} here, only {', '.join(names)}. A GPU needs its driver and JAX's build "
            'for it, such as pip install "jax[cuda12]". Leave `device` out to use the compiled CPU path.'
        ) from error


def bucket(size: int, unit: int = 1) -> int:
    """The least of unit × (1, 2, 3, 4, 6, 8, 12, ...) that holds `size`. Padding to these saves compilations.

    From 1,024 units, where the padding would cost more than they do, there are eight sizes to each doubling.
    """
    count = max(-(-size // unit), 1)
    step = max((1 << (count - 1).bit_length()) // (4 if count <= 1024 else 16), 1)
    return unit * step * -(-count // step)


def _padded(array: np.ndarray, length: int, dtype: type | None = None) -> np.ndarray:
    result = np.zeros((length, *array.shape[1:]), dtype or array.dtype)
    result[: len(array)] = array
    return result


def _padded_transitions(transitions: Floats, width: int) -> Floats:
    """A matrix whose last row is beta, as (width + 1, width). Nothing leads to the padding."""
    result, states = np.zeros((width + 1, width)), len(transitions) - 1
    result[:states, :states], result[-1, :states] = transitions[:-1, :states], transitions[-1, :states]
    return result


class Work(NamedTuple):
    """One chain's path step, with no padding of its states.

    emissions : for each window, the parameters or the host's log-likelihoods, with a state to a row or column.
    """

    window: Window
    path: jax.Array
    emissions: Iterator[Floats]
    settings: Settings


@dataclass(frozen=True, eq=False)
class DeviceData:
    """One copy of the data for all chains, moved when a path step first needs it. See `Shard` for the arrays.

    So a saved fit loads, and decodes, on a machine that lacks its device.
    """

    name: str
    family: Family
    rows: Floats
    first: Flags
    known: Labels | None

    def shard(self, rows: Floats, block: int) -> JaxShard:
        """A new shard, with a chain's own rows if they hold latent variables."""
        return JaxShard(self, rows, block)

    @property
    def device(self) -> Any:
        return find_device(self.name)

    @cached_property
    def emissions(self) -> DeviceFamily | None:
        return device_family(self.family, self.rows)

    @cached_property
    def limits(self) -> Limits:
        if self.device.platform == "cpu":
            return _ON_CPU
        numbers = (
            int(_SHARE_OF_MEMORY * (self.device.memory_stats() or {}).get("bytes_limit", _USUAL_MEMORY)) // 8
        )
        return Limits(numbers if self.emissions else min(numbers, _MOST_FROM_HOST), _SPREAD_ELSEWHERE)

    @cached_property
    def starts(self) -> tuple[Ints, Ints]:
        """The first steps of the sequences, and how many later steps come before each."""
        starts = np.flatnonzero(self.first[:-1])
        return starts, starts - np.arange(len(starts))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Double precision on this device, for the calling thread alone."""
        with jax.enable_x64(True), jax.default_device(self.device):
            yield

    @cached_property
    def series(self) -> Series:
        capacity = bucket(len(self.rows), 8)
        known = None if self.known is None else _padded(self.known, capacity, LABEL)
        rows = None if self.emissions is None else _padded(self.rows, capacity)
        arrays = (np.int64(len(self.rows)), _padded(self.first[:-1], capacity), known, rows)
        with self.entered():
            return Series(*jax.device_put(arrays, self.device))

    def redraw(self, works: list[Work]) -> list[tuple[Any, ...]]:
        """Each chain's new path on the device and as runs on the host, its counts and its statistics.

        The chains are padded to a power of two, with copies of the first, and to the widest one's states.
        """
        copies = [*range(len(works)), *[0] * ((1 << (len(works) - 1).bit_length()) - len(works))]
        width = bucket(max(len(work.settings.transitions) - 1 for work in works), 8)
        each = [
            work.settings._replace(transitions=_padded_transitions(work.settings.transitions, width))
            for work in works
        ]
        settings = Settings(*map(np.array, zip(*(each[i] for i in copies), strict=True)))
        paths, windows, family = [works[i].path for i in copies], list[jax.Array](), self.emissions
        with self.entered():
            for number, given in enumerate(zip(*(work.emissions for work in works), strict=True)):
                emissions = np.array(
                    [given[i].take(range(width), int(family is None), mode="clip") for i in copies]
                )
                if family is None:  # The host's log-likelihoods must not pile up ahead of the device.
                    jax.block_until_ready(windows[-1:])
                windows.append(
                    redraw_window(family, works[0].window, self.series, number, paths, emissions, settings)
                )
            paths, counts, sums = tally_windows(
                family, width, self.limits.spread, self.series, windows, settings.start
            )
            counts, sums = jax.device_get((counts, sums))
            most = int((counts.sum((1, 2)) - counts.trace(axis1=1, axis2=2)).max())
            size = min(max(1 << most.bit_length(), _LEAST_RUNS), len(self.series.first))
            runs = [own[:, : own[0].argmax() + 1].copy() for own in np.asarray(encode_runs(paths, size))]
        return [(paths[i], runs[i], counts[i], None if sums is None else sums[i]) for i in range(len(works))]


class JaxShard(Shard):
    """A `Shard` whose slices, messages and new path are computed on a device.

    So are the log-likelihoods and statistics of the families in `jax_emissions`; the others' come from the
    host. The path stays on the device, and its runs update `path`. It goes back only if a move changes it there.
    """

    def __init__(self, data: DeviceData, rows: Floats, block: int) -> None:
        super().__init__(data.family, rows, data.first, data.known, min(block, LANE))
        self.data = data
        self._resident: jax.Array | None = None
        self._runs: Labels | None = None

    def runs(self) -> Labels:
        if self._runs is None:
            self._runs = super().runs()
        return self._runs

    def assign(self, steps: slice | Ints, labels: Labels | Ints | int) -> None:
        super().assign(steps, labels)
        self._resident = self._runs = None

    def relabel(self, labels: Labels) -> None:
        super().relabel(labels)
        self._resident = self._runs = None

    def smallest_slices(self, state: State, cap: float, key: int) -> tuple[float, float]:
        """Bounds from below, which take no work on the device: the least uniform, at the rarest transition in use."""
        in_use = np.where(state.counts > 0, state.transitions[:, :-1], cap).clip(max=cap)
        at_first, elsewhere = self._least_uniforms(key)[0]
        return at_first * in_use[-1].min(), elsewhere * in_use[:-1].min()

    def _least_uniforms(self, key: int) -> tuple[list[float], list[int]]:
        """The least of the slices' uniforms among first steps and among the others, and the steps that have them."""
        rng, (starts, passed) = np.random.default_rng(key), self.data.starts
        sizes = len(starts), max(len(self) - len(starts), 1)
        at_first, later = (int(rng.integers(size)) for size in sizes)
        places = [int(starts[at_first]), later + int(passed.searchsorted(later, "right"))]
        return [rng.beta(1, size) for size in sizes], places

    def redraw(
        self, parameters: Floats, transitions: Floats, cap: float, key: int, rng: np.random.Generator
    ) -> tuple[Ints, Statistics]:
        data, states = self.data, len(parameters)
        if self._resident is None:
            self._resident = jax.device_put(_padded(self.path, len(data.series.first), LABEL), data.device)
        window, count, most = self._windows(bucket(states, 8))
        start = int(rng.integers(self.block)) + 1 - self.block if window.cut else 0
        emissions: Iterator[Floats] = (
            parameters
            if data.emissions
            else self._log_likelihoods(start + i * window.size, window.size, parameters)
            for i in range(count)
        )
        # Chains that share a call have one window, and each works out its own before they meet.
        emissions = chain(list(islice(emissions, 1)), emissions)
        settings = Settings(
            transitions, float(cap), float(self.family.weight), key, start, *self._least_uniforms(key)
        )
        work = Work(window, self._resident, emissions, settings)
        self._resident, runs, counts, sums = share(Request(data.redraw, work, most))
        repaint(self.path, self.runs(), runs)
        self._runs = runs
        counts = np.concatenate([counts[:states, :states], counts[-1:, :states]])
        if self.family.latent:
            self.augment(parameters, rng)
        if sums is None:
            return counts, self.statistics_at(None, self.path, states)
        return counts, finish_statistics(self.family, sums[:states].copy())

    def _windows(self, width: int) -> tuple[Window, int, int]:
        """The steps in one call, how many calls cover them all, and how many such chains fit in one."""
        cut = len(self) > self.block
        lanes, length = (
            (-(-(len(self) - 1) // self.block) + 1, self.block) if cut else (1, bucket(len(self), 8))
        )
        per_lane = length * (width + (self.rows.shape[1] if self.data.emissions else width) + 4)
        room = max(self.data.limits.numbers // per_lane, 1)
        window = Window(bucket(-(-lanes // -(-lanes // room))), length, cut)
        count = -(-lanes // window.lanes)
        return window, count, 1 << max(room // bucket(lanes), 1).bit_length() - 1

    def _log_likelihoods(self, start: int, size: int, parameters: Floats) -> Floats:
        result, low, high = np.zeros((size, len(parameters))), max(start, 0), min(start + size, len(self))
        if low < high:
            result[low - start : high - start] = self.family.log_likelihood(self.rows[low:high], parameters)
        return result

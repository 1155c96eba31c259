"""A shard whose path step runs in JAX, on any of its devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from hdphmm.arrays import Flags, Floats, Ints, Labels
from hdphmm.errors import ModelError
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.jax_emissions import device_family, finish_statistics
from hdphmm.samplers.jax_paths import Series, Slices, draw_slices, redraw_lanes
from hdphmm.samplers.shard import Shard
from hdphmm.samplers.state import State

LANE = 512
"""The most steps between cut points. An accelerator's time goes with a lane's length, more than their number."""

_CELLS_ON_CPU, _CELLS_ELSEWHERE = 2**22, 2**26  # Steps × states in one call, which bounds its memory.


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
    """The least of unit × (1, 2, 3, 4, 6, 8, 12, ...) that holds `size`. Padding to these saves compilations."""
    count = max(-(-size // unit), 1)
    power = 1 << (count - 1).bit_length()
    return unit * (3 * power // 4 if 4 * count <= 3 * power else power)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    result = np.zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


def _padded_transitions(transitions: Floats, states: int, width: int) -> Floats:
    """The first `states` states and the last row, beta, as (width + 1, width). Nothing leads to the padding."""
    result = np.zeros((width + 1, width))
    result[:states, :states], result[-1, :states] = transitions[:states, :states], transitions[-1, :states]
    return result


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

    def shard(self, rows: Floats, block: int) -> "JaxShard":
        """A new shard, with a chain's own rows if they hold latent variables."""
        return JaxShard(self, rows, block)

    @property
    def device(self) -> Any:
        return find_device(self.name)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Double precision on this device, for the calling thread alone."""
        with jax.enable_x64(True), jax.default_device(self.device):
            yield

    @cached_property
    def series(self) -> Series:
        steps = len(self.rows)
        capacity, known = bucket(steps, 8), np.full(steps, -1, np.int32) if self.known is None else self.known
        rows = None if device_family(self.family, self.rows) is None else _padded(self.rows, capacity)
        arrays = (np.int64(steps), _padded(self.first[:-1], capacity), _padded(known, capacity), rows)
        with self.entered():
            return Series(*jax.device_put(arrays, self.device))


class JaxShard(Shard):
    """A `Shard` whose slices, messages and new path are computed on a device.

    So are the log-likelihoods and statistics of the families in `jax_emissions`; the others' come from the
    host. `path` stays on the host, where split–merge changes it, and crosses once each way in a sweep.
    """

    def __init__(self, data: DeviceData, rows: Floats, block: int) -> None:
        super().__init__(data.family, rows, data.first, data.known, min(block, LANE))
        self.data, self._emissions = data, device_family(data.family, rows)
        self._drawn: dict[int, Slices] = {}

    def smallest_slices(self, state: State, cap: float, key: int) -> tuple[float, float]:
        if cap == 0:
            return 0.0, 0.0
        slices, smallest = self._draw_slices(state.transitions, cap, key)
        self._drawn = {key: slices}
        at_first, elsewhere = np.asarray(smallest).tolist()
        return at_first, elsewhere

    def _draw_slices(self, transitions: Floats, cap: float, key: int) -> tuple[Slices, Any]:
        series, states = self.data.series, len(transitions) - 1
        matrix = _padded_transitions(transitions, states, bucket(states, 64))
        with self.data.entered():
            return draw_slices(series, _padded(self.path, len(series.first)), matrix, cap, key)

    def redraw(
        self, parameters: Floats, transitions: Floats, cap: float, key: int, rng: np.random.Generator
    ) -> tuple[Ints, Statistics]:
        slices = self._drawn.pop(key, None) or self._draw_slices(transitions, cap, key)[0]
        steps, states, width = len(self), len(parameters), bucket(len(parameters), 8)
        matrix = _padded_transitions(transitions, states, width)
        padded = parameters.take(np.arange(width), axis=0, mode="clip")
        cut, shape = steps > self.block, self._shape(width)
        begin, size = int(rng.integers(self.block)) + 1 - self.block if cut else 0, shape[0] * shape[1]

        def launch(start: int) -> tuple[Any, ...]:
            own = padded if self._emissions else self._host_log_likelihood(start, size, padded)
            settings = (own, self.family.weight, matrix, cap, start, cut)
            return redraw_lanes(self._emissions, shape, self.data.series, slices, *settings)

        starts = range(begin, steps, size)
        with self.data.entered():
            labels, counts, sums = zip(*jax.device_get([launch(start) for start in starts]), strict=True)
        for start, drawn in zip(starts, labels, strict=True):
            self.path[max(start, 0) : start + size] = drawn[max(-start, 0) : steps - start]
        if self.family.latent:
            self.augment(parameters, rng)
        if self._emissions is None:
            return self.tally(states)
        kept = np.ascontiguousarray(np.sum(counts, axis=0)[[*range(states), -1], :states], np.int64)
        return kept, finish_statistics(self.family, np.sum(sums, axis=0)[:states])

    def _shape(self, width: int) -> tuple[int, int]:
        """The lanes in one call, and their length."""
        if len(self) <= self.block:
            return 1, bucket(len(self), 8)
        cells = _CELLS_ON_CPU if self.data.device.platform == "cpu" else _CELLS_ELSEWHERE
        lanes = -(-(len(self) - 1) // self.block) + 1
        calls = -(-lanes * self.block * width // cells)
        return bucket(-(-lanes // calls)), self.block

    def _host_log_likelihood(self, start: int, size: int, parameters: Floats) -> Floats:
        result, low, high = np.zeros((size, len(parameters))), max(start, 0), min(start + size, len(self))
        result[low - start : high - start] = self.family.log_likelihood(self.rows[low:high], parameters)
        return result

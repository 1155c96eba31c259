"""Frozen dataclasses and named tuples as JSON and one array of bytes, and back, without pickle.

A file can only pick among record classes that are already defined, or that this package defines. No name in
it is ever imported or evaluated.
"""

import dataclasses
import importlib
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hdphmm.data import Sequences
from hdphmm.data.labels import from_json, to_json
from hdphmm.errors import DataError, ModelError
from hdphmm.models.emissions.family import Family

_PACKAGE = __name__.partition(".")[0]


class Missing:
    """Stands for a function that a file could not hold, until something needs it."""

    def __init__(self, keyword: str) -> None:
        self.keyword = keyword

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            f"This needs the fit's {self.keyword!r}, a Python object that a file cannot hold. "
            f"Give it again: hdphmm.load(path, {self.keyword}=...)."
        )


class Packer:
    """Describes values in JSON. Their arrays go to one pool, and the data are stored elsewhere.

    functions : whatever could not be stored, by the keyword under which `Unpacker` takes it again.
    """

    def __init__(self, data: Sequences) -> None:
        self.functions: dict[str, Any] = {}
        self._data, self._pool, self._modules = data, bytearray(), _trusted_modules()

    def pool(self) -> NDArray[np.uint8]:
        """The bytes that the descriptions point into."""
        return np.frombuffer(bytes(self._pool), np.uint8)

    def pack(self, value: Any, field: str = "value") -> Any:
        """A pair of a tag and the value's content. `field` is the name of the field that holds it."""
        if value is self._data:
            return ["data", None]
        if isinstance(value, np.ndarray):
            return self._array(value, field)
        if (kind := type(value)).__module__ in self._modules and (names := _fields(kind)) is not None:
            fields = {name: self.pack(getattr(value, name), name) for name in names}
            return ["record", [kind.__module__, kind.__qualname__, fields]]
        if kind in (tuple, list):
            return [kind.__name__, [self.pack(item, field) for item in value]]
        if kind is dict:
            return ["dict", [[self.pack(key), self.pack(item, field)] for key, item in value.items()]]
        if kind in (slice, range):
            return [kind.__name__, [to_json(end) for end in (value.start, value.stop, value.step)]]
        try:
            return ["label", to_json(value)]
        except DataError:
            return ["function", self._keyword(value, field)]

    def _array(self, array: np.ndarray, field: str) -> Any:
        if array.dtype.hasobject:
            return ["objects", [array.shape, [self.pack(item, field) for item in array.flat]]]
        # The order in memory is kept because it decides the order of a matrix product's sums.
        order, start = "F" if np.isfortran(array) else "C", len(self._pool)
        self._pool += array.tobytes(order)  # type: ignore[arg-type]
        return ["array", [array.dtype.str, array.shape, order, start]]

    def _keyword(self, value: Any, field: str) -> str:
        keyword, number = field, 1
        while self.functions.setdefault(keyword, value) is not value:
            number += 1
            keyword = f"{field}_{number}"
        return keyword


class Unpacker:
    """Restores what `Packer` described. `functions` gains a `Missing` for each one that is not given."""

    def __init__(self, data: Sequences, pool: NDArray[np.uint8], functions: Mapping[str, Any]) -> None:
        self.functions: dict[str, Any] = {}
        self._data, self._pool, self._given = data, pool, functions
        self._classes: dict[tuple[str, str], type] = {}

    def unpack(self, packed: Any) -> Any:
        """The value of one description."""
        match packed:
            case ["data", _]:
                return self._data
            case ["label", label]:
                return from_json(label)
            case ["array", [dtype, shape, order, start]]:
                flat = np.frombuffer(self._pool, np.dtype(dtype), int(np.prod(shape)), start)
                return flat.copy().reshape(shape, order=order)
            case ["objects", [shape, items]]:
                return np.fromiter(map(self.unpack, items), object).reshape(shape)
            case ["tuple" | "list" as tag, items]:
                return (tuple if tag == "tuple" else list)(map(self.unpack, items))
            case ["dict", pairs]:
                return {self.unpack(key): self.unpack(item) for key, item in pairs}
            case ["slice" | "range" as tag, ends]:
                return (slice if tag == "slice" else range)(*ends)
            case ["function", keyword]:
                return self.functions.setdefault(keyword, self._given.get(keyword, Missing(keyword)))
            case ["record", [module, name, fields]]:
                if (module, name) not in self._classes:
                    self._classes[module, name] = _find_class(module, name)
                return self._classes[module, name](**{key: self.unpack(own) for key, own in fields.items()})
        raise ValueError(f"unknown entry {str(packed)[:40]}")


def _fields(kind: type) -> list[str] | None:
    """The constructor's arguments of a frozen dataclass or a named tuple; None for any other class."""
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _families(base: Any = Family) -> Iterator[type]:
    for family in base.__subclasses__():
        yield family
        yield from _families(family)


def _trusted_modules() -> set[str]:
    """This package's modules, and those in which users have defined families of their own."""
    own = {name for name in list(sys.modules) if name.partition(".")[0] == _PACKAGE}
    return own | {family.__module__ for family in _families()}


def _defined(name: str) -> list[type]:
    """The record classes of this name in the trusted modules."""
    trusted = _trusted_modules()
    members = [vars(sys.modules[module]).get(name) for module in trusted if module in sys.modules]
    # A notebook's cell that runs again defines its classes again, and the newest should win.
    members += reversed([family for family in _families() if family.__qualname__ == name])
    return [
        kind
        for kind in dict.fromkeys(member for member in members if isinstance(member, type))
        if kind.__module__ in trusted and _fields(kind) is not None
    ]


def _own_modules() -> Iterator[str]:
    """The modules of the subpackages that define models: the light ones first, then those that need JAX."""
    for folder in ("models", "numpyro"):
        package = importlib.import_module(f"{_PACKAGE}.{folder}")
        yield from (found.name for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))


def _find_class(module: str, name: str) -> type:
    """A class by its name, so that a release may move it. The module only tells namesakes apart."""
    waiting = _own_modules()
    while not (exact := [kind for kind in _defined(name) if kind.__module__ == module]):
        if (further := next((own for own in waiting if own not in sys.modules), None)) is None:
            break
        importlib.import_module(further)
    if found := exact or _defined(name):
        return found[0]
    raise DataError(
        f"it holds a {name!r} of {module!r}, which is not defined here. If that is an emission family of your "
        "own, import it before loading; otherwise upgrade hdphmm"
    )

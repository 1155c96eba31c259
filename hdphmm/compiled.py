"""How kernels are compiled: once per install, and cached on disk."""

import sys
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import overload, register_jitable

# Only fused multiply-add is allowed: the other fast-math flags would break NaN and infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_CALLED: Any = _OPTIONS | {"no_cfunc_wrapper": True}
_INLINED: Any = _OPTIONS | {"forceinline": True, "_nrt": False}
_VERSIONS: dict[Callable[..., Any], dict[type, Callable[..., Any]]] = {}


def kernel[Function: Callable[..., Any]](function: Function, nogil: bool = True) -> Function:
    """Compile a function that Python calls, free of the GIL. Other kernels may call it too."""
    dispatcher = numba.njit(**_CALLED, nogil=nogil)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _NOTICE.text = "hdphmm: compiling kernels. No folder is writable; set NUMBA_CACHE_DIR to keep them."
    return cast(Function, dispatcher)


def brief[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that is a small share of a sweep. It keeps the GIL, as handing that over would take longer."""
    return kernel(function, nogil=False)


def part[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a part of a kernel: compiled into the kernels that call it, and plain Python elsewhere."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a part of a hot loop. It is inlined, and cannot allocate, so it counts no references."""
    return cast(Function, register_jitable(**_INLINED)(function))


def generic[Function: Callable[..., Any]](function: Function, options: Any = _INLINED) -> Function:
    """Declare an `inner` function, which each kind of named tuple `implements` as its first argument."""
    versions = _VERSIONS[function] = {}

    @overload(function, jit_options=options, strict=False)
    def _(*types: Any) -> Any:
        return versions.get(types[0].instance_class)

    return function


def generic_part[Function: Callable[..., Any]](function: Function) -> Function:
    """As `generic`, for a `part`. Its own body serves when it is called from Python."""
    return generic(function, _OPTIONS)


def implements[Function: Callable[..., Any]](
    declared: Callable[..., Any], owner: type
) -> Callable[[Function], Function]:
    """Supply the version of a `generic` function for the named tuple `owner`."""

    def register(function: Function) -> Function:
        _VERSIONS[declared][owner] = function
        return function

    return register


class _CompilationNotice(event.Listener):
    """Says once why the first run is slow. Loading from the cache raises no event."""

    text = "hdphmm: compiling kernels. This happens once per install, and takes up to a minute."
    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and started.data["dispatcher"].py_func.__module__.startswith("hdphmm."):
            self.shown = True
            print(self.text, file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """Nothing is said when compilation ends."""


_NOTICE = _CompilationNotice()
event.register("numba:compile", _NOTICE)

"""A vector of eight doubles for kernels, with `+`, `-`, `*` and `/`.

The hot loops run over about ten states, too few for the compiler's own loop vectoriser. These
operations are plain LLVM vector instructions, which LLVM maps to whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from hdphmm.arrays import Floats
from hdphmm.compiled import inner, part

LANES = 8
Vector = Any
intrinsic: Any = extending.intrinsic  # Its own annotations do not describe how kernels call the result.

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="hdphmm.Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


_VECTOR = _VectorType()


@inner
def padded(size: int) -> int:
    """The next multiple of the vector length."""
    return (size + LANES - 1) // LANES * LANES


@part
def empty(rows: int, width: int) -> Floats:
    """A new matrix of whole vectors in which each lies in one cache line, and so is quicker to load and store."""
    buffer = np.empty(rows * width + LANES)
    start = -(np.int64(buffer.ctypes.data) // 8) % LANES
    return buffer[start : start + rows * width].reshape(rows, width)


@part
def aligned(matrix: Floats) -> Floats:
    """A copy of a matrix, laid out as by `empty`."""
    result = empty(len(matrix), matrix.shape[1])
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            result[row, column] = matrix[row, column]
    return result


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = _DOUBLES) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, kind.as_pointer())


def _is_matrix(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.ndim == 2 and array.layout == "C")


@intrinsic
def _load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_VECTOR(array, row, column), emit) if _is_matrix(array) else None


@intrinsic
def _store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return (types.none(array, row, column, vector), emit) if _is_matrix(array) else None


def _instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """A function of one or two vectors, whose code `emit` writes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda _, a: (result(_VECTOR), generate))
    return intrinsic(lambda _, a, b: (result(_VECTOR, _VECTOR), generate))


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            vector = combine(builder, vector, _shuffle(builder, vector, [i ^ distance for i in range(LANES)]))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _instruction(types.float64, emit)


def _define(symbol: Any, emit: Callable[..., Any]) -> None:
    instruction = _instruction(_VECTOR, emit)

    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: instruction(a, b)) if a == b == _VECTOR else None


_define(operator.add, _add)
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_DOUBLES(ir.Undefined), value, ir.IntType(32)(0))
    return _shuffle(builder, vector, [0] * LANES)


@intrinsic
def _splat(_: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return _VECTOR(types.float64), emit


@intrinsic
def _spread(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(
            builder, builder.load(_address(context, builder, signature, arguments, ir.DoubleType()))
        )

    return (_VECTOR(array, row, column), emit) if _is_matrix(array) else None


@intrinsic
def _where_above(_: Any, key: Any, threshold: Any, value: Any, otherwise: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), emit


def _shift_into_exponent(builder: Any, vector: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * LANES)), _DOUBLES)


def _read_exponent(builder: Any, vector: Any) -> Any:
    """The biased exponent of positive numbers, plus 2^52."""
    bits = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(builder.or_(bits, _INTEGERS([(1023 + 52) << 52] * LANES)), _DOUBLES)


load: Callable[[Any, int, int], Vector] = _load  # array[row, column : column + LANES], unchecked
store: Callable[[Any, int, int, Vector], None] = _store
spread: Callable[[Any, int, int], Vector] = _spread  # array[row, column] in every lane, unchecked
splat: Callable[[float], Vector] = _splat
where_above: Callable[[Vector, Vector, Vector, Vector], Vector] = _where_above  # (key, threshold, yes, no)
maximum: Callable[[Vector, Vector], Vector] = _instruction(_VECTOR, _larger)
total: Callable[[Vector], float] = _fold(_add)
largest: Callable[[Vector], float] = _fold(_larger)
_low_bits_as_exponent = _instruction(_VECTOR, _shift_into_exponent)
_exponent = _instruction(_VECTOR, _read_exponent)

_ODD_SERIES = tuple(2.0 / power for power in range(21, 1, -2))
_SERIES = tuple(1.0 / math.factorial(power) for power in range(12, -1, -1))
_ROUNDER = 1.5 * 2.0**52 + 1023.0  # Adding this rounds to an integer, left in the low bits with its bias.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_LEAST = -300.0  # Products of two results stay normal numbers; subnormal ones are very slow.


@inner
def exp(x: Vector) -> Vector:
    """The exponential of values at most 0, to a relative 1e-15. Below e^-300, and for NaN, it gives 0."""
    bounded = maximum(x, splat(_LEAST))
    rounded = bounded * splat(1.0 / math.log(2.0)) + splat(_ROUNDER)
    twos = rounded - splat(_ROUNDER)
    rest = bounded - twos * splat(_LOG2_HIGH) - twos * splat(_LOG2_LOW)
    square, even, odd = rest * rest, splat(_SERIES[0]), splat(_SERIES[1])
    for power in range(2, 12, 2):  # Two short chains run faster than one long one.
        even, odd = even * square + splat(_SERIES[power]), odd * square + splat(_SERIES[power + 1])
    series = (even * rest + odd) * rest + splat(1.0)
    return where_above(x, splat(_LEAST), series * _low_bits_as_exponent(rounded), splat(0.0))


@inner
def log(x: Vector) -> Vector:
    """The logarithm of values from 1e-307 to 1e307, to a relative 1e-15. Others are taken as the nearer end."""
    bounded = where_above(x, splat(1e307), splat(1e307), maximum(splat(1e-307), x))
    twos = _exponent(bounded * splat(math.sqrt(2.0))) - splat(2.0**52 + 1023.0)
    near_one = bounded * _low_bits_as_exponent(splat(_ROUNDER) - twos)
    ratio = (near_one - splat(1.0)) / (near_one + splat(1.0))  # The log is twice its inverse tanh.
    square = ratio * ratio
    fourth, odd, even = square * square, splat(_ODD_SERIES[0]), splat(_ODD_SERIES[1])
    for power in range(2, 10, 2):
        odd, even = odd * fourth + splat(_ODD_SERIES[power]), even * fourth + splat(_ODD_SERIES[power + 1])
    series = ((odd * square + even) * square + splat(2.0)) * ratio
    return series + twos * splat(_LOG2_LOW) + twos * splat(_LOG2_HIGH)

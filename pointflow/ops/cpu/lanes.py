"""Short vectors for Numba kernels.

LLVM vectorises long loops well, but a tree search has none: it takes one step on 16 values, then
branches. These types say so directly. They are LLVM's portable vectors, which it maps to whatever
the processor has. Arithmetic and comparisons work lane by lane, and a scalar stands for all lanes.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from pointflow.ops.cpu.compiler import inline, intrinsic, kernel

WIDTH = 16

# Vectors exist only in compiled code, so to a type checker they can be anything.
Vector = Any

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@kernel
def aligned(rows: int, dtype: Any) -> np.ndarray:
    """An uninitialised (rows, 16) array that starts on a cache line, so that no load spans two."""
    memory = np.empty((rows + 1) * WIDTH, dtype)
    skip = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


class Lanes(types.Type):
    """The Numba type of a vector."""

    def __init__(self, dtype: Any, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype} x {width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _lowering(result: Any, given: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, for an `emit(context, builder, *values)`."""
    return result(*given), lambda context, builder, _, values: emit(context, builder, *values)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    """`value` as a vector: a scalar is repeated."""
    if isinstance(given, Lanes):
        return value
    scalar = context.cast(builder, value, given, lanes.dtype)
    vector = builder.insert_element(context.get_value_type(lanes)(None), scalar, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * lanes.width)


# Memory. An index names a vector's first value. A last entry of zero may be left out.


def _row(context: Any, builder: Any, given: tuple[Any, Any], values: Any, lanes: Lanes) -> Any:
    (array, index), (data, position) = given, values
    kinds, entries = [index], [position]
    if isinstance(index, (types.Tuple, types.UniTuple)):
        kinds, entries = list(index), cgutils.unpack_tuple(builder, position)
    where = [context.cast(builder, *each, types.int64) for each in zip(entries, kinds, strict=True)]
    where += [_INT64(0)] * (array.ndim - len(where))
    view = context.make_array(array)(context, builder, data)
    pointer = cgutils.get_item_pointer(context, builder, array, view, where)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


def loader(width: int) -> Any:
    """Makes `load(array, index)`, which reads a row of `width` values."""

    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        lanes = Lanes(array.dtype, width)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            return builder.load(_row(context, builder, (array, index), values, lanes), align=4)

        return _lowering(lanes, (array, index), emit)

    return load


load = loader(WIDTH)


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Writes a vector to a row."""

    def emit(context: Any, builder: Any, *values: Any) -> None:
        builder.store(values[2], _row(context, builder, (array, index), values[:2], lanes), align=4)

    return (
        _lowering(types.void, (array, index, lanes), emit) if lanes.dtype == array.dtype else None
    )


@intrinsic
def element(typing: Any, array: Any, position: Any) -> Any:
    """`array.flat[position]`, without the test for a negative position."""

    def emit(context: Any, builder: Any, data: Any, at: Any) -> Any:
        return builder.load(
            builder.gep(context.make_array(array)(context, builder, data).data, [at])
        )

    return _lowering(array.dtype, (array, position), emit)


def _masked(builder: Any, action: str, pointer: Any, room: Any, vector: Any) -> Any:
    """A load or a store that touches only the first `room` lanes."""
    room = builder.insert_element(ir.VectorType(_INT64, WIDTH)(None), room, _INT32(0))
    room = _shuffle(builder, room, room, [0] * WIDTH)
    mask = builder.icmp_signed("<", room.type(list(range(WIDTH))), room)
    loads = action == "load"
    values = [pointer, _INT32(4), mask, vector] if loads else [vector, pointer, _INT32(4), mask]
    kind = ir.FunctionType(vector.type if loads else ir.VoidType(), [each.type for each in values])
    name = f"llvm.masked.{action}.v{WIDTH}{vector.type.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def _load_some(typing: Any, array: Any, index: Any, room: Any) -> Any:
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pointer = _row(context, builder, (array, index), values[:2], lanes)
        return _masked(builder, "load", pointer, values[2], context.get_value_type(lanes)(None))

    return _lowering(lanes, (array, index, room), emit)


@intrinsic
def _store_some(typing: Any, array: Any, index: Any, room: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, *values: Any) -> None:
        pointer = _row(context, builder, (array, index), values[:2], lanes)
        _masked(builder, "store", pointer, *values[2:])

    return _lowering(types.void, (array, index, room, lanes), emit)


@inline
def read(array: np.ndarray, row: int, column: int) -> Vector:
    """Loads from a matrix of any width. Lanes beyond the row's end are zero."""
    room = array.shape[1] - column
    return load(array, (row, column)) if room >= WIDTH else _load_some(array, (row, column), room)


@inline
def write(array: np.ndarray, row: int, column: int, lanes: Vector) -> None:
    """Stores to a matrix of any width, as far as the row's end."""
    room = array.shape[1] - column
    if room >= WIDTH:
        store(array, (row, column), lanes)
    else:
        _store_some(array, (row, column), room, lanes)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to bring the first 128 bytes of a row into the cache. It never faults."""

    def emit(context: Any, builder: Any, *values: Any) -> None:
        row = _row(context, builder, (array, index), values, Lanes(array.dtype))
        row = builder.bitcast(row, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [row.type, _INT32, _INT32, _INT32])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [row.type], kind)
        for offset in (0, 64, 127):
            # To read, to keep in every level of the cache, as data.
            builder.call(fetch, [builder.gep(row, [_INT64(offset)]), *map(_INT32, (0, 3, 1))])

    return _lowering(types.void, (array, index), emit)


# Lane by lane.


def _elementwise(operation: Callable[..., Any], result: Any = None) -> Any:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        lanes = a if isinstance(a, Lanes) else b

        def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
            x, y = _spread(context, builder, x, a, lanes), _spread(context, builder, y, b, lanes)
            return operation(builder, x, y)

        return _lowering(Lanes(result or lanes.dtype, lanes.width), (a, b), emit)

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def compare(builder: Any, x: Any, y: Any) -> Any:
        whole = isinstance(x.type.element, ir.IntType)
        return (builder.icmp_signed if whole else builder.fcmp_ordered)(symbol, x, y)

    return compare


def _choice(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(_comparison(symbol)(builder, x, y), x, y)


def _define(symbol: Any, apply: Any) -> None:
    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Lanes) or isinstance(b, Lanes) else None


_define(operator.add, _elementwise(ir.IRBuilder.fadd))
_define(operator.iadd, _elementwise(ir.IRBuilder.fadd))
_define(operator.sub, _elementwise(ir.IRBuilder.fsub))
_define(operator.mul, _elementwise(ir.IRBuilder.fmul))
_define(operator.truediv, _elementwise(ir.IRBuilder.fdiv))
_define(operator.xor, _elementwise(ir.IRBuilder.xor))
_define(operator.and_, _elementwise(ir.IRBuilder.and_))
_define(operator.lt, _elementwise(_comparison("<"), types.boolean))
_define(operator.le, _elementwise(_comparison("<="), types.boolean))
_define(operator.eq, _elementwise(_comparison("=="), types.boolean))

minimum = _elementwise(_choice("<"))
maximum = _elementwise(_choice(">"))


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    lanes = Lanes(types.unliteral(value))
    return _lowering(
        lanes, (value,), lambda context, builder, x: _spread(context, builder, x, value, lanes)
    )


@intrinsic
def zeros_like(typing: Any, lanes: Any) -> Any:
    return _lowering(lanes, (lanes,), lambda context, builder, vector: vector.type(None))


@intrinsic
def fma(typing: Any, lanes: Any, factor: Any, term: Any) -> Any:
    """`lanes * factor + term`, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, x: Any, y: Any, z: Any) -> Any:
        y, z = (
            _spread(context, builder, y, factor, lanes),
            _spread(context, builder, z, term, lanes),
        )
        return builder.fadd(builder.fmul(x, y, flags=["contract"]), z, flags=["contract"])

    return _lowering(lanes, (lanes, factor, term), emit)


def _unary(name: str) -> Any:
    @intrinsic
    def apply(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, x: Any) -> Any:
            kind, full_name = ir.FunctionType(x.type, [x.type]), f"llvm.{name}.v{lanes.width}f32"
            function = cgutils.get_or_insert_function(builder.module, kind, full_name)
            return builder.call(function, [x])

        return _lowering(lanes, (lanes,), emit)

    return apply


floor = _unary("floor")
sqrt = _unary("sqrt")
_fabs = _unary("fabs")


@overload(abs)
def _abs(x: Any) -> Any:
    def implementation(x: Any) -> Any:
        return _fabs(x)

    return implementation if isinstance(x, Lanes) else None


@intrinsic
def to_int32(typing: Any, lanes: Any) -> Any:
    """For float32 that holds whole numbers."""
    whole = ir.VectorType(_INT32, lanes.width)
    return _lowering(
        Lanes(types.int32, lanes.width), (lanes,), lambda _, builder, x: builder.fptosi(x, whole)
    )


@intrinsic
def _exponent_of(typing: Any, lanes: Any) -> Any:
    """The float32 whose exponent field is the low bits of another."""
    whole = ir.VectorType(_INT32, WIDTH)

    def emit(context: Any, builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(x, whole), whole([23] * WIDTH)), x.type)

    return _lowering(lanes, (lanes,), emit)


@inline
def exp(x: Vector) -> Vector:
    """For float32 up to zero, to about a rounding error. It stops falling at exp(-60)."""
    x = where(x < -60, -60, x)  # products of smaller values would be denormal, which is slow
    # exp(x) = 2^n exp(rest). Adding this rounds n to a whole number, and gives it float32's bias.
    rounder = np.float32(1.5 * 2**23 + 127)
    biased = fma(x, 1.4426950408889634, rounder)
    n = biased - rounder
    rest = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # ln 2 in two parts
    series = fma(fma(fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    return fma(fma(fma(series, rest, 1 / 2), rest, 1), rest, 1) * _exponent_of(biased)


@intrinsic
def pack(typing: Any, high: Any, low: Any) -> Any:
    """Joins float32 (not negative) and int32 into int64 keys, which sort by one, then the other."""
    narrow, wide = ir.VectorType(_INT32, WIDTH), ir.VectorType(_INT64, WIDTH)

    def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
        x = builder.zext(builder.bitcast(x, narrow), wide)
        y = builder.zext(_spread(context, builder, y, low, Lanes(types.int32)), wide)
        return builder.or_(builder.shl(x, wide([32] * WIDTH)), y)

    return _lowering(Lanes(types.int64), (high, low), emit)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` where the mask is true, and `b` elsewhere."""
    lanes = a if isinstance(a, Lanes) else b

    def emit(context: Any, builder: Any, chosen: Any, x: Any, y: Any) -> Any:
        x, y = _spread(context, builder, x, a, lanes), _spread(context, builder, y, b, lanes)
        return builder.select(chosen, x, y)

    return _lowering(lanes, (mask, a, b), emit)


# Across lanes.


def _reduction(operation: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, vector: Any) -> Any:
            while half := vector.type.count // 2:
                low = _shuffle(builder, vector, vector, list(range(half)))
                high = _shuffle(builder, vector, vector, list(range(half, 2 * half)))
                vector = operation(builder, low, high)
            return builder.extract_element(vector, _INT32(0))

        return _lowering(lanes.dtype, (lanes,), emit)

    return reduce


lowest = _reduction(_choice("<"))
highest = _reduction(_choice(">"))
total = _reduction(ir.IRBuilder.fadd)


@intrinsic
def three_sums(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """A vector of three lanes. Folding the sums together takes half the steps of each alone."""

    def emit(context: Any, builder: Any, *vectors: Any) -> Any:
        def fold(a: Any, b: Any, low: list[int], step: int) -> Any:
            high = [lane + step for lane in low]
            return builder.fadd(_shuffle(builder, a, b, low), _shuffle(builder, a, b, high))

        a, b, c = (fold(each, each, list(range(8)), 8) for each in vectors)
        pairs = [0, 2, 8, 10, 4, 6, 12, 14]  # as x86 adds neighbours
        both = fold(fold(a, b, pairs, 1), fold(c, c, pairs, 1), pairs, 1)
        return fold(both, both, [0, 1, 2], 4)

    return _lowering(Lanes(x.dtype, 3), (x, y, z), emit)


@intrinsic
def lane(typing: Any, lanes: Any, position: Any) -> Any:
    """One value of a vector."""
    return _lowering(
        lanes.dtype, (lanes, position), lambda _, builder, *values: builder.extract_element(*values)
    )


def picker(order: Iterable[int]) -> Any:
    """Makes `pick(a, b)`, which takes these lanes of two vectors laid end to end."""
    picked = list(order)

    @intrinsic
    def pick(typing: Any, a: Any, b: Any) -> Any:
        return _lowering(b, (a, b), lambda _, builder, x, y: _shuffle(builder, x, y, picked))

    return pick


# shift(before, lanes) moves every value up a lane. The last of `before` fills the first.
shift = picker(range(WIDTH - 1, 2 * WIDTH - 1))


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with a bit per lane. `found &= found - 1` clears the first."""

    def emit(context: Any, builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(WIDTH)), _INT64)

    return _lowering(types.int64, (mask,), emit)


@intrinsic
def first(typing: Any, found: Any) -> Any:
    """The first lane that is set in a result of `bits`."""
    return _lowering(
        types.int64, (found,), lambda _, builder, value: builder.cttz(value, cgutils.true_bit)
    )

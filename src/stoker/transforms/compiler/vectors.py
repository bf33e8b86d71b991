"""Vectors of `LANES` numbers for kernels, which LLVM maps onto the processor's own.

They support + - * / & and >>, with a vector on the left and a vector or a number on the right.
A vector holds int32, float32 or float64.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stoker.transforms.compiler.layout import LANES, TILE
from stoker.transforms.compiler.memory import I8, I32, I64


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        super().__init__(f"Vector({element})")
        self.element = element


INTS, FLOATS, DOUBLES = Vector(types.int32), Vector(types.float32), Vector(types.float64)


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = context.get_value_type(vector)(None)
    first = builder.insert_element(
        blank, context.cast(builder, value, kind, vector.element), I32(0)
    )
    return _shuffle(builder, first, blank, [0] * LANES)


def _define(operation: Any, on_ints: str, on_floats: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(operation, Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, other = signature.args
        instruction = getattr(builder, on_ints if vector == INTS else on_floats)
        return instruction(args[0], _spread(context, builder, args[1], other, vector))


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "sdiv", "fdiv")
_define(operator.rshift, "ashr", "")
_define(operator.and_, "and_", "")


def _load(builder: Any, address: Any, count: int) -> Any:
    return builder.load(builder.inttoptr(address, ir.VectorType(I8, count).as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


@intrinsic
def ints(typing: Any, value: Any) -> Any:
    """A number in every lane, or a float vector cut towards zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value in (FLOATS, DOUBLES):
            return builder.fptosi(args[0], context.get_value_type(INTS))
        return _spread(context, builder, args[0], value, INTS)

    return INTS(value), generate


def _conversion(kind: Vector) -> Any:
    @intrinsic
    def convert(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.sitofp(args[0], context.get_value_type(kind))

        return kind(INTS), generate

    return convert


floats, doubles = _conversion(FLOATS), _conversion(DOUBLES)


@intrinsic
def fma(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """`first * second + third`, rounded once. `first` is a float vector or a double."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "llvm.fma.f64"
        if first == FLOATS:
            name = f"llvm.fma.v{LANES}f32"
            pairs = zip(args, signature.args, strict=True)
            args = [_spread(context, builder, value, kind, FLOATS) for value, kind in pairs]
        kind = ir.FunctionType(args[0].type, [args[0].type] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return (FLOATS(first, second, third) if first == FLOATS else first(*[first] * 3)), generate


@intrinsic
def load_bytes(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(_load(builder, args[0], LANES), context.get_value_type(INTS))

    return INTS(types.int64), generate


def _loader(kind: Vector) -> Any:
    @intrinsic
    def load(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], context.get_value_type(kind).as_pointer())
            return builder.load(pointer, align=1)

        return kind(types.int64), generate

    return load


load_ints, load_floats, load_doubles = _loader(INTS), _loader(FLOATS), _loader(DOUBLES)


@intrinsic
def gather(typing: Any, address: Any, offsets: Any) -> Any:
    """For each offset, the four bytes from there on. The first is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide, words = ir.VectorType(I64, LANES), args[1].type
        first = builder.insert_element(wide(None), args[0], I32(0))
        start = _shuffle(builder, first, first, [0] * LANES)
        pointers = ir.VectorType(I32.as_pointer(), LANES)
        places = builder.inttoptr(builder.add(start, builder.sext(args[1], wide)), pointers)
        every = ir.VectorType(ir.IntType(1), LANES)([1] * LANES)
        kind = ir.FunctionType(words, [pointers, I32, every.type, words])
        name = f"llvm.masked.gather.v{LANES}i32.v{LANES}p0"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [places, I32(1), every, words(None)])

    return INTS(types.int64, INTS), generate


@intrinsic
def store_bytes(typing: Any, address: Any, vector: Any) -> Any:
    """Store integers as bytes, clipped to 0..255."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[1]
        for name, bound in (("smax", 0), ("smin", 255)):
            kind = ir.FunctionType(value.type, [value.type] * 2)
            clip = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}i32")
            value = builder.call(clip, [value, value.type([bound] * LANES)])
        _store(builder, args[0], builder.trunc(value, ir.VectorType(I8, LANES)))

    return types.void(types.int64, INTS), generate


@intrinsic
def store_floats(typing: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store(builder, *args)

    return types.void(types.int64, FLOATS), generate


@intrinsic(prefer_literal=True)
def copy_bytes(typing: Any, source: Any, step: Any, target: Any) -> Any:
    """Copy `LANES` bytes that lie `step` apart. The step is a literal, and may be negative."""
    if not isinstance(step, types.IntegerLiteral):
        return None
    places = [lane * step.literal_value for lane in range(LANES)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        span = _load(builder, builder.add(args[0], I64(min(places))), abs(places[1]) * LANES)
        _store(builder, args[2], _shuffle(builder, span, span, [p - min(places) for p in places]))

    return types.void(types.int64, step, types.int64), generate


@intrinsic
def transpose_tile(typing: Any, source: Any, row: Any, last: Any, target: Any, out_row: Any) -> Any:
    """Turn a square of bytes. Rows past number `last` are not read; that row stands in for them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, row, last, target, out_row = args
        rows = []
        for number in map(I64, range(TILE)):
            clamped = builder.select(builder.icmp_signed("<", number, last), number, last)
            rows.append(_load(builder, builder.add(source, builder.mul(clamped, row)), TILE))
        # Zipping row i with row i + 8, four times over, is a transposition.
        half = TILE // 2
        zipped = [place for lane in range(TILE) for place in (lane, lane + TILE)]
        for _ in range(4):
            rows = [
                _shuffle(builder, rows[i], rows[i + half], order)
                for i in range(half)
                for order in (zipped[:TILE], zipped[TILE:])
            ]
        for index, value in enumerate(rows):
            _store(builder, builder.add(target, builder.mul(I64(index), out_row)), value)

    return types.void(*[types.int64] * 5), generate

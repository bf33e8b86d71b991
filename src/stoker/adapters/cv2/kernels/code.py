"""Writes a kernel's instructions, with Python's operators on numbers and vectors of numbers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

U8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def _binary(on_ints: str, on_floats: str = "") -> Callable[..., "Value"]:
    def operator(self: "Value", other: Any) -> "Value":
        instruction = getattr(self.builder, on_floats if self.is_float else on_ints)
        return self.derived(instruction(self.inner, self.like(other).inner))

    return operator


class Value:
    """A number or a vector in a kernel. Bytes are unsigned, and other integers are signed.

    The right side of an operator may be a Python number, or one number for all of a vector's lanes.
    """

    def __init__(self, builder: Any, inner: Any) -> None:
        self.builder, self.inner = builder, inner
        #: None for a single number.
        self.lanes: Any = getattr(inner.type, "count", None)
        self.element = inner.type.element if self.lanes else inner.type
        self.is_float = self.element in (F32, F64)

    __add__, __sub__ = _binary("add", "fadd"), _binary("sub", "fsub")
    __mul__, __truediv__ = _binary("mul", "fmul"), _binary("sdiv", "fdiv")
    __rshift__, __and__, __or__ = _binary("ashr"), _binary("and_"), _binary("or_")

    def derived(self, inner: Any) -> "Value":
        return Value(self.builder, inner)

    def like(self, other: Any) -> "Value":
        """`other` in this value's type. A list gives a number for each lane."""
        if not isinstance(other, Value):
            is_spread = self.lanes and not isinstance(other, list)
            return self.derived(self.inner.type([other] * self.lanes if is_spread else other))
        return other.spread(self.lanes) if self.lanes and not other.lanes else other

    def spread(self, lanes: int) -> "Value":
        blank = ir.VectorType(self.element, 1)(None)
        first = self.builder.insert_element(blank, self.inner, I32(0))
        return self.derived(first).pick([0] * lanes)

    def pick(self, order: Iterable[int], second: "Value | None" = None) -> "Value":
        """These lanes, counted on through a second vector of the same type."""
        places = list(order)
        mask = ir.VectorType(I32, len(places))(places)
        return self.derived(self.builder.shuffle_vector(self.inner, (second or self).inner, mask))

    def compare(self, relation: str, other: Any) -> "Value":
        name = "icmp_unsigned" if self.element == U8 else "icmp_signed"
        instruction = getattr(self.builder, "fcmp_ordered" if self.is_float else name)
        return self.derived(instruction(relation, self.inner, self.like(other).inner))

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        other = self.like(otherwise).inner
        return self.derived(self.builder.select(condition.inner, self.inner, other))

    def at_least(self, other: Any) -> "Value":
        return self.where(self.compare(">", other), other)

    def at_most(self, other: Any) -> "Value":
        return self.where(self.compare("<", other), other)

    def to(self, element: Any) -> "Value":
        """Floats become integers by cutting towards zero, and integers lose their high bits."""
        if self.is_float:
            name = "fptrunc" if element == F32 else "fptosi"
        elif element in (F32, F64):
            name = "uitofp" if self.element == U8 else "sitofp"
        elif element.width < self.element.width:
            name = "trunc"
        else:
            name = "zext" if self.element == U8 else "sext"
        return self.derived(getattr(self.builder, name)(self.inner, _type(element, self.lanes)))

    def bits_as(self, element: Any, lanes: int | None = None) -> "Value":
        return self.derived(self.builder.bitcast(self.inner, _type(element, lanes)))

    def apply(self, function: str, *others: Any) -> "Value":
        """One of LLVM's functions on a vector of floats: "floor", "rint" or "fma"."""
        return self.call(f"llvm.{function}.v{self.lanes}{self.element.intrinsic_name}", *others)

    def call(self, name: str, *others: Any) -> "Value":
        """An intrinsic whose arguments and result are all of this type."""
        arguments = [self.inner, *(self.like(other).inner for other in others)]
        kind = ir.FunctionType(self.inner.type, [self.inner.type] * len(arguments))
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return self.derived(self.builder.call(function, arguments))

    def load(self, element: Any, lanes: int | None = None) -> "Value":
        """What lies at this address."""
        pointer = self.builder.inttoptr(self.inner, _type(element, lanes).as_pointer())
        return self.derived(self.builder.load(pointer, align=1))

    def store(self, value: "Value") -> None:
        pointer = self.builder.inttoptr(self.inner, value.inner.type.as_pointer())
        self.builder.store(value.inner, pointer, align=1)

    def copy_from(self, source: "Value", size: "Value") -> None:
        """Copy `size` bytes to this address."""
        places = [self.builder.inttoptr(each.inner, U8.as_pointer()) for each in (self, source)]
        copy = self.builder.module.declare_intrinsic("llvm.memcpy", [places[0].type] * 2 + [I64])
        self.builder.call(copy, [*places, size.inner, ir.IntType(1)(0)])


def _type(element: Any, lanes: int | None) -> Any:
    return ir.VectorType(element, lanes) if lanes else element


def vector_of(numbers: list[Value]) -> Value:
    builder = numbers[0].builder
    vector = ir.VectorType(numbers[0].element, len(numbers))(None)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number.inner, I32(lane))
    return Value(builder, vector)


def when(condition: Value) -> Any:
    return condition.builder.if_then(condition.inner)


@contextmanager
def loop(stop: Value, step: int = 1, start: Any = 0) -> Iterator[Value]:
    """As `for index in range(start, stop, step)`."""
    builder, before = stop.builder, stop.builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = stop.derived(builder.phi(I64))
    index.inner.add_incoming(stop.like(start).inner, before)
    builder.cbranch(index.compare("<", stop).inner, body, after)
    builder.position_at_end(body)
    yield index
    index.inner.add_incoming((index + step).inner, builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def in_blocks(count: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Two loops, as (index, lanes): over whole blocks, and then over the rest, one at a time."""
    whole = count & -lanes
    with loop(whole, lanes) as index:
        yield index, lanes
    with loop(count, start=whole) as index:
        yield index, 1


def load_channels(address: Value, channels: int, lanes: int) -> list[Value]:
    pixels = address.load(U8, channels * lanes)
    return [pixels.pick(range(channel, channels * lanes, channels)) for channel in range(channels)]


def store_channels(address: Value, planes: list[Value]) -> None:
    """For up to four planes."""
    count, lanes = len(planes), planes[0].lanes or 1
    first, second, third, fourth = (planes * 4)[:4]
    low, high = first.pick(range(2 * lanes), second), third.pick(range(2 * lanes), fourth)
    address.store(low.pick((c * lanes + x for x in range(lanes) for c in range(count)), high))

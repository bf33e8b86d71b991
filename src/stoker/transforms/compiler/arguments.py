"""The intrinsics that read and write a routine's arguments. See `kernels.arguments`."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, get_args, get_origin

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stoker.transforms.compiler.layout import MAX_KERNEL_WORDS, word_count
from stoker.transforms.compiler.memory import ARGUMENTS, I64


@cache
def _numba_type(annotation: Any) -> Any:
    """Integers, enums and the addresses of routines are all int64."""
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types(list(map(_numba_type, get_args(annotation))))
    if hasattr(annotation, "_fields"):
        fields = list(map(_numba_type, annotation.__annotations__.values()))
        return types.BaseTuple.from_types(fields, annotation)
    return {float: types.float64, bool: types.boolean}.get(annotation, types.int64)


def _count(kind: Any) -> int:
    return sum(map(_count, kind)) if isinstance(kind, types.BaseTuple) else 1


def _load(context: Any, builder: Any, kind: Any, words: Any, places: Iterator[int]) -> Any:
    if isinstance(kind, types.BaseTuple):
        fields = [_load(context, builder, field, words, places) for field in kind]
        return context.make_tuple(builder, kind, fields)
    word = builder.load(builder.gep(words, [I64(next(places))]))
    return context.cast(builder, word, types.float64, kind)


def _doubles(context: Any, builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for field, part in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
            yield from _doubles(context, builder, field, part)
    else:
        number = kind.dtype if isinstance(kind, types.EnumMember) else kind
        yield context.cast(builder, value, number, types.float64)


@intrinsic
def unpack(typing: Any, declaration: Any, words: Any) -> Any:
    """The arguments that `words` points at, as an instance of their class."""
    kind = _numba_type(declaration.instance_class)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, kind, args[1], count())

    return kind(declaration, ARGUMENTS), generate


@intrinsic
def skip(typing: Any, words: Any, n_words: Any) -> Any:
    """A pointer to a later word."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return ARGUMENTS(ARGUMENTS, types.int64), generate


@intrinsic
def write_call(typing: Any, address: Any, kernel: Any, arguments: Any) -> Any:
    """Write a kernel's address and its arguments, at an address that `append` gave."""
    expected = word_count(arguments.instance_class)
    if not _count(arguments) == expected <= MAX_KERNEL_WORDS:
        raise TypeError(f"{arguments} does not fit its declaration, or a kernel call")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = builder.inttoptr(args[0], context.get_value_type(ARGUMENTS))
        first = context.cast(builder, args[1], types.int64, types.float64)
        for place, word in enumerate([first, *_doubles(context, builder, arguments, args[2])]):
            builder.store(word, builder.gep(words, [I64(place)]))

    return types.void(types.int64, types.int64, arguments), generate

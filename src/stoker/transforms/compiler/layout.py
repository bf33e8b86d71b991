"""The sizes that kernels and intrinsics agree on."""

from typing import Any, get_args, get_origin

#: The numbers in a vector.
LANES = 32
#: The side of the square of bytes that `transpose_tile` turns.
TILE = 16
#: Of one kernel call: its address and its arguments, as doubles.
OPERATION_BYTES = 16 * 8
#: The most words that a kernel's arguments can take.
MAX_KERNEL_WORDS = OPERATION_BYTES // 8 - 1


def word_count(declaration: Any) -> int:
    """How many words the arguments of this class take."""
    if get_origin(declaration) is tuple:
        return sum(map(word_count, get_args(declaration)))
    is_nested = hasattr(declaration, "_fields")
    return sum(map(word_count, declaration.__annotations__.values())) if is_nested else 1

"""Named arguments for steps and kernels.

A routine gets its arguments as `words`, a pointer to doubles. It declares them once, as a
NamedTuple whose fields are numbers, routines, or tuples of those. Python writes such a tuple with
`flatten`, compiled code with `write_call`, and the routine reads it with `unpack`.
"""

from typing import Any, NamedTuple

from stoker.transforms.compiler.deferred import names_of
from stoker.transforms.kernels.native import Routine

__getattr__ = names_of("arguments")


class ViewArgs(NamedTuple):
    """The arguments of the interpreter's `VIEW`, which crops and flips without moving a pixel."""

    top: int
    left: int
    height: int
    width: int
    #: 1, or -1 to go backwards from the first row or column.
    y_direction: int
    x_direction: int


def flatten(arguments: tuple[Any, ...]) -> list[float | Routine]:
    """The values in nested tuples, one for each word. None is 0."""
    values: list[float | Routine] = []
    for value in arguments:
        if isinstance(value, tuple):
            values += flatten(value)
        else:
            values.append(value or 0)
    return values

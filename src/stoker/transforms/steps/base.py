"""The steps of a program, and what their lowerings share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from stoker.fallback import NotKnown, need
from stoker.transforms.compiler.layout import MAX_KERNEL_WORDS
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import flatten, unpack
from stoker.transforms.kernels.draws import rand
from stoker.transforms.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.transforms.kernels.native import Routine, memmove
from stoker.transforms.operations import Maybe, Operation, Range

#: Sizes and counts stay under this, so that no product of two overflows.
MAX_SIZE = 2**20


# Not frozen, as one is made for each edit of an image, and that would take four times as long.
@dataclass(slots=True, unsafe_hash=True)
class Step:
    routine: Routine
    #: The NamedTuple that the routine unpacks. It holds the kernels that the routine may call.
    arguments: tuple[Any, ...]
    random: bool = False
    #: The most kernel calls that it writes.
    max_calls: int = 1
    #: Whether it may make the image smaller, so that its result is worth caching.
    shrinks: bool = False
    keeps_channels: bool = True
    #: False if the user's code may have drawn its arguments.
    repeats: bool = True
    #: Whether its bytes may differ from the library's, by one level.
    approximate: bool = False
    #: Whether it only moves pixels, so that it can't enlarge an earlier difference.
    only_moves: bool = False
    #: Whether it edits the finished output in place.
    edits_output: bool = False
    #: What its arguments point into.
    memory: Any = field(default=None, repr=False, compare=False)
    _words: list[float] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def values(self) -> list[float | Routine]:
        return flatten(self.arguments)

    @property
    def n_bytes(self) -> int:
        return 8 * (2 + len(self.values))

    def words(self) -> list[float]:
        """The routine's address, the step's length in bytes, and the arguments."""
        if self._words is None:
            numbers = [
                value.address if isinstance(value, Routine) else value for value in self.values
            ]
            self._words = [self.routine.address, 8 * (2 + len(numbers)), *numbers]
        return self._words


@singledispatch
def lower(operation: Operation, form: Form) -> Step:
    """The step for an operation on images of this form.

    Raises NotKnown for parameters that the kernels don't cover. An adapter need not check those.
    """
    raise NotKnown(f"{operation!r} is not an operation that stoker has a step for")


@step
def _copy_call(draft: Any, words: Any) -> None:
    memmove(append(draft), draft.step - OPERATION_BYTES, OPERATION_BYTES)


def fixed_step(kernel: Routine, arguments: tuple[Any, ...] = (), **traits: Any) -> Step:
    """A step that calls a kernel with the same arguments for each image, and keeps its size."""
    values = flatten(arguments)
    return Step(_copy_call, (kernel, *values, *[0] * (MAX_KERNEL_WORDS - len(values))), **traits)


class _BranchArgs(NamedTuple):
    limit: float
    #: The length of the steps that are skipped unless the draw is under the limit.
    n_bytes: int


@step
def _branch(draft: Any, words: Any) -> None:
    args = unpack(_BranchArgs, words)
    if rand(draft.state) >= args.limit:
        draft.step += args.n_bytes


def branch_step(operation: Maybe, steps: Sequence[Step]) -> Step:
    """The step that goes before those of a `Maybe`, and skips them at random."""
    limit = np.float32(operation.p)
    limit = np.nextafter(limit, np.float32(2)) if operation.or_equal else limit
    args = _BranchArgs(float(limit), sum(step.n_bytes for step in steps))
    return Step(_branch, args, random=True, max_calls=0, only_moves=True)


class OptionalRange(NamedTuple):
    """A `Range | None`, as a routine reads it."""

    given: bool
    low: float
    high: float


def optional_range(bounds: Range | None) -> OptionalRange:
    return OptionalRange(True, *ordered(bounds)) if bounds else OptionalRange(False, 0, 0)


def ordered(bounds: Range) -> Range:
    low, high = bounds
    need(low <= high, "a range runs backwards")
    return Range(low, high)


def check_sizes(*sizes: int, least: int = 1) -> None:
    for size in sizes:
        if type(size) is not int or not least <= size < MAX_SIZE:
            raise NotKnown(f"{size!r} is not a whole number from {least} to {MAX_SIZE - 1}")


def checked_fill(fill: Sequence[int]) -> tuple[int, int, int]:
    red, green, blue = fill
    need(all(0 <= level <= 255 for level in fill), "its fill is not a colour")
    return red, green, blue

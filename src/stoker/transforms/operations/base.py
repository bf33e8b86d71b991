"""The base class of operations, and the operations that hold others."""

from dataclasses import dataclass
from typing import NamedTuple

#: A byte for each of three channels. A grey image uses the first.
Colour = tuple[int, int, int]


class Range(NamedTuple):
    """The bounds of a uniform draw."""

    low: float
    high: float


@dataclass(frozen=True)
class Operation:
    """Something that is done to one image."""


@dataclass(frozen=True)
class Maybe(Operation):
    """Applies its operations if `torch.rand(1) < p`, or `<= p` with `or_equal`."""

    p: float
    operations: tuple[Operation, ...]
    or_equal: bool = False


@dataclass(frozen=True, eq=False)
class Nested(Operation):
    """A transform inside a pipeline. Its own library's adapter translates it."""

    transform: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nested) and other.transform is self.transform

    def __hash__(self) -> int:
        return id(self.transform)

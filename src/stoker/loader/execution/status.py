"""Shared memory in which a worker shows what it is doing, readable when it hangs or is dead."""

from collections.abc import Iterator
from typing import Any

#: Cells that the main process writes: the first job that is still wanted, and whether to stop.
WANTED_FROM, STOP = 0, 1
#: Cells that the worker writes: whether it heeds the stack signal and whether it is set up, then
#: one for each of its threads.
GIVES_STACK, READY, FIRST_THREAD = 2, 3, 4
#: A thread's cell holds a job's serial above this many bits, and below them the sample's position
#: plus one, or zero for the batch as a whole. An idle thread's cell is zero.
POSITION_BITS = 28


def size(threads: int) -> int:
    return FIRST_THREAD + 1 + threads


def cells_of(shared: Any) -> Any:
    """A view that is quicker to write to than a ctypes array."""
    return memoryview(shared).cast("B").cast("q")


def in_progress(cells: Any) -> Iterator[tuple[int, int | None]]:
    """For each busy thread: the job's serial, and the sample's position."""
    for cell in cells[FIRST_THREAD:]:
        if cell:
            serial, place = divmod(cell, 1 << POSITION_BITS)
            yield serial, place - 1 if place else None

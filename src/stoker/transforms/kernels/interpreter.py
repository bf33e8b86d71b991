"""Runs a fused pipeline in two phases.

Drawing goes through the images in order, as torch's generator requires, and touches no pixel: each
step of the program writes down operations, with its random choices made. Rendering then carries
them out, on any thread and in any order.

A program is doubles: for each step its routine's address, its length and its arguments; then 0.
An operation is `OPERATION_BYTES` of doubles: a kernel's address or `VIEW`, and its arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.transforms.compiler.layout import OPERATION_BYTES
from stoker.transforms.kernels import native
from stoker.transforms.kernels.native import (
    Routine,
    call,
    claim,
    doubles_at,
    entry,
    helper,
    int64s_at,
    memmove,
    put,
)
from stoker.transforms.kernels.picture import (
    CACHED_INTERLEAVED,
    FOR_PILLOW,
    INTERLEAVED,
    JOB,
    JPEG,
    SLACK,
    compact,
    job_at,
    picture_at,
    replace,
    task,
)

END = 0
#: Crop and flip, moving no pixel. Arguments: first row, first column, height, width, and the
#: direction (1 or -1) of each axis.
VIEW = 1
#: Larger images go the ordinary way, where running out of memory is an exception.
MAX_PIXELS = 2**28
_JOB_BYTES = JOB.itemsize

#: An image while it is drawn for: its size so far, the generator's `state`, where its next
#: operation and the next step are, and whether torchvision would raise or do something else.
DRAFT = native.record("height", "width", "state", "operation", "step", "failed")
_NEXT_OPERATION = (DRAFT.names or ()).index("operation")
_draft_at = native.record_at(DRAFT)


def step(function: Callable[..., Any]) -> Routine:
    """A step `function(draft, arguments)`. It draws, and writes operations with `append`."""
    return Routine(function, DRAFT, native.ARGUMENTS)


@helper
def append(draft: Any) -> int:
    """The address at which to `put` the next operation."""
    draft.operation += OPERATION_BYTES
    return draft.operation - OPERATION_BYTES


@entry(nogil=False)
def draw(jobs: int, count: int, program: int, state: int, operations: int) -> int:
    """Draw for each job, and say whether all went well. `operations` has room for a draft too."""
    draft = _draft_at(operations)
    draft.state, draft.operation, draft.failed = state, operations + OPERATION_BYTES, False
    for number in range(count):
        job = job_at(jobs + number * _JOB_BYTES)
        job.operations, draft.step = draft.operation, program + job.start
        draft.height, draft.width = job.height, job.width
        while doubles_at(draft.step)[0]:
            words, arguments = doubles_at(draft.step), doubles_at(draft.step + 16)
            draft.step += int(words[1])
            call(int(words[0]), draft, arguments)
            if draft.failed or not 0 < draft.height * draft.width <= MAX_PIXELS:
                return False
        put(append(draft), (END,))
        job.out_height, job.out_width = draft.height, draft.width
    return True


def only_writes(operations: Any) -> bool:
    """Whether all that was drawn for the first job is to write its output."""
    return bool(operations.view(float)[2 * OPERATION_BYTES // 8] == END)


def calls_before_writing(operations: Any) -> Any:
    """What was drawn for a lone job, without the draft, the call that writes, and the end."""
    words = operations.view(np.int64)
    end = int(words[_NEXT_OPERATION]) - operations.ctypes.data
    return operations[OPERATION_BYTES : end - 2 * OPERATION_BYTES]


@entry(nogil=False)
def place(jobs: int, count: int, out: int, size: int) -> int:
    """Lay the outputs end to end, and count the sources' pixels. 0 if the outputs' sizes differ."""
    first, pixels = job_at(jobs), 0
    for number in range(count):
        job = job_at(jobs + number * _JOB_BYTES)
        if job.out_height != first.out_height or job.out_width != first.out_width:
            return 0
        job.out = out + number * size
        pixels += job.height * job.width
    return pixels


@entry(nogil=True)
def for_each(routine: int, jobs: int, count: int, counter: int, picture: int) -> int:
    """Do a task for jobs that no other thread has claimed, and count those that fail."""
    number, failures = claim(counter), 0
    while number < count:
        job = job_at(jobs + number * _JOB_BYTES)
        call(routine, picture_at(picture), job)
        failures += job.failed != 0
        number = claim(counter)
    return failures


@helper
def _crop_has_slack(picture: Any, first: Any, size: int) -> bool:
    """Whether the first operation is a crop that the rest of the image gives slack to."""
    if first[0] != VIEW or first[5] != 1 or first[6] != 1:
        return False
    start = first[1] * picture.row + first[2] * picture.step
    span = (first[3] - 1) * picture.row + first[4] * picture.step
    return start >= SLACK and start + span + (picture.channels - 1) * picture.plane <= size - SLACK


@task
def render(picture: Any, job: Any) -> None:
    operation = job.operations
    if job.kind == FOR_PILLOW:
        job.failed = True
        return
    if job.kind == JPEG:
        first = doubles_at(operation)
        job.top, job.left, job.part_height, job.part_width = 0, 0, job.height, job.width
        if first[0] == VIEW and first[5] == first[6] == 1:
            job.top, job.left = first[1], first[2]
            job.part_height, job.part_width = first[3], first[4]
            operation += OPERATION_BYTES
        call(int64s_at(job.decoder)[0], picture, job)
        if job.failed:
            return
    else:
        size = job.height * job.width * job.channels
        replace(picture, job.height, job.width, job.channels)
        if (job.kind in (INTERLEAVED, CACHED_INTERLEAVED)) and job.channels > 1:
            picture.row, picture.step, picture.plane = job.width * job.channels, job.channels, 1
        if job.kind <= CACHED_INTERLEAVED or _crop_has_slack(picture, doubles_at(operation), size):
            picture.address = job.address
        else:
            memmove(picture.address, job.address, size)
    picture.out, picture.failed = job.out, False
    while True:
        words = doubles_at(operation)
        if words[0] == END:
            job.failed = picture.failed
            return
        if words[0] == VIEW:
            picture.address += int(words[1]) * picture.row + int(words[2]) * picture.step
            picture.height, picture.width = words[3], words[4]
            picture.row *= int(words[5])
            picture.step *= int(words[6])
        else:
            compact(picture)
            call(int(words[0]), picture, doubles_at(operation + 8))
        operation += OPERATION_BYTES

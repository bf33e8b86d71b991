"""What bytecode does with the results of its calls."""

import dis
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType, FrameType
from typing import Any


def drops_result(frame: FrameType, method: str) -> bool:
    """Whether the frame is in a statement that only calls the method, such as `image.load()`."""
    return frame.f_lasti in _dropped(frame.f_code, method)


def assigns_in_place(code: CodeType) -> bool:
    """Whether it has `a += b`, or `a[b] = c` with other than a constant string for `b`."""
    return any(
        step.opname == "STORE_SLICE"
        or (step.opname == "STORE_SUBSCR" and type(_constant(key)) is not str)
        or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
        for key, step in pairwise(dis.get_instructions(code))
    )


def first_constants(code: CodeType, name: str) -> list[tuple[Any, ...]]:
    """For each use of a method or a function, the constants that its arguments start with."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL"]
    return [
        tuple(takewhile(lambda value: value is not None, map(_constant, steps[at + 1 :])))
        for at, step in enumerate(steps)
        if step.opcode in dis.hasname and step.argval == name
    ]


def _constant(step: dis.Instruction) -> Any:
    return step.argval if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None


@lru_cache(maxsize=256)
def _dropped(code: CodeType, method: str) -> frozenset[int]:
    """The offsets inside such calls. With other instructions than these there are none."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    return frozenset(
        offset
        for load, call, after in zip(steps, steps[1:], steps[2:], strict=False)
        if load.opname in ("LOAD_METHOD", "LOAD_ATTR") and load.argval == method
        if call.opname == "CALL" and not call.arg and after.opname == "POP_TOP"
        for offset in range(load.offset + 2, after.offset, 2)
    )

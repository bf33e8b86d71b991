"""What a frame's bytecode does with the result of the call that it is making."""

import dis
from functools import lru_cache
from types import CodeType, FrameType


def drops_result(frame: FrameType, method: str) -> bool:
    """Whether the frame is in a statement that only calls the method, such as `image.load()`."""
    return frame.f_lasti in _dropped(frame.f_code, method)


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

"""A stack frame as it is saved, and the line of the user's that is running."""

import sys
from collections.abc import Container
from inspect import unwrap
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple

from stoker.inspection.code import library_path, short_path


class SavedFrame(NamedTuple):
    file: str
    line: int
    #: Qualified: `ElasticWarp.__call__`.
    function: str
    first_line: int
    #: The class of the object being called, which a shared `forward` doesn't tell.
    owner: str = ""
    #: Whether that object only calls a list of steps, as Compose does.
    is_pipeline: bool = False
    #: What its adapter saw in it. In the user's own frame, the library that decodes video there.
    note: str = ""


#: Outermost frame first.
Stack = tuple[SavedFrame, ...]
#: Marks the point in a stack where the collate function is called.
COLLATE = SavedFrame("<loader>", 0, "collate", 0)


def call_key(stack: Stack, depth: int) -> str:
    """Names the function at this depth, as called from one line."""
    frame = stack[depth]
    return f"{frame.file}:{frame.first_line}<{stack[depth - 1].line if depth else 0}"


def line_of(frame: FrameType) -> int:
    """The jump at the end of a loop has no line of its own, and gets the last one before it."""
    if frame.f_lineno:
        return frame.f_lineno
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno


def running_calls() -> set[tuple[CodeType, int]]:
    """The code and instruction of each frame on this thread's stack."""
    return {(frame.f_code, frame.f_lasti) for frame, _ in walk_stack(sys._getframe(1))}


def methods_of(value: object) -> set[CodeType]:
    members = (member for kind in type(value).__mro__ for member in vars(kind).values())
    functions = (unwrap(member) for member in members if isinstance(member, FunctionType))
    return {function.__code__ for function in functions if isinstance(function, FunctionType)}


def calling_line(outside: Container[CodeType] = ()) -> tuple[str, int] | None:
    """The file and number of the nearest line of the user's own on the stack, outside this code."""
    frame: FrameType | None = sys._getframe(1)
    fallback = None
    while frame is not None:
        file = frame.f_code.co_filename
        library = library_path(file)
        if frame.f_code in outside:
            pass
        elif library is None or library == "stoker/api/demo.py":
            return file, frame.f_lineno
        elif not fallback and not library.startswith(("stoker/record/", "stoker/api/", "torch/")):
            fallback = file, frame.f_lineno
        frame = frame.f_back
    return fallback


def calling_place(outside: Container[CodeType] = ()) -> str:
    """The same, as `train.py:41`."""
    line = calling_line(outside)
    return f"{short_path(line[0])}:{line[1]}" if line else "loader"

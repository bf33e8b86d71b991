"""A stack frame as it is saved, and whose code it is."""

import os
import sys
import sysconfig
from functools import cache
from types import FrameType
from typing import NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep


class Frame(NamedTuple):
    file: str
    line: int
    #: Qualified: `ElasticWarp.__call__`.
    function: str
    first_line: int
    #: The class of the object being called, which a shared `forward` doesn't tell.
    owner: str = ""
    #: Whether that object only calls a list of steps, as Compose does.
    is_pipeline: bool = False


#: Outermost frame first.
Stack = tuple[Frame, ...]
#: Stands in a stack where the collate function is called.
COLLATE = Frame("<loader>", 0, "collate", 0)


@cache
def library_path(file: str) -> str | None:
    """A library's file as `PIL/Image.py`, or None for the user's own code."""
    for folder in ("site-packages", "dist-packages"):
        _, found, rest = file.rpartition(os.sep + folder + os.sep)
        if found:
            return rest.replace(os.sep, "/")
    for root, prefix in ((PACKAGE, "stoker/"), (_STDLIB, "")):
        if file.startswith(root):
            return prefix + file.removeprefix(root).replace(os.sep, "/")
    return file if file.startswith(("<frozen", "<loader")) else None


def short_path(file: str) -> str:
    return library_path(file) or os.path.basename(file)


def calling_line() -> tuple[str, int] | None:
    """The file and number of the nearest line of the user's own on the stack."""
    frame: FrameType | None = sys._getframe(1)
    fallback = None
    while frame is not None:
        file = frame.f_code.co_filename
        library = library_path(file)
        if library is None or library == "stoker/api/demo.py":
            return file, frame.f_lineno
        if not fallback and not library.startswith(("stoker/record/", "stoker/api/", "torch/")):
            fallback = file, frame.f_lineno
        frame = frame.f_back
    return fallback


def calling_place() -> str:
    """The same, as `train.py:41`."""
    line = calling_line()
    return f"{short_path(line[0])}:{line[1]}" if line else "loader"

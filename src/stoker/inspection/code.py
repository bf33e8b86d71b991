"""Tells the user's source files from those of libraries. Imports neither torch nor NumPy."""

import gc
import os
import sys
import sysconfig
import threading
from functools import cache, partial
from types import FrameType, MethodType
from typing import Any

#: The folder of stoker's own source, which an editable install leaves outside `site-packages`.
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_INSTALL_FOLDERS = tuple(os.sep + name + os.sep for name in ("site-packages", "dist-packages"))


@cache
def library_path(file: str) -> str | None:
    """A library's file as `PIL/Image.py`, or None for the user's own code.

    The standard library and stoker count as libraries.
    """
    for folder in _INSTALL_FOLDERS:
        _, found, rest = file.rpartition(folder)
        if found:
            return rest.replace(os.sep, "/")
    for root, prefix in ((PACKAGE, "stoker/"), (_STDLIB, "")):
        if file.startswith(root):
            return prefix + file.removeprefix(root).replace(os.sep, "/")
    return file if file.startswith(("<frozen", "<loader")) else None


def is_user_file(file: str) -> bool:
    """Whether the file is the user's own: not a package's, the standard library's or stoker's."""
    return library_path(file) is None


def short_path(file: str) -> str:
    """For messages: `PIL/Image.py` for a library's file, `train.py` for the user's.

    A name that any package may have comes with its folder: `data/__init__.py`.
    """
    folder, name = os.path.split(file)
    package = os.path.basename(folder) if name in ("__init__.py", "__main__.py") else ""
    return library_path(file) or (f"{package}/{name}" if package else name)


def package_of(value: Any) -> str:
    """The top-level package that a function, class or object comes from. "" if it has no one."""
    if type(value) in (partial, MethodType):
        return ""
    if hasattr(type(value), "__globals__"):  # A wrapper copies `__module__`, but not this.
        return value.__globals__.get("__name__", "").partition(".")[0]
    kind = value if isinstance(value, type) else type(value)
    return (module_of(kind) or str(getattr(value, "__module__", ""))).partition(".")[0]


def module_of(kind: type) -> str:
    """Empty for some classes of compiled functions, where `__module__` is each function's own."""
    return name if type(name := getattr(kind, "__module__", "")) is str else ""


def thread_frames() -> dict[int, FrameType]:
    """Each other thread's innermost frame, from which it is safe to follow `f_back`.

    Python 3.11 may collect garbage while it makes a frame's object. A finalizer can then let the
    frame's thread run on and free the frame, which crashes the process. So all are made here.
    """
    pauses = sys.version_info < (3, 12) and gc.isenabled()
    if pauses:
        gc.disable()
    try:
        tops = sys._current_frames()
        del tops[threading.get_ident()]  # It refers to `tops`, and would keep all frames alive.
        frame: FrameType | None
        for frame in tops.values():
            while frame is not None:
                frame = frame.f_back
        return tops
    finally:
        if pauses:
            gc.enable()

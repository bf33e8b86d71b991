"""What a library's class or function adds to a fingerprint. The user's own can't be named so."""

import sys
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from stoker.inspection.code import is_user_file, package_of

_SCALARS = (type(None), bool, int, float, str, bytes)


class Unsure(Exception):
    """Some of a value's state can't be seen."""


class _Plain:
    pass


@cache
def is_plain(kind: type) -> bool:
    """Whether an instance has no state outside its `__dict__`: no slots, and no native base."""
    is_same_size = (kind.__basicsize__, kind.__itemsize__) == (_Plain.__basicsize__, 0)
    return is_same_size and kind.__dictoffset__ != 0


def library_function(function: Any) -> Any:
    while package_of(function) == "stoker" and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if type(function) is not FunctionType:
        return "wrapped", function
    code = function.__code__
    if is_user_file(code.co_filename):
        raise Unsure
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    name = function.__globals__.get("__name__"), code.co_qualname, code.co_firstlineno
    return *name, function.__defaults__, function.__kwdefaults__, held


class _Class(NamedTuple):
    #: The namespaces of the class and its bases, and copies of them from when they were read.
    live: list[Any]
    copied: list[dict[str, Any]]
    #: Its name and its constants, and its lists, which may be edited in place. None if the user
    #: wrote any of its code.
    state: tuple[bytes, list[Any]] | None


_classes: dict[type, _Class] = {}


def library_class(kind: type) -> Any:
    known = _classes.get(kind)
    try:
        is_current = known is not None and known.live == known.copied
    except (RuntimeError, ValueError):  # An array has been replaced by another.
        is_current = False
    if known is None or not is_current:
        known = _classes[kind] = _read(kind)
    if known.state is None:
        raise Unsure
    return known.state


def _read(kind: type) -> _Class:
    live = [vars(base) for base in kind.__mro__ if base.__module__ != "builtins"]
    members = [(name, value) for space in live for name, value in space.items()]
    if any(map(is_users_class, kind.__mro__)) or any(_is_users(value) for _, value in members):
        return _Class(live, list(map(dict, live)), None)
    settings = [(name, value) for name, value in members if not name.startswith("__")]
    constants = kind.__module__, kind.__qualname__, [s for s in settings if _is_constant(s[1])]
    lists = [value for _, value in settings if type(value) is list and _is_constant(value)]
    return _Class(live, list(map(dict, live)), (xxh3_128_digest(repr(constants).encode()), lists))


def _is_constant(value: Any) -> bool:
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (tuple, list):
        return all(map(_is_constant, value))
    return isinstance(value, _SCALARS)


def is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and is_user_file(file))


def _is_users(member: Any) -> bool:
    if type(member) in (staticmethod, classmethod, property):
        member = member.fget if type(member) is property else member.__func__
    if type(member) is FunctionType:
        file = member.__code__.co_filename
        # A dataclass's methods are compiled from text.
        return is_user_file(file) and file != "<string>"
    return type(member).__module__ == "unittest.mock"

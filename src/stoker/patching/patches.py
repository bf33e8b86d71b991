"""Stand-ins for library functions. They are in place only while some thread fetches, and on any
other thread they just call the original.
"""

import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import unwrap
from types import ModuleType
from typing import Any, NamedTuple

from stoker.inspection.code import package_of
from stoker.resources import Resources

_ABSENT = object()


class Patch(NamedTuple):
    #: A class or a module.
    owner: Any
    name: str
    #: Is given the original, and then the call's own arguments. If it is a class, or the
    #: owner has no such name, it is put there as it is.
    replacement: Any
    #: The library's function. The patch is left out while the program has another in its place.
    genuine: Any = None


def by_name(
    replacements: dict[str, Callable[..., Any]], namespaces: Iterable[ModuleType]
) -> list[Patch]:
    """For functions at home, and wherever the user's modules have imported them by name."""
    found: dict[int, Callable[..., Any]] = {}
    modules = dict.fromkeys(namespaces)
    for path, replacement in replacements.items():
        home, _, name = path.rpartition(".")
        function = getattr(sys.modules.get(home), name, None)
        if function and _home_of(function) in (path.partition(".")[0], "builtins"):
            found[id(function)] = replacement
            # A package that imports lazily asks the function's own module each time.
            homes = (sys.modules.get(n) for n in (home, getattr(function, "__module__", "")))
            modules |= dict.fromkeys(filter(None, homes))
    return [
        Patch(module, name, found[id(value)], _original(value))
        for module in (modules if found else ())
        for name, value in list(vars(module).items())
        if id(value) in found
    ]


def on_method(owner: type, name: str, replacement: Callable[..., Any]) -> list[Patch]:
    """None if the program has replaced the method."""
    method = _original(vars(owner)[name])
    is_genuine = package_of(method) == package_of(owner)
    return [Patch(owner, name, replacement, method)] if is_genuine else []


def _home_of(function: Any) -> str:
    """The package that a function comes from, under any wrappers of stoker's own."""
    return package_of(unwrap(function, stop=lambda each: package_of(each) != "stoker"))


def _original(function: Any) -> Any:
    """Another thread's fetch may have a stand-in in place."""
    is_stand_in = getattr(function, "__globals__", None) is globals()
    return function.__wrapped__ if is_stand_in else function


class _Fetch(threading.local):
    """What the stand-ins know of this thread's fetch."""

    active, calls = False, 0
    resources = Resources()
    #: Whether the kernels that work on lazy images are loaded.
    fuses = False
    #: How many pipelines are running, one inside another.
    pipelines = 0

    def __init__(self) -> None:
        #: Weak references to this thread's lazy images, with the bytes that each holds in excess.
        self.pending: deque[tuple[Callable[[], Any], int]] = deque()
        self.excess = 0


fetch = _Fetch()
_lock = threading.Lock()
_users: Counter[Patch] = Counter()
_swapped: dict[Patch, tuple[Any, Any]] = {}


@contextmanager
def standing_in(patches: Sequence[Patch], resources: Resources, fuses: bool) -> Iterator[None]:
    before = fetch.active, fetch.resources, fetch.fuses
    with _lock:
        for patch in patches:
            if not _users[patch]:
                _install(patch)
            _users[patch] += 1
    fetch.active, fetch.resources, fetch.fuses = True, resources, fuses
    try:
        yield
    finally:
        fetch.active, fetch.resources, fetch.fuses = before
        with _lock:
            for patch in patches:
                _users[patch] -= 1
                if not _users[patch]:
                    _remove(patch)


@contextmanager
def suspended() -> Iterator[None]:
    """Let this thread call the originals."""
    before, fetch.active = fetch.active, False
    try:
        yield
    finally:
        fetch.active = before


def _install(patch: Patch) -> None:
    original, replacement = vars(patch.owner).get(patch.name, _ABSENT), patch.replacement
    if patch.genuine is not None and original is not patch.genuine:
        _swapped[patch] = original, _ABSENT
        return
    known, stand_in = _swapped.get(patch, (None, _ABSENT))
    if original is _ABSENT or isinstance(replacement, type):
        stand_in = replacement
    elif known is not original or stand_in is _ABSENT:

        @wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if fetch.active:
                fetch.calls += 1
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

    _swapped[patch] = original, stand_in
    setattr(patch.owner, patch.name, stand_in)


def _remove(patch: Patch) -> None:
    original, stand_in = _swapped[patch]
    if vars(patch.owner).get(patch.name) is not stand_in:  # The program has replaced it.
        return
    if original is _ABSENT:
        delattr(patch.owner, patch.name)
    else:
        setattr(patch.owner, patch.name, original)


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)

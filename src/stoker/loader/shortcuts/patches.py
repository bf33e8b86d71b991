"""Stand-ins for library functions. They are in place only while some thread fetches, and on any
other thread they just call the original.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any, NamedTuple

from stoker.loader.cache import Cache


class Patch(NamedTuple):
    #: A class or a module.
    owner: Any
    name: str
    #: Is given the original, and then the call's own arguments.
    shortcut: Callable[..., Any]


def is_genuine(function: Any, package: str) -> bool:
    """False if the program has put a function of its own in the library's place."""
    home = getattr(function, "__globals__", {}).get("__name__", package)
    return home.partition(".")[0] in (package, "stoker")


def on_genuine(patches: Iterable[Patch], package: str) -> bool:
    return all(is_genuine(vars(patch.owner)[patch.name], package) for patch in patches)


def by_name(
    shortcuts: dict[str, Callable[..., Any]], namespaces: Iterable[ModuleType]
) -> list[Patch]:
    """For functions at home, and wherever the user's modules have imported them by name."""
    found: dict[int, Callable[..., Any]] = {}
    modules = dict.fromkeys(namespaces)
    for path, shortcut in shortcuts.items():
        home, _, name = path.rpartition(".")
        function = getattr(sys.modules.get(home), name, None)
        if function and is_genuine(function, path.partition(".")[0]):
            found[id(function)] = shortcut
            # A package that imports lazily asks the function's own module each time.
            homes = (sys.modules.get(n) for n in (home, getattr(function, "__module__", "")))
            modules |= dict.fromkeys(filter(None, homes))
    return [
        Patch(module, name, found[id(value)])
        for module in (modules if found else ())
        for name, value in list(vars(module).items())
        if id(value) in found
    ]


class _Here(threading.local):
    fetching = called = False
    cache: Cache | None = None
    #: Whether the kernels that edit promised images are loaded.
    edits = False

    def __init__(self) -> None:
        #: Weak references to the images that this thread has promised.
        self.debts: list[Callable[[], Any]] = []


here = _Here()
_lock = threading.Lock()
_users: Counter[Patch] = Counter()
_swapped: dict[Patch, tuple[Any, Any]] = {}


@contextmanager
def standing_in(patches: Sequence[Patch], cache: Cache | None, edits: bool) -> Iterator[None]:
    before = here.fetching, here.cache, here.edits
    with _lock:
        for patch in patches:
            if not _users[patch]:
                _install(patch)
            _users[patch] += 1
    here.fetching, here.cache, here.edits = True, cache, edits
    try:
        yield
    finally:
        here.fetching, here.cache, here.edits = before
        with _lock:
            for patch in patches:
                _users[patch] -= 1
                original, stand_in = _swapped[patch]
                if not _users[patch] and vars(patch.owner).get(patch.name) is stand_in:
                    setattr(patch.owner, patch.name, original)


@contextmanager
def suspended() -> Iterator[None]:
    """Let this thread call the originals."""
    before, here.fetching = here.fetching, False
    try:
        yield
    finally:
        here.fetching = before


def _install(patch: Patch) -> None:
    original, shortcut = vars(patch.owner)[patch.name], patch.shortcut
    if _swapped.get(patch, (None,))[0] is not original:

        @wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if here.fetching:
                here.called = True
                return shortcut(original, *args, **kwargs)
            return original(*args, **kwargs)

        _swapped[patch] = original, stand_in
    setattr(patch.owner, patch.name, _swapped[patch][1])


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)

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

from stoker.cache.store import Cache
from stoker.fallback import Tally
from stoker.patching.replaced import is_genuine
from stoker.resources import Resources


class Patch(NamedTuple):
    #: A class or a module.
    owner: Any
    name: str
    #: Is given the original, and then the call's own arguments.
    shortcut: Callable[..., Any]
    #: The library's function. None where replaced.py looks after it.
    genuine: Any = None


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
        Patch(module, name, found[id(value)], _original(value))
        for module in (modules if found else ())
        for name, value in list(vars(module).items())
        if id(value) in found
    ]


def _original(function: Any) -> Any:
    """Another thread's fetch may have a stand-in in place."""
    is_stand_in = getattr(function, "__globals__", None) is globals()
    return function.__wrapped__ if is_stand_in else function


class _Here(threading.local):
    fetching = called = False
    cache: Cache | None = None
    #: Whether the kernels that edit promised images are loaded.
    edits = False
    tally = Tally()
    #: How many pipelines are running, one inside another.
    pipelines = 0

    def __init__(self) -> None:
        #: Weak references to the images that this thread has promised.
        self.debts: list[Callable[[], Any]] = []


here = _Here()
_lock = threading.Lock()
_users: Counter[Patch] = Counter()
_swapped: dict[Patch, tuple[Any, Any]] = {}


@contextmanager
def standing_in(patches: Sequence[Patch], resources: Resources, edits: bool) -> Iterator[None]:
    before = here.fetching, here.cache, here.tally, here.edits
    with _lock:
        for patch in patches:
            if not _users[patch]:
                _install(patch)
            _users[patch] += 1
    here.fetching, here.cache, here.edits = True, resources.cache, edits
    here.tally = resources.tally
    try:
        yield
    finally:
        here.fetching, here.cache, here.tally, here.edits = before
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
    if patch.genuine is not None and original is not patch.genuine:
        _swapped[patch] = original, original  # The program has replaced it since the plan was made.
    elif _swapped.get(patch, (None,))[0] is not original:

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

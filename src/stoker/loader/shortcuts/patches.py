"""Stand-ins for library functions. They are in place only while some thread fetches, and on any
other thread they just call the original.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from stoker.loader.cache import Cache


@dataclass(frozen=True)
class Patch:
    #: A class or a module.
    owner: Any
    name: str
    #: Is given the original, and then the call's own arguments.
    shortcut: Callable[..., Any]


class _Here(threading.local):
    fetching = False
    cache: Cache | None = None


here = _Here()
_lock = threading.Lock()
_users: Counter[Patch] = Counter()
_swapped: dict[Patch, tuple[Any, Any]] = {}


class Shortcuts:
    def __init__(self, patches: Sequence[Patch], cache: Cache | None) -> None:
        self._patches, self._cache = patches, cache

    def __enter__(self) -> None:
        self._before = here.fetching, here.cache
        with _lock:
            for patch in self._patches:
                if not _users[patch]:
                    _install(patch)
                _users[patch] += 1
        here.fetching, here.cache = True, self._cache

    def __exit__(self, *_: object) -> None:
        here.fetching, here.cache = self._before
        with _lock:
            for patch in self._patches:
                _users[patch] -= 1
                original, stand_in = _swapped[patch]
                if not _users[patch] and vars(patch.owner).get(patch.name) is stand_in:
                    setattr(patch.owner, patch.name, original)


def _install(patch: Patch) -> None:
    original, shortcut = vars(patch.owner)[patch.name], patch.shortcut
    if _swapped.get(patch, (None,))[0] is not original:

        @wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if here.fetching:
                return shortcut(original, *args, **kwargs)
            return original(*args, **kwargs)

        _swapped[patch] = original, stand_in
    setattr(patch.owner, patch.name, _swapped[patch][1])


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)

"""One call's use of the cache: its look-up, and the making and storing of what is missing."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stoker.cache import read_errors
from stoker.cache.client import Cache
from stoker.cache.keys import BY_CONTENT, BY_SETTINGS, as_probe
from stoker.cache.values import MISSING
from stoker.fallback import Fallback
from stoker.patching.patches import fetch
from stoker.patching.pure_calls import results
from stoker.patching.pure_calls.impurity import Draws, is_alone
from stoker.patching.pure_calls.ledger import Ledger, ledger_of

#: Each process checks this many of a call's first results for draws and for edited inputs.
CHECKED_CALLS = 2


class _Thread(threading.local):
    #: Whether a pure call is running. Those that it makes itself would store the same data again.
    is_inside = False


thread = _Thread()


def inside(compute: Callable[..., Any], *args: Any) -> Any:
    before, thread.is_inside = thread.is_inside, True
    try:
        return compute(*args)
    finally:
        thread.is_inside = before


def begin(name: str, place: str = "") -> "Attempt | None":
    """None if the call is not to be looked up. Each `place` is judged on its own."""
    if (cache := fetch.resources.cache) is None:
        return None
    if (ledger := ledger_of(cache, name + place)).admits(cache):
        return Attempt(name, cache, ledger)
    if reason := ledger.reason:
        fetch.resources.tally.fell_back(f"{name} is not cached, as {reason}")
    return None


class Attempt:
    """The time from its start to `find` counts as that of making the keys."""

    _is_suspect = _has_failed = False

    def __init__(self, name: str, cache: Cache, ledger: Ledger) -> None:
        self._name, self._cache, self._ledger = name, cache, ledger
        self.version = results.version_of(cache, name)
        self._is_probe = ledger.is_probing
        self._start = time.perf_counter()

    def give_up(self, reason: object = "stoker can't see all that it depends on") -> None:
        """The attempt cost time for nothing, as the look-up of a cheap call does."""
        self._ledger.pays(0, 0.0, 0.0)
        fetch.resources.tally.fell_back(f"{self._name} is not cached, as {reason}")

    def find(
        self, keys: Sequence[bytes], is_current: Callable[[Any], bool] | None = None
    ) -> list[Any]:
        """A fresh copy for each key, or MISSING."""
        self._key_seconds = (time.perf_counter() - self._start) / len(keys)
        found, hits = [], 0
        for key in map(as_probe, keys) if self._is_probe else keys:
            found.append(each := results.find(self._cache, key, self.version, is_current))
            hits += each is not MISSING
        self.count_hits(hits)
        self._is_whole = hits == len(keys)
        return found

    def count_hits(self, count: int) -> None:
        if count:
            self._ledger.hit(count)

    def run(
        self,
        compute: Callable[[], Any],
        inputs: Callable[[], Any],
        count: int = 1,
        may_edit: bool = False,
    ) -> Any:
        """Make this many results. `inputs` gives something that changes if they are edited."""
        ledger = self._ledger
        before = (inputs(), Draws()) if may_edit or ledger.checked < CHECKED_CALLS else None
        read_errors.occurred()  # An earlier one is not this call's.
        start = time.perf_counter()
        made = inside(compute)
        self._has_failed = read_errors.occurred()
        self._seconds = (time.perf_counter() - start) / count
        if before:
            # On a fetch thread, another thread's draws would look like this call's.
            self._judge(is_alone() and before[1].generator() is not None, before[0] != inputs())
        return made

    def _judge(self, has_drawn: bool, has_edited: bool) -> None:
        """One such result is only left out: a first call may import a module or build a table."""
        ledger = self._ledger
        self._is_suspect = has_drawn or has_edited
        ledger.suspect += self._is_suspect
        ledger.checked += not self._is_suspect
        if ledger.suspect > 1:
            ledger.refusal = "it draws random numbers" if has_drawn else "it edits its inputs"

    def store(self, key: bytes, result: Any, pack: Callable[[Any], Any] | None = None) -> None:
        cache, version = self._cache, self.version
        if self._is_suspect or self._has_failed or self._ledger.refusal:
            return
        key = as_probe(key) if self._is_probe else key
        if not results.is_wanted(cache, key, version):
            return self._ledger.refused()
        try:
            result = pack(result) if pack else result
        except Fallback as reason:
            return self.give_up(reason)
        is_stored = results.store(cache, key, version, result, self._seconds, self._pays)
        if is_stored and key.startswith((BY_CONTENT, BY_SETTINGS)):
            self._ledger.stored(cache)

    def each(
        self,
        keys: Sequence[bytes],
        items: Sequence[Any],
        compute: Callable[[list[Any]], Sequence[Any]],
        inputs: Callable[[], Any] = lambda: None,
        is_own: Callable[[Any, Any], bool] = lambda result, item: True,
    ) -> list[Any]:
        """A result for each item. `compute` is given those that are not in the cache."""
        found = self.find(keys)
        if not self._is_whole:
            missing = [number for number, each in enumerate(found) if each is MISSING]
            made = self.run(lambda: compute([items[n] for n in missing]), inputs, len(missing))
            for number, result in zip(missing, made, strict=True):
                found[number] = result
                if is_own(result, items[number]):
                    self.store(keys[number], result)
        return found

    def _pays(self, size: int | None) -> bool:
        if size is None:
            self.give_up("a copy of its result would not be the same")
        return size is not None and self._ledger.pays(size, self._seconds, self._key_seconds)

"""The time that may go into storing frames, so that no epoch is much slower than torch's.

It is a small share of the time that has passed in this epoch, and all that has been saved in it.
Work may take longer than foreseen. The debt then holds up the next, also in a later epoch.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from weakref import WeakKeyDictionary

from stoker.cache.client import Cache
from stoker.patching.patches import fetch
from stoker.patching.video import limits


class _Allowance:
    def __init__(self) -> None:
        self.seconds, self.is_spending = 0.0, False
        self._at, self._epoch = perf_counter(), (0, 0)

    def update(self, cache: Cache) -> None:
        passed, self._at = (now := perf_counter()) - self._at, now
        if self.is_spending:
            self.seconds -= passed
        elif (epoch := (os.getpid(), cache.epochs)) != self._epoch:
            self.seconds, self._epoch = min(self.seconds, 0), epoch
        else:
            self.seconds += min(passed, limits.LONGEST_PAUSE_SECONDS) * limits.SPARE_SHARE


class _Thread(threading.local):
    def __init__(self) -> None:
        self.allowances = WeakKeyDictionary[Cache, _Allowance]()


_thread = _Thread()


def seconds_left() -> float:
    return _current().seconds


def add(seconds: float) -> None:
    """Time that torch's loader would have spent, and this one has not."""
    _current().seconds += seconds


@contextmanager
def spending() -> Iterator[None]:
    """Around work that torch's loader would not do."""
    allowance = _current()
    before, allowance.is_spending = allowance.is_spending, True
    try:
        yield
    finally:
        _current()
        allowance.is_spending = before


def _current() -> _Allowance:
    """That of the loader which this thread fetches for."""
    if (cache := fetch.resources.cache) is None:
        return _Allowance()
    if (allowance := _thread.allowances.get(cache)) is None:
        allowance = _thread.allowances[cache] = _Allowance()
    allowance.update(cache)
    return allowance

"""Whether a call is worth caching: it costs more than its look-up, and its inputs come back.

A call's counts are in the cache's own memory, so that workers add to them together and the next
epoch's workers start from them. They take no lock, as a lost count changes no result.
"""

import weakref
from array import array
from typing import Any

from stoker.cache.budget import COPYING_BYTES_A_SECOND
from stoker.cache.client import Cache

#: What a hit takes, apart from making its key and copying its bytes.
HIT_SECONDS = 10e-6
#: A call is left alone after this many results in a row that were quicker to make than to look up.
CHEAP_CALLS = 8
#: It is also left alone if, after the first epoch, this many look-ups in a row find nothing,
TRIAL_LOOKUPS = 48
#: or if a whole epoch finds less than this share of what the epoch before it stored.
RETURNING_SHARE = 0.1
#: One in this many is still looked up and stored then, to show if that changes.
PROBE_EVERY = 32

#: `_CHEAP` and `_MISSES` are runs, `_CALLS` picks the probes, and `_HITS` and `_STORED` are this
#: epoch's. `_NEW` says that its inputs don't come back, and `_PROVEN` that they did last epoch.
_FIELDS = _EPOCH, _CHEAP, _MISSES, _CALLS, _HITS, _STORED, _STORED_BEFORE, _NEW, _PROVEN = range(9)


class Ledger:
    """For one call and one loader."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._key = cache.private(b"ledger " + name.encode())
        self._counts: Any = [0] * len(_FIELDS)
        self._offset: int | None = None
        #: Of this process's results, how many showed no sign that it is not pure, and how many did.
        self.checked = self.suspect = 0
        #: Why this process no longer caches it at all.
        self.refusal = ""
        self._share(cache, create=False)

    def admits(self, cache: Cache) -> bool:
        """Whether to look this call up."""
        counts = self._counts
        if counts[_EPOCH] != (epoch := cache.epochs):
            self._start(epoch)
        if self.is_resting:
            counts[_CALLS] += 1
            return counts[_CALLS] % PROBE_EVERY == 0 and not self.refusal
        return not self.refusal

    @property
    def reason(self) -> str:
        """Why it is left alone, for `explain()`. Empty if that is no loss."""
        return self.refusal or ("its inputs don't come back" if self.is_probing else "")

    @property
    def is_resting(self) -> bool:
        """Whether it doesn't pay, for either reason."""
        return bool(self._counts[_NEW] or self._counts[_CHEAP] >= CHEAP_CALLS)

    @property
    def is_probing(self) -> bool:
        """Whether only a few calls are looked up, to see if their inputs start to come back."""
        return bool(self._counts[_NEW])

    def hit(self, count: int = 1) -> None:
        counts = self._counts
        counts[_HITS] += count
        counts[_MISSES] = counts[_CHEAP] = 0
        if counts[_NEW] and counts[_HITS] * PROBE_EVERY >= RETURNING_SHARE * counts[_STORED_BEFORE]:
            counts[_NEW] = 0

    def pays(self, size: int, seconds: float, key_seconds: float) -> bool:
        """Note a miss, and say whether its result is worth storing."""
        counts = self._counts
        saved = seconds - HIT_SECONDS - size / COPYING_BYTES_A_SECOND
        is_costly = saved > key_seconds
        counts[_CHEAP] = 0 if is_costly else counts[_CHEAP] + 1
        counts[_MISSES] += is_costly
        has_waited = counts[_MISSES] >= TRIAL_LOOKUPS and counts[_STORED_BEFORE] >= TRIAL_LOOKUPS
        if has_waited and not (counts[_HITS] or counts[_PROVEN]):
            counts[_NEW] = 1
        return saved > 0

    def refused(self) -> None:
        """Note a miss that the cache has no room for."""
        counts = self._counts
        counts[_MISSES] += 1
        if counts[_EPOCH] and counts[_MISSES] >= TRIAL_LOOKUPS and not counts[_HITS]:
            counts[_CHEAP] = CHEAP_CALLS

    def stored(self, cache: Cache) -> None:
        """Not for whole files, which come back sooner or later whatever the sampler."""
        if self._offset is None or not cache.holds(self._offset):
            self._share(cache, create=True)
        self._counts[_STORED] += 1

    def _start(self, epoch: int) -> None:
        counts = self._counts
        counts[_EPOCH], before = epoch, counts[_STORED_BEFORE]
        came_back = counts[_HITS] > RETURNING_SHARE * before
        # A setting that is changed now and then costs one epoch's hits, and no more.
        if min(before, counts[_STORED]) >= CHEAP_CALLS and not (came_back or counts[_PROVEN]):
            counts[_NEW] = 1
        counts[_PROVEN] = int(came_back and epoch > 1)
        counts[_STORED_BEFORE] = counts[_STORED]
        counts[_MISSES] = counts[_HITS] = counts[_STORED] = 0

    def _share(self, cache: Cache, create: bool) -> None:
        """Until a result has been stored, a call takes none of the cache's memory."""
        if cache.find(self._key) is None and create:
            cache.put_bytes(self._key, array("q", self._counts))
        if entry := cache.find(self._key):
            self._counts, self._offset = cache.view(entry).cast("q"), entry.offset


_ledgers: weakref.WeakKeyDictionary[Cache, dict[str, Ledger]] = weakref.WeakKeyDictionary()


def ledger_of(cache: Cache, name: str) -> Ledger:
    try:
        return _ledgers[cache][name]
    except KeyError:
        return _ledgers.setdefault(cache, {}).setdefault(name, Ledger(cache, name))

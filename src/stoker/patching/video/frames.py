"""One file's frames in the cache, each an entry of its own.

Note [Chains of frames]. What a sequential reader gives next depends on where it started: a seek
may be inexact, and damage is hidden with the help of earlier frames. So such a frame is not named
by its number. A start has a name, and each entry holds the name of the next. Where a reader decodes
a frame that is stored already, with the same timestamps and pixels, its chain joins that one.
"""

import copy
import pickle
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from stoker import spot_checks
from stoker.cache import read_errors
from stoker.cache.client import Cache
from stoker.cache.store import Entry
from stoker.fallback import Event
from stoker.patching.patches import fetch
from stoker.patching.video import allowance, limits
from stoker.patching.video.files import VideoFile

#: Of the pickled facts, with which an entry starts. Its pixels are aligned after them.
_LENGTH, _ALIGNMENT = Struct("q"), 64
_turned_off: set[str] = set()


@dataclass
class _Cost:
    """A codec's, in this process. All its frames get the same worth from it, as a clip is of no use
    with its cheap frames gone.
    """

    seconds: float = limits.FIRST_SECONDS
    n_bytes: int = limits.FIRST_BYTES
    #: That of the latest frame. 1 until there has been one.
    size: int = 1

    def add(self, seconds: float, n_bytes: int) -> None:
        self.seconds += seconds
        self.n_bytes += n_bytes


@dataclass
class _Misses:
    """In one block, in frames that were decoded for lack of entries."""

    #: The count of all readers, and the number after the latest one's first miss.
    shared: memoryview
    earlier: int
    #: Whether the reader before started at the same frame. Then its clip is all that is needed.
    is_repeat: bool
    own: int = 0


_costs: dict[tuple[str, Any], _Cost] = defaultdict(_Cost)
#: The same without whole blocks, so that it tells what a hit saves.
_miss_costs: dict[tuple[str, Any], _Cost] = defaultdict(_Cost)


class Stored(NamedTuple):
    cache: Cache
    entry: Entry
    #: What the reader tells of the frame, such as its time.
    facts: Any
    #: See Note [Chains of frames].
    next: bytes
    #: Empty for a frame that was passed over. See Note [Space is never reused].
    pixels: memoryview

    def copy_to(self, target: Any) -> bool:
        """Fill a buffer of the same size. False if the cache has given the memory back."""
        return self.cache.copy(self.entry, [target], self.entry.size - len(self.pixels))

    def equals(self, pixels: NDArray[Any]) -> bool:
        same = np.array_equal(np.frombuffer(self.pixels, np.uint8), pixels.ravel().view(np.uint8))
        return same and self.cache.holds(self.entry.offset)


class Frames:
    """As one reader decodes them. Outside a loader's fetch nothing is found, and nothing stored."""

    def __init__(self, file: VideoFile, library: str, settings: Any) -> None:
        """`settings` has a `repr` that tells it from any other."""
        self.file, self._library = file, library
        self._prefix = file.key + xxh3_128_digest(repr((library, settings)).encode())
        self.codec: Any = None
        self._is_filling = self._is_stale = False
        self._missed: dict[int, _Misses] = {}
        self.start_clip()

    def start_clip(self, is_paid: bool = False) -> None:
        """The reader seeks. A clip that `is_paid` is stored even if no time is left."""
        self._is_paid, self._awaits_block, self._is_put_off = is_paid, False, False
        #: The decoding that this clip's hits have put off.
        self._saved_seconds = 0.0

    def for_filling(self) -> "Frames":
        """For a second reader, which stores a whole block."""
        frames = copy.copy(self)
        frames._is_filling = True
        return frames

    @property
    def cache(self) -> Cache | None:
        fetch.calls += 1
        is_on = fetch.active and not self._is_stale and self._library not in _turned_off
        return fetch.resources.cache if is_on else None

    def is_current(self) -> bool:
        """Once the file has changed or a read has failed, the reader leaves the cache alone."""
        self._is_stale = read_errors.occurred() or self._is_stale or not self.file.is_current()
        return not self._is_stale

    def find(self, name: bytes) -> Stored | None:
        cache = self.cache
        if not cache or (entry := cache.find(self._prefix + name)) is None:
            return None
        view = cache.view(entry)
        header = bytes(view[_LENGTH.size : _LENGTH.size + _LENGTH.unpack_from(view)[0]])
        if not cache.holds(entry.offset):
            return None
        facts, following = pickle.loads(header)
        return Stored(cache, entry, facts, following, view[_LENGTH.size + len(header) :])

    def note(self, name: bytes, facts: Any, data: Any = b"") -> None:
        """Store something small that is known of the file."""
        self._put(name, _parts(facts, b"", data), None)

    def put(self, name: bytes, facts: Any, pixels: Any, is_alone: bool) -> None:
        """A frame that `is_alone` is of use without its neighbours."""
        self._put(name, _parts(facts, b"", pixels), self._worth(is_alone))

    def chain(self, name: bytes, facts: Any, pixels: NDArray[Any] | None) -> bytes:
        """Store what a sequential reader has decoded, and give the next frame's name."""
        following = xxh3_128_digest(name)
        worth = self._worth(False) if self.may_store(False) else 0
        if pixels is None:
            self._put(name, _parts(facts, following, b""), worth)
        elif (same := self.find(stamp := repr(facts).encode())) and same.equals(pixels):
            self.link(name, same)
            return same.next
        elif entry := self._put(name, _parts(facts, following, pixels), worth):
            self._publish(stamp, entry)
        return following

    def link(self, name: bytes, stored: Stored) -> None:
        """Give a frame a further name."""
        self._publish(name, stored.entry)

    def count_cost(self, seconds: float, n_bytes: int, n_frames: int = 1) -> None:
        self._cost.add(seconds, n_bytes)
        self._cost.size = n_bytes // n_frames or self._cost.size
        if not self._is_filling:
            _miss_costs[self._library, self.codec].add(seconds, n_bytes)
        self.count_catch_up()

    def count_catch_up(self) -> None:
        """The reader decodes this clip after all, so its hits have saved nothing."""
        if self._saved_seconds:
            allowance.add(-self._saved_seconds)
            self._saved_seconds = 0

    def has_room(self, is_alone: bool) -> bool:
        cache, worth, size = self.cache, self._worth(is_alone), self._cost.size
        return bool(cache and worth and cache.wants(self._prefix, size, worth * size))

    def may_store(self, is_alone: bool) -> bool:
        """Whether there is both room and time. A part of a clip is of little use, so it goes on."""
        if not self.has_room(is_alone):
            return False
        if self._is_paid or self._is_filling:
            self._is_paid = allowance.seconds_left() >= -limits.MOST_DEBT_SECONDS
        else:
            self._is_paid = self._has_time(0) and (is_alone or self._may_repeat())
        if not (self._is_paid or self._is_put_off):
            self._is_put_off = True
            fetch.resources.tally[Event.CLIP_PUT_OFF] += 1
        return self._is_paid

    def count_miss(self, number: int, cost: int) -> _Misses | None:
        """At a frame's number, for which `cost` frames are decoded."""
        block = number // limits.BLOCK_FRAMES
        if not (misses := self._missed.get(block) or self._first_miss(block, number)):
            return None
        misses.own += cost
        misses.shared[0] += cost
        return misses

    def block_to_fill(self, number: int, length: int, cost: int) -> range | None:
        """Count a miss, and give its block if all of that is to be stored now.

        Clips that start at random rarely ask for the same frames, and one missing frame costs the
        whole clip. So a block is due once misses have cost a fair share of it.
        """
        first = number - number % limits.BLOCK_FRAMES
        block = range(first, min(first + limits.BLOCK_FRAMES, length))
        may_fill = not self._is_filling and number in block and self.has_room(True)
        if not may_fill or not (misses := self.count_miss(number, cost)) or misses.is_repeat:
            return None
        missed = misses.earlier + misses.own * limits.OWN_MISS_WEIGHT
        if missed < len(block) * limits.MISSED_SHARE or (size := self._cost.size) == 1:
            return None
        if not self._has_time(len(block) * size * limits.FILL_SECONDS_A_BYTE):
            self._awaits_block = True
            return None
        misses.shared[0] = misses.earlier = misses.own = 0
        return block if self.is_current() else None

    def blocks_to_fill(self, missing: list[int], length: int) -> set[range]:
        """The same for a reader that is asked for several frames at once, by their numbers."""
        costs = [1, *(min(abs(b - a), limits.SEEK_FRAMES) for a, b in pairwise(missing))]
        return set(filter(None, map(self.block_to_fill, missing, repeat(length), costs)))

    def count_hits(self, count: int, n_bytes: int) -> bool:
        """Whether these hits are to be compared with what the library decodes."""
        fetch.resources.tally[Event.CACHE_HIT] += count
        if not self._is_filling:
            cost = _miss_costs[self._library, self.codec]
            self._saved_seconds += (saved := n_bytes * cost.seconds / cost.n_bytes)
            allowance.add(saved - count * limits.HIT_SECONDS - n_bytes * limits.HIT_SECONDS_A_BYTE)
        return spot_checks.is_due(f"{self._library} frames", count)

    def turn_off(self) -> None:
        """After such a comparison has failed."""
        _turned_off.add(library := self._library)
        tally, why = fetch.resources.tally, "a frame's pixels or time differ"
        tally.fell_back(
            spot_checks.turn_off(f"{library} frames", "a cached frame", library, why, tally)
        )

    @property
    def _cost(self) -> _Cost:
        return _costs[self._library, self.codec]

    def _worth(self, is_alone: bool) -> float:
        """Seconds for each byte. 0 for a codec that does little more than copy."""
        if (worth := self._cost.seconds / self._cost.n_bytes) < limits.LEAST_SECONDS_A_BYTE:
            return 0
        return worth * (1 if is_alone or self._is_filling else limits.CLIP_WORTH)

    def _first_miss(self, block: int, number: int) -> _Misses | None:
        if (shared := self._counters(b"misses %d" % block)) is None:
            return None
        misses = self._missed[block] = _Misses(shared, shared[0], shared[1] == number + 1)
        shared[1] = number + 1
        return misses

    def _has_time(self, seconds: float) -> bool:
        return allowance.seconds_left() + self._loan >= seconds

    def _may_repeat(self) -> bool:
        """Clips that don't would take the time that is being saved up for blocks."""
        is_first_epoch = bool((cache := self.cache) and not cache.epochs)
        is_repeat = any(each.is_repeat for each in self._missed.values())
        return is_repeat or (is_first_epoch and not self._awaits_block)

    @cached_property
    def _loan(self) -> float:
        """The seconds that may be owed, which depends on whether the file has missed this epoch."""
        if not (cache := self.cache) or (shared := self._counters(b"epoch")) is None:
            return 0
        latest, shared[0] = shared[0], cache.epochs + 1
        return limits.LOAN_SECONDS if latest == shared[0] else 0

    def _counters(self, name: bytes) -> memoryview | None:
        """Two that processes share. A count that is lost to a race does no harm."""
        if not (stored := self.find(name)):
            self.note(name, None, bytes(16))
            stored = self.find(name)
        return stored.pixels.cast("q") if stored else None

    def _put(self, name: bytes, parts: list[Any], worth: float | None) -> Entry | None:
        cache, key, size = self.cache, self._prefix + name, sum(map(len, parts))
        seconds = worth and worth * size
        if not cache or worth == 0 or not cache.wants(key, size, seconds):
            return None
        return cache.put_parts(key, parts, seconds=seconds)

    def _publish(self, name: bytes, entry: Entry) -> None:
        if cache := self.cache:
            cache.publish([(self._prefix + name, entry)])


def _parts(facts: Any, following: bytes, pixels: Any) -> list[Any]:
    header = pickle.dumps((facts, following))
    header += bytes(-(_LENGTH.size + len(header)) % _ALIGNMENT)
    return [_LENGTH.pack(len(header)) + header, memoryview(pixels).cast("B")]

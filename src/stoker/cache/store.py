"""A cache in anonymous shared memory, for one loader and its workers.

Note [Space is never reused]. Entries are appended to a sparse file and are never moved or
overwritten. Memory is given back by raising the floor, and then freeing the pages below it. So a
reader needs no lock: it uses an entry's bytes, and trusts them if `holds` is still true afterwards.
"""

import hashlib
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.context import get_spawning_popen
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from stoker import machine
from stoker.cache import budget
from stoker.processes.shared_memory import SharedMemory

MAX_ENTRIES = 2**25
_BUCKETS = 2**20
#: Linux's IOV_MAX.
_PARTS_A_CALL = 1024
#: The file's words: these counters, the buckets, and then the records and the entries' bytes.
_FLOOR, _END, _GRANTED, _COUNT, _FIRST_BUCKET = range(5)
#: The key's digest, the record before it in its bucket, and the `Entry`.
_RECORD = Struct("16s4q")
_RECORDS_AT = 16 * _BUCKETS
_DATA_AT = _RECORDS_AT + MAX_ENTRIES * _RECORD.size


class Entry(NamedTuple):
    offset: int
    size: int
    #: Tells apart what may be stored under one key.
    variant: int = 0


def make_cache(option: bool | int | float | str | None) -> "Cache | None":
    """The cache for a loader's `cache=` argument. It takes no memory until it is used."""
    limit = None if option is True else budget.parse_size(option or 0)
    return Cache(limit) if limit != 0 and sys.platform == "linux" else None


class Cache:
    """When it is full it keeps what it has: under shuffling, LRU evicts what is needed next."""

    def __init__(self, limit: int | None = None, shared: SharedMemory | None = None) -> None:
        #: The size that the user gave. None means a share of the free memory.
        self.limit = limit
        #: Where offset 0 is mapped in this process. 0 until the cache is open.
        self.address = 0
        #: Whether the system gave no memory for it.
        self.unavailable = False
        self._refused_until = 0.0
        if shared is not None:
            self._map(shared)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is being started shares the memory. Any other copy starts empty."""
        shares = self.address and get_spawning_popen() is not None
        return Cache, (self.limit, self._shared if shares else None)

    def open(self) -> bool:
        """Call before workers start, so that they share it. False if the system refuses."""
        if not (self.address or self.unavailable):
            with _Patrol.lock:
                if not self.address:
                    self._create()
        return bool(self.address)

    @property
    def used(self) -> int:
        return self._words[_END] - self._words[_FLOOR] if self.address else 0

    @property
    def entries(self) -> int:
        """How many were ever stored."""
        return self._words[_COUNT] if self.address else 0

    def find(self, key: bytes, variants: Container[int] | None = None) -> Entry | None:
        """The latest entry under this key, of one of these variants or else of any."""
        if not self.address:
            return None
        digest, bucket = _hashed(key)
        at = self._words[bucket]
        while at:
            stored, at, *fields = _RECORD.unpack_from(self._memory, at)
            if stored == digest and (variants is None or fields[2] in variants):
                return Entry(*fields) if self.holds(fields[0]) else None
        return None

    def holds(self, offset: int) -> bool:
        """See Note [Space is never reused]."""
        return offset >= self._words[_FLOOR]

    def reserve(self, sizes: Iterable[int]) -> list[int | None]:
        """An offset to write each entry at, or None where the budget has no room for it."""
        if not self.open():
            return [None for _ in sizes]
        with self._locked():
            return [self._take(size) for size in sizes]

    def publish(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        """Let every process find entries whose bytes have been written."""
        words = self._words
        with self._locked():
            for key, entry in entries:
                if words[_COUNT] < MAX_ENTRIES:
                    digest, bucket = _hashed(key)
                    at = _RECORDS_AT + words[_COUNT] * _RECORD.size
                    words[_COUNT] += 1
                    _RECORD.pack_into(self._memory, at, digest, words[bucket], *entry)
                    words[bucket] = at

    def view(self, entry: Entry) -> memoryview:
        return self._memory[entry.offset : entry.offset + entry.size]

    def copy(self, entry: Entry, targets: list[Any]) -> bool:
        """Through the file, here and in `put_parts`, as the mapping would fault on each page."""
        whole = self._transfer(os.preadv, targets, entry.offset) == entry.size
        return whole and self.holds(entry.offset)

    def _transfer(self, call: Callable[..., int], parts: list[Any], offset: int) -> int:
        done = 0
        for start in range(0, len(parts), _PARTS_A_CALL):
            done += call(self._file, parts[start : start + _PARTS_A_CALL], offset + done)
        return done

    def has_room(self, size: int) -> bool:
        """False if it is plain that an entry of this size would be refused."""
        fits = self.limit is None or self.used + size <= self.limit
        return fits and not self.unavailable and time.monotonic() >= self._refused_until

    def put_bytes(self, key: bytes, data: Any) -> Entry | None:
        return self.put_parts(key, [data])

    def put_parts(self, key: bytes, parts: list[Any], variant: int = 0) -> Entry | None:
        """Store contiguous buffers end to end, if there is room."""
        size = sum(memoryview(part).nbytes for part in parts)
        (offset,) = self.reserve([size])
        if offset is None:
            return None
        entry = Entry(offset, size, variant)
        try:
            if self._transfer(os.pwritev, parts, offset) != size:
                return None
        except OSError:  # A limit on the size of files, or on memory.
            return None
        self.publish([(key, entry)])
        return entry

    def release(self, n_bytes: int) -> None:
        """Give the oldest entries' memory back to the system."""
        with self._locked():
            words = self._words
            words[_FLOOR] = min(words[_FLOOR] + n_bytes, words[_END])
            words[_GRANTED] = words[_END]
            length = (words[_FLOOR] - _DATA_AT) // mmap.PAGESIZE * mmap.PAGESIZE
        if length:
            self._shared.free(_DATA_AT, length)

    def _take(self, size: int) -> int | None:
        words = self._words
        start = words[_END]
        end = start + -(-max(size, 1) // 64) * 64
        if end > len(self._memory) or words[_COUNT] >= MAX_ENTRIES:
            return None
        if self.limit is not None and end - words[_FLOOR] > self.limit:
            return None
        if end > words[_GRANTED]:
            if time.monotonic() < self._refused_until:
                return None
            room = budget.room(machine.memory(), by_share=self.limit is None)
            if room < end - start:
                self._refused_until = time.monotonic() + budget.RETRY_SECONDS
                return None
            words[_GRANTED] = max(end, start + min(room, budget.GRANT_BYTES))
        words[_END] = end
        return start

    def _create(self) -> None:
        # Address space only. It exceeds memory, as space that was given back is not used again.
        size = _DATA_AT + 4 * machine.memory().total
        shared = SharedMemory.create("stoker-cache", size, _DATA_AT + budget.GRANT_BYTES, 1 / 4)
        self.unavailable = shared is None
        if shared is not None:
            words = shared.bytes[:_RECORDS_AT].cast("q")
            words[_FLOOR] = words[_END] = _DATA_AT
            self._map(shared)
            _Patrol.watch(self)

    def _map(self, shared: SharedMemory) -> None:
        self._shared, self._file, self._memory = shared, shared.file, shared.bytes
        self._words = self._memory[:_RECORDS_AT].cast("q")
        self.address = np.frombuffer(self._memory, np.uint8, 1).ctypes.data

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A file lock, because the system frees it if its holder is killed."""
        with _Patrol.lock:
            os.lockf(self._file, os.F_LOCK, 0)
            try:
                yield
            finally:
                os.lockf(self._file, os.F_ULOCK, 0)


def _hashed(key: bytes) -> tuple[bytes, int]:
    digest = hashlib.blake2b(key, digest_size=16).digest()
    return digest, _FIRST_BUCKET + int.from_bytes(digest[:4]) % _BUCKETS


class _Patrol:
    """This process's lock, and the thread that gives its caches' memory back under pressure."""

    lock: Any
    caches: "weakref.WeakSet[Cache]"
    watching: bool

    @classmethod
    def reset(cls) -> None:
        cls.lock, cls.caches, cls.watching = threading.RLock(), weakref.WeakSet(), False

    @classmethod
    def watch(cls, cache: Cache) -> None:
        cls.caches.add(cache)
        if not cls.watching:
            cls.watching = True
            with suppress(RuntimeError):  # The system allows no more threads.
                threading.Thread(target=cls._patrol, name="stoker-cache", daemon=True).start()

    @classmethod
    def _patrol(cls) -> None:
        while cls.watching:
            time.sleep(budget.PATROL_SECONDS)
            cls._relieve()

    @classmethod
    def _relieve(cls) -> None:
        with cls.lock:
            caches = list(cls.caches)
            cls.watching = bool(caches)
        for cache in caches:
            if cache.used and (n := budget.excess(machine.memory(), by_share=cache.limit is None)):
                cache.release(n)


_Patrol.reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Patrol.reset)

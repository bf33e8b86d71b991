"""One loader's use of the job's store."""

import os
import sys
import time
import weakref
from collections.abc import Container, Iterable, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from stoker import machine
from stoker.cache import budget, huge_pages, job
from stoker.cache.disk import Disk, size_of
from stoker.cache.keys import is_by_content
from stoker.cache.store import CHUNK_BITS, MAX_CLIENTS, MAX_ENTRIES, Entry, Store

#: Linux's IOV_MAX.
_PARTS_A_CALL = 1024
#: A smaller entry is quicker to write through the file.
MAPPED_WRITE_BYTES = 2**16
#: Entries that are found by content don't come back if an epoch has fewer hits than this for each.
REPEATED_SHARE = 0.05
#: One in this many is still stored then, to show if they start to. Too few entries show nothing.
PROBE_EVERY, LEAST_ENTRIES = 32, 8


def make_cache(
    option: bool | int | float | str | None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_dir_size: int | float | str | None = None,
) -> "Cache | None":
    """The cache for a loader's `cache=` argument. It takes no memory until it is used."""
    limit = None if option is True else budget.parse_size(option or 0)
    if sys.platform != "linux" or (limit == 0 and cache_dir is None):
        return None
    size = None if cache_dir_size is None else budget.parse_size(cache_dir_size)
    return Cache(limit, None if cache_dir is None else Disk(cache_dir, size))


class Cache:
    """When the store is full, what no live client uses makes room, and then what saves much less
    time for each byte. All else stays: under shuffling, LRU would evict each entry just before its
    next use.

    Where a method takes `seconds`, that is the time that a hit on the entry would save.
    """

    def __init__(
        self,
        limit: int | None = None,
        disk: Disk | None = None,
        store: Store | None = None,
        number: int = 0,
        name: bytes = b"",
    ) -> None:
        #: The most for what it uses, and what nobody does. None means a share of the free memory.
        self.limit = limit
        self.disk = disk
        self._store, self._number, self._name = store, number, name or os.urandom(16)
        #: Whether the system gave no memory for it.
        self.unavailable = False
        self._refused_until = [0.0] * budget.RANKS
        self._huge_pages = huge_pages.HugePages()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is being started is the same client. Any other copy is a new one."""
        is_worker = get_spawning_popen() is not None
        client = (self._store, self._number, self._name) if is_worker else ()
        return Cache, (self.limit, self.disk, *client)

    def open(self) -> Store | None:
        """Call before workers start, so that they share it. None if the system refuses."""
        if self._store is None and not self.unavailable:
            store = job.store()
            self.unavailable = store is None
            if store:
                if self.disk:
                    self.disk.job_start_ns = int(store.counters["start"])
                with store.locked():
                    if self._store is None:
                        self._number, self._store = store.add_client(), store
                        store.counters["sized"] |= bool(self.limit)
                        weakref.finalize(self, _leave, store, self._number, os.getpid())
        return self._store

    @property
    def store(self) -> Store:
        """For a cache that has given an entry."""
        assert self._store is not None
        return self._store

    @property
    def used(self) -> int:
        """By the whole job, as are the entries."""
        return int(self._store.counters["used"]) if self._store else 0

    @property
    def entries(self) -> int:
        return int(self._store.chunks["entries"].sum()) if self._store else 0

    @property
    def releases(self) -> int:
        """While this stays the same, so does every entry."""
        return int(self._store.counters["releases"]) if self._store else 0

    @property
    def epochs(self) -> int:
        """How many this client's loader has finished."""
        return int(self._store.clients[self._number]["epochs"]) if self._store else 0

    def private(self, key: bytes) -> bytes:
        """For a key that means something only to this client, such as a row's number."""
        return b"P%b%b" % (self._name, key)

    def find(self, key: bytes, variants: Container[int] | None = None) -> Entry | None:
        """The latest entry under this key, of one of these variants or else of any."""
        store = self._store or self.open()
        return store.find(key, variants, 1 << self._number) if store else None

    def holds(self, offset: int) -> bool:
        """See Note [Space is never reused]."""
        return self.store.holds(offset)

    def view(self, entry: Entry) -> memoryview:
        return self.store.memory[entry.offset : entry.offset + entry.size]

    def copy(self, entry: Entry, targets: list[Any], start: int = 0) -> bool:
        """Fill contiguous buffers with its bytes from `start` on. False if it has been released.

        Through the mapping, which is as quick as a read of the file at first, and then four times.
        """
        source = np.frombuffer(self.view(entry)[start:], np.uint8)
        for target in targets:
            flat = np.frombuffer(target, np.uint8)
            flat[:], source = source[: len(flat)], source[len(flat) :]
        return self._is_still_held(entry.offset, entry.size)

    def wants(self, key: bytes, size: int = 1, seconds: float | None = None) -> bool:
        """False if it is plain that this entry would be refused."""
        if self.unavailable or time.monotonic() < self._refused_until[budget.rank(size, seconds)]:
            return False
        if self._is_unrepeated(key):
            return key[1] % PROBE_EVERY == 0
        return self.limit is None or size <= self.limit

    def disk_wants(self, key: bytes | None) -> bool:
        """The same for a result on disk."""
        if not (key and self.disk and self.disk.takes_more) or self.disk.is_slow:
            return False
        return not self._is_unrepeated(key)

    def reserve(
        self, keys: Sequence[bytes], sizes: Iterable[int], seconds: float | None = None
    ) -> list[int | None]:
        """An offset to write each entry at, or None where it is not to be stored."""
        if (store := self.open()) is None:
            return [None] * len(keys)
        asked = list(zip(keys, sizes, strict=True))
        with store.locked():
            offsets = [self._take(store, key, size, seconds) for key, size in asked]
        for offset, (_, size) in zip(offsets, asked, strict=True):
            if offset is not None:
                # A chunk starts with small pages, so that a few small entries take little memory.
                start = offset + (offset % 2**CHUNK_BITS == 0)
                self._huge_pages.back(store.shared.file, start, offset + size)
        return offsets

    def publish(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        """Let every process find entries whose bytes have been written."""
        with self.store.locked():
            for key, entry in entries:
                self.store.publish(key, entry)

    def put_bytes(self, key: bytes, data: Any) -> Entry | None:
        return self.put_parts(key, [data])

    def put_parts(
        self, key: bytes, parts: list[Any], variant: int = 0, seconds: float | None = None
    ) -> Entry | None:
        """Store contiguous buffers end to end, if there is room."""
        size = size_of(parts)
        (offset,) = self.reserve([key], [size], seconds)
        try:
            if offset is None or self._write(parts, offset) != size:
                return None
        except OSError:  # A limit on the size of files, or on memory.
            return None
        if not self._is_still_held(offset, size):
            return None
        self.publish([(key, entry := Entry(offset, size, variant))])
        return entry

    def release(self, n_bytes: int) -> None:
        with self.store.locked():
            self.store.release(n_bytes, unused_only=False)

    def end_epoch(self) -> None:
        """Free the entries that were found by content and did not come back, and store no more.

        JPEG compression as an augmentation makes new bytes for each sample.
        """
        if (store := self._store) is None:
            return
        with store.locked():
            client, chunks = store.clients[self._number], store.chunks
            own = np.flatnonzero(chunks["trial"] == self._number + 1)
            old = own[chunks["age"][own] > 0]
            count, hits = chunks["entries"][old].sum(), chunks["hits"][old].sum()
            client["ends"][1] = 0
            client["epochs"] += 1
            chunks["age"][own], chunks["hits"][own] = 1, 0
            if count >= LEAST_ENTRIES or hits:
                is_first = not client["unrepeated"]
                client["unrepeated"] = unrepeated = hits < REPEATED_SHARE * count
                chunks["trial"][old] = 0
                if unrepeated:  # The latest probes have yet to be tried.
                    store.free((own if is_first else old).tolist())

    def _is_still_held(self, offset: int, size: int) -> bool:
        """If its chunk has been released, then reading or writing it has made its pages again."""
        if not (is_held := self.holds(offset)):
            first, end = offset - offset % huge_pages.SIZE, offset + size
            self.store.shared.free(first, end + -end % huge_pages.SIZE - first)
        return is_held

    def _is_unrepeated(self, key: bytes) -> bool:
        store = self._store
        return bool(store and is_by_content(key) and store.clients[self._number]["unrepeated"])

    def _write(self, parts: list[Any], offset: int) -> int:
        """Writes to the file take turns, across all workers, so large ones use the mapping."""
        done, shared, size = 0, self.store.shared, size_of(parts)
        if size >= MAPPED_WRITE_BYTES and shared.allocate(offset, size):
            target = np.frombuffer(shared.bytes, np.uint8, size, offset)
            np.concatenate([np.frombuffer(part, np.uint8) for part in parts], out=target)
            return size
        for start in range(0, len(parts), _PARTS_A_CALL):
            done += os.pwritev(shared.file, parts[start : start + _PARTS_A_CALL], offset + done)
        return done

    def _take(self, store: Store, key: bytes, size: int, seconds: float | None) -> int | None:
        size = -(-max(size, 1) // 64) * 64
        if not self.wants(key, size, seconds) or store.counters["entries"] >= MAX_ENTRIES:
            return None
        rank = budget.rank(size, seconds)
        if (lacking := self._lacking(store, size)) > 0:
            if not self._make_room(store, lacking, rank):
                self._refuse(rank)
                return None
            store.counters["granted"] = store.counters["used"] + size
        kept_as = budget.RANKS - 1 if seconds is None else rank
        return store.append(self._number, is_by_content(key), kept_as, size)

    def _make_room(self, store: Store, lacking: int, rank: int) -> bool:
        lacking -= store.release(lacking, unused_only=True)
        if lacking <= 0:
            return True
        # They would otherwise fill the room that is made.
        self._refuse(lower := rank - budget.RANKS_TO_DISPLACE)
        return store.displace(lacking, self._number, lower) > 0

    def _refuse(self, highest_rank: int) -> None:
        for rank in range(highest_rank + 1):
            self._refused_until[rank] = time.monotonic() + budget.RETRY_SECONDS

    def _lacking(self, store: Store, size: int) -> int:
        used = int(store.counters["used"])
        if self.limit is not None and (excess := used + size - self.limit) > 0:
            excess -= store.used_by_others(self._number)
            if excess > 0:
                return excess
        if used + size > store.counters["granted"]:
            room = budget.room(machine.memory(), by_share=self.limit is None)
            if room < size:
                return size
            store.counters["granted"] = used + max(size, min(room, budget.GRANT_BYTES))
        return 0


def _leave(store: Store, number: int, pid: int) -> None:
    """Not from a forked worker, and not for the number that many may share."""
    if os.getpid() == pid and number < MAX_CLIENTS - 1:
        store.clients[number]["pid"] = 0

"""The memory that a job's caches share: chunks of entries, and the table that finds them.

Note [Space is never reused]. Entries are appended to chunks of a sparse file, and are never moved
or overwritten. Memory is given back by marking a chunk empty, and then freeing its pages. So a
reader needs no lock: it uses an entry's bytes, and trusts them if `holds` is still true afterwards.
"""

import hashlib
import os
import threading
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from struct import Struct
from typing import NamedTuple

import numpy as np
import psutil

from stoker import machine
from stoker.cache import huge_pages
from stoker.cache.budget import RANKS
from stoker.processes.shared_memory import SharedMemory

#: Memory is given back a chunk at a time. A larger entry has a longer chunk to itself.
CHUNK_BITS = 24
MAX_ENTRIES, MAX_CHUNKS, MAX_CLIENTS = 2**25, 2**20, 63
_BUCKETS = 2**20
LABEL = "stoker-cache-3"

#: `used` may grow to `granted` before the free memory is looked at again. `sized` says that some
#: client was given a size, which may then be more than the usual share. `start` is the job's.
_COUNTERS = ("used", "granted", "sized", "chunks", "entries", "releases", "released_at", "start")
COUNTERS = np.dtype([(name, np.int64) for name in _COUNTERS])
#: `ends` are where its next entries go, for each rank: those that are found by a file, and those by
#: content. `epochs` counts those that its loader has finished.
CLIENT = np.dtype(
    [("ends", np.int64, (2, RANKS)), *[(n, np.int64) for n in ("pid", "unrepeated", "epochs")]]
)
#: `users` has a bit for each client that has used it. For entries that are found by content,
#: `trial` is their client's number plus one until it is known whether they come back.
CHUNK = np.dtype(
    [(name, np.int64) for name in ("used", "users", "hits", "entries", "trial", "age", "rank")]
)
_CHUNK_WORDS = CHUNK.itemsize // 8
_USED, _USERS, _HITS = range(3)
#: The key's digest, the record before it in its bucket, and the `Entry`.
_RECORD = Struct("16s4q")
_CLIENTS_AT, _CHUNKS_AT = 4096, 32768
_BUCKETS_AT = _CHUNKS_AT + MAX_CHUNKS * CHUNK.itemsize
_RECORDS_AT = _BUCKETS_AT + 8 * _BUCKETS
_FIRST_CHUNK = 1 + ((_RECORDS_AT + MAX_ENTRIES * _RECORD.size) >> CHUNK_BITS)


class Entry(NamedTuple):
    offset: int
    size: int
    #: Tells apart what may be stored under one key.
    variant: int = 0


class Store:
    """Methods that change it, but for `find`, are called inside `locked`."""

    def __init__(self, shared: SharedMemory) -> None:
        self.shared, self.memory = shared, shared.bytes
        self.counters = np.frombuffer(self.memory, COUNTERS, 1)[0]
        self.clients = np.frombuffer(self.memory, CLIENT, MAX_CLIENTS, _CLIENTS_AT)
        self._chunks = np.frombuffer(self.memory, CHUNK, MAX_CHUNKS, _CHUNKS_AT)
        # The same as plain words, which are quicker to reach one at a time.
        self._chunk_words = self.memory[_CHUNKS_AT:_BUCKETS_AT].cast("q")
        self._buckets = self.memory[_BUCKETS_AT:_RECORDS_AT].cast("q")
        #: Where offset 0 is mapped in this process.
        self.address = shared.address

    @classmethod
    def create(cls) -> "Store | None":
        """None if the system refuses. Its size is address space only."""
        size = min(MAX_CHUNKS, _FIRST_CHUNK + (16 * machine.memory().total >> CHUNK_BITS))
        least = _FIRST_CHUNK + 4
        shared = SharedMemory.create(LABEL, size << CHUNK_BITS, least << CHUNK_BITS, 1 / 4)
        if not shared:
            return None
        store = cls(shared)
        store.counters["start"] = time.time_ns()
        return store

    def __reduce__(self) -> tuple[type, tuple[SharedMemory]]:
        return Store, (self.shared,)

    @property
    def chunks(self) -> np.ndarray:
        """Those that have been handed out, by their offsets' high bits."""
        return self._chunks[: _FIRST_CHUNK + self.counters["chunks"]]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A file lock, because the system frees it if its holder is killed."""
        with _threads.lock:
            os.lockf(self.shared.file, os.F_LOCK, 0)
            try:
                yield
            finally:
                os.lockf(self.shared.file, os.F_ULOCK, 0)

    def find(self, key: bytes, variants: Container[int] | None, user: int) -> Entry | None:
        """The latest entry of one of these variants, or else of any. `user` is the client's bit."""
        digest, bucket = _hashed(key)
        at, words = self._buckets[bucket], self._chunk_words
        while at:
            stored, at, offset, size, variant = _RECORD.unpack_from(self.memory, at)
            if stored == digest and (variants is None or variant in variants):
                chunk = (offset >> CHUNK_BITS) * _CHUNK_WORDS
                if words[chunk + _USED]:
                    words[chunk + _USERS] |= user
                    words[chunk + _HITS] += 1
                    return Entry(offset, size, variant)
        return None

    def holds(self, offset: int) -> bool:
        """See Note [Space is never reused]."""
        return self._chunk_words[(offset >> CHUNK_BITS) * _CHUNK_WORDS + _USED] > 0

    def append(self, client: int, by_content: bool, rank: int, size: int) -> int | None:
        """The offset for a new entry. None once the address space is used up."""
        ends, counters = self.clients[client]["ends"][int(by_content)], self.counters
        start = int(ends[rank])
        fits = start and start >> CHUNK_BITS == (start + size) >> CHUNK_BITS and self.holds(start)
        if not fits:
            number, count = len(self.chunks), (size >> CHUNK_BITS) + 1
            if (number + count) << CHUNK_BITS > len(self.memory):
                return None
            counters["chunks"] += count
            self._chunks[number] = 0, 1 << client, 0, 0, (client + 1) * by_content, 0, rank
            start = number << CHUNK_BITS
        chunk = self._chunks[start >> CHUNK_BITS]
        chunk["used"] += size
        chunk["entries"] += 1
        counters["used"] += size
        ends[rank] = start + size if size >> CHUNK_BITS == 0 else 0
        return start

    def publish(self, key: bytes, entry: Entry) -> None:
        """Let every process find an entry whose bytes have been written."""
        if (count := int(self.counters["entries"])) < MAX_ENTRIES:
            digest, bucket = _hashed(key)
            at = _RECORDS_AT + count * _RECORD.size
            self.counters["entries"] = count + 1
            _RECORD.pack_into(self.memory, at, digest, self._buckets[bucket], *entry)
            self._buckets[bucket] = at

    def add_client(self) -> int:
        """A number for it. If there are too many, they share the last."""
        for number in range(MAX_CLIENTS):
            if not self._is_live(number):
                self.clients[number] = 0, os.getpid(), 0, 0
                chunks = self.chunks
                chunks["users"] &= ~(1 << number)
                chunks["trial"][chunks["trial"] == number + 1] = 0
                return number
        return MAX_CLIENTS - 1

    def release(self, n_bytes: int, unused_only: bool) -> int:
        """Free this much, first what no live client uses and then the oldest. Says how much."""
        chunks, live = self.chunks, self._live_users()
        filled = np.flatnonzero(chunks["used"])
        is_used = chunks["users"][filled] & live != 0
        order = filled[~is_used] if unused_only else filled[np.argsort(is_used, kind="stable")]
        return self._free_first(order, n_bytes)

    def displace(self, n_bytes: int, client: int, rank: int) -> int:
        """Free this much of a client's entries of this rank and lower, or else none."""
        chunks = self.chunks
        lower = np.flatnonzero((chunks["users"] >> client & 1 == 1) & (chunks["rank"] <= rank))
        if chunks["used"][lower].sum() < n_bytes:
            return 0
        return self._free_first(lower[np.argsort(chunks["rank"][lower], kind="stable")], n_bytes)

    def used_by_others(self, client: int) -> int:
        """The bytes that live clients use, and this one doesn't."""
        users = self.chunks["users"]
        is_theirs = (users & self._live_users() != 0) & (users >> client & 1 == 0)
        return int(self.chunks["used"][is_theirs].sum())

    def free(self, numbers: Iterable[int]) -> int:
        freed = 0
        for number in numbers:
            used = int(self._chunks[number]["used"])
            self._chunks[number] = 0
            self.counters["releases"] += 1
            self.counters["used"] -= used
            self.shared.free(number << CHUNK_BITS, -(-used // huge_pages.SIZE) * huge_pages.SIZE)
            freed += used
        self.counters["granted"] = min(self.counters["granted"], self.counters["used"])
        return freed

    def _free_first(self, order: np.ndarray, n_bytes: int) -> int:
        enough = np.searchsorted(np.cumsum(self.chunks["used"][order]), n_bytes) + 1
        return self.free(order[:enough].tolist())

    def _live_users(self) -> int:
        taken = np.flatnonzero(self.clients["pid"]).tolist()
        return sum(1 << number for number in taken if self._is_live(number))

    def _is_live(self, number: int) -> bool:
        pid = int(self.clients[number]["pid"])
        return pid > 0 and psutil.pid_exists(pid)


def _hashed(key: bytes) -> tuple[bytes, int]:
    digest = hashlib.blake2b(key, digest_size=16).digest()
    return digest, int.from_bytes(digest[:4]) % _BUCKETS


class _Threads:
    """A file lock doesn't keep one process's threads apart."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Threads.__init__(_threads))

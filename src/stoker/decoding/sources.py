"""A batch's encoded images, in files or in memory: their cache keys, and their bytes."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import overlay
from stoker.cache.keys import SETTLE_SECONDS, key_of_bytes
from stoker.decoding import files
from stoker.fallback import Fallback
from stoker.transforms import team
from stoker.transforms.kernels.picture import JOB
from stoker.transforms.team import address_of

#: Storage that takes longer than this for a file is waited for by many threads at once.
SLOW_FILE_SECONDS = 0.0005
WAITING_THREADS = 32
#: A batch's files are in memory all at once. Larger ones go the ordinary way, one at a time.
MAX_BATCH_BYTES = 512 * 2**20


class Source(Protocol):
    def keys(self) -> Sequence[bytes | None]:
        """For each image, bytes that change when it does. None if it must not be cached."""

    def read(self, which: list[int]) -> list[NDArray[np.uint8]]: ...


@dataclass
class Blobs:
    blobs: Sequence[Any]

    def keys(self) -> Sequence[bytes | None]:
        return [key_of_bytes(blob) for blob in self.blobs]

    def read(self, which: list[int]) -> list[NDArray[np.uint8]]:
        return [np.frombuffer(self.blobs[number], np.uint8) for number in which]


class Storage:
    """Runs system calls on as many threads as the storage's latency calls for."""

    def __init__(self) -> None:
        self._slow: dict[int, bool] = {}

    def run(self, task: int, jobs: NDArray[np.void]) -> None:
        threads = min(len(jobs), WAITING_THREADS if self._slow.get(task) else 1)
        start, busy = time.perf_counter(), time.thread_time()
        team.run(task, address_of(jobs), len(jobs), threads)
        blocked = time.perf_counter() - start - (time.thread_time() - busy)
        self._slow[task] = blocked * threads / len(jobs) > SLOW_FILE_SECONDS
        if jobs["failed"].any():
            raise Fallback("a file could not be read in one piece")


class Files:
    def __init__(self, paths: Sequence[Any], storage: Storage) -> None:
        text = b"\0".join(map(os.fsencode, overlay.for_reading(paths))) + b"\0"
        self._text = np.frombuffer(bytearray(text), np.uint8)
        ends = np.flatnonzero(self._text == 0)
        if len(ends) != len(paths):
            raise Fallback("a path holds a null byte")
        self._storage = storage
        self._status = np.empty((len(paths), files.STATX_WORDS), np.int64)
        self._jobs = np.zeros(len(paths), JOB)
        self._jobs["path"] = address_of(self._text) + np.concatenate([[0], ends[:-1] + 1])
        self._jobs["identity"] = (
            address_of(self._status) + np.arange(len(paths)) * 8 * files.STATX_WORDS
        )
        self._now = time.time()
        storage.run(files.identify.address, self._jobs)

    def keys(self) -> Sequence[bytes | None]:
        times = [files.CHANGED, files.CHANGED + 1, files.MODIFIED, files.MODIFIED + 1]
        identity = self._status.take([files.DEVICE, files.INODE, files.SIZE, *times], axis=1)
        seconds = self._status[:, [files.CHANGED, files.MODIFIED]]
        nanoseconds = self._status[:, [files.CHANGED + 1, files.MODIFIED + 1]]
        settled = (seconds + nanoseconds / 1e9).max(axis=1) <= self._now - SETTLE_SECONDS
        keys = identity.view(f"V{identity.strides[0]}").ravel().tolist()
        return [key if old else None for key, old in zip(keys, settled.tolist(), strict=True)]

    def read(self, which: list[int]) -> list[NDArray[np.uint8]]:
        jobs, sizes = self._jobs[which], self._status[which, files.SIZE]
        if sizes.sum() > MAX_BATCH_BYTES:
            raise Fallback("a batch's files are too large to hold at once")
        contents = [np.empty(size + 1, np.uint8) for size in sizes.tolist()]
        jobs["address"], jobs["size"] = list(map(address_of, contents)), sizes
        self._storage.run(files.read.address, jobs)
        return [content[:-1] for content in contents]

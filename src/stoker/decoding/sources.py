"""A batch's encoded images, in files or in memory: their cache keys, and their bytes."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import overlay
from stoker.cache.keys import key_of_bytes, key_of_identity
from stoker.decoding import files
from stoker.decoding.batch import ImageBatch
from stoker.fallback import Fallback
from stoker.reading import waits
from stoker.transforms import launch
from stoker.transforms.kernels.picture import JOB
from stoker.transforms.launch import address_of

#: Storage that takes longer than this for a file is waited for by many threads at once.
SLOW_FILE_SECONDS = 0.0005
WAITING_THREADS = 32
#: A batch's files are in memory all at once. Larger ones go the ordinary way, one at a time.
MAX_BATCH_BYTES = 512 * 2**20
_TIMES = np.array([files.MODIFIED, files.CHANGED])


class ImageFiles(Protocol):
    #: Spent on them before `load`.
    decoding_seconds: float

    def keys(self) -> Sequence[bytes | None]:
        """For each image, bytes that change when it does. None if it must not be cached."""

    def load(self, batch: ImageBatch, which: list[int]) -> None:
        """Give these jobs their images."""


@dataclass
class Blobs:
    blobs: Sequence[Any]
    suffix: bytes
    decoding_seconds = 0.0

    def keys(self) -> Sequence[bytes | None]:
        return [key_of_bytes(blob) + self.suffix for blob in self.blobs]

    def load(self, batch: ImageBatch, which: list[int]) -> None:
        batch.set_encoded(which, self.read(which))

    def read(self, which: list[int]) -> list[NDArray[np.uint8]]:
        return [np.frombuffer(self.blobs[number], np.uint8) for number in which]


class Storage:
    """Runs system calls on as many threads as the storage's latency calls for."""

    def __init__(self) -> None:
        self.slow: dict[int, bool] = {}

    def run(self, task: int, jobs: NDArray[np.void]) -> None:
        threads = min(len(jobs), WAITING_THREADS if self.slow.get(task) else 1)
        start, busy = time.perf_counter(), time.thread_time()
        launch.run(task, address_of(jobs), len(jobs), threads)
        blocked = time.perf_counter() - start - (time.thread_time() - busy)
        self.slow[task] = blocked * threads / len(jobs) > SLOW_FILE_SECONDS
        waits.seconds += blocked if self.slow[task] else 0
        if jobs["failed"].any():
            raise Fallback("a file could not be read in one piece")


class Files:
    decoding_seconds = 0.0

    def __init__(self, paths: Sequence[Any], storage: Storage, suffix: bytes) -> None:
        text = b"\0".join(map(os.fsencode, overlay.for_reading(paths))) + b"\0"
        self._text = np.frombuffer(bytearray(text), np.uint8)
        ends = np.flatnonzero(self._text == 0)
        if len(ends) != len(paths):
            raise Fallback("a path holds a null byte")
        self._storage, self._suffix = storage, suffix
        self._status = np.empty((len(paths), files.STATX_WORDS), np.int64)
        self._jobs = np.zeros(len(paths), JOB)
        self._jobs["path"] = address_of(self._text) + np.concatenate([[0], ends[:-1] + 1])
        self._jobs["identity"] = (
            address_of(self._status) + np.arange(len(paths)) * 8 * files.STATX_WORDS
        )
        storage.run(files.identify.address, self._jobs)

    @property
    def is_slow(self) -> bool:
        """Whether the latest read had to wait for the storage."""
        return self._storage.slow.get(files.read.address, False)

    def keys(self) -> Sequence[bytes | None]:
        status, suffix = self._status, self._suffix
        modes, devices = status[:, files.MODE] >> 32 & 0xFFFF, status[:, files.DEVICE].tolist()
        identities = zip(
            modes.tolist(),
            (os.makedev(device & 0xFFFFFFFF, device >> 32) for device in devices),
            *status[:, [files.INODE, files.SIZE]].T.tolist(),
            *(status[:, _TIMES] * 10**9 + status[:, _TIMES + 1]).T.tolist(),
            strict=True,
        )
        return [(key := key_of_identity(*each)) and key + suffix for each in identities]

    def load(self, batch: ImageBatch, which: list[int]) -> None:
        batch.set_encoded(which, self.read(which))

    def read(self, which: list[int]) -> list[NDArray[np.uint8]]:
        jobs, sizes = self._jobs[which], self._status[which, files.SIZE]
        if sizes.sum() > MAX_BATCH_BYTES:
            raise Fallback("a batch's files are too large to hold at once")
        contents = [np.empty(size + 1, np.uint8) for size in sizes.tolist()]
        jobs["address"], jobs["size"] = list(map(address_of, contents)), sizes
        self._storage.run(files.read.address, jobs)
        return [content[:-1] for content in contents]

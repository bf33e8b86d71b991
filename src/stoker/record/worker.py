"""How a worker reports to the main process: through files in its loader's folder.

`PID.work` is its `Work` so far, replaced whole. `PID.slot` is shared memory that says what it has
in hand right now, and outlives a crash. `PID.stack` receives its stack on request.
"""

import faulthandler
import json
import mmap
import multiprocessing.queues
import multiprocessing.util
import os
import signal
import threading
import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import psutil
from torch.utils.data import get_worker_info

from stoker.record.changes import Changes
from stoker.record.files import write_whole
from stoker.record.safety import harmless
from stoker.record.work import Work

#: A worker saves after these batches, and then so seldom that saving takes 0.25% of its time.
EARLY_SAVES, SAVE_PAUSE = (1, 4, 16), 400
STACK_SIGNAL = getattr(signal, "SIGRTMIN", -7) + 7
ID, KEY, BUSY_SINCE_US, BATCHES, GIVES_STACK, EXITED = range(6)
NO_KEY = -1


class Reporter:
    """The worker's end."""

    def __init__(self, folder: Path, work: Work) -> None:
        info = get_worker_info()
        self.id = info.id if info else 0
        self._work, self._stem, self._due = work, folder / str(os.getpid()), 0.0
        with open(self._stem.with_suffix(".slot"), "w+b", buffering=0) as file:
            file.write(array("q", [self.id, NO_KEY, 0, 0, 0, 0]))
            self._slot = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        if STACK_SIGNAL:
            # faulthandler answers even while the GIL is held for good.
            descriptor = os.open(self._stem.with_suffix(".stack"), os.O_CREAT | os.O_WRONLY, 0o600)
            faulthandler.register(STACK_SIGNAL, descriptor, all_threads=False)
            self._slot[GIVES_STACK] = 1
        multiprocessing.queues._ForkingPickler = _timed_pickler(work)  # type: ignore[attr-defined]
        self._changes = Changes(info.dataset if info else None)
        multiprocessing.util.Finalize(None, self._exits, exitpriority=100)

    def begins(self) -> None:
        self._slot[BUSY_SINCE_US] = int(time.perf_counter() * 1e6)

    def holds(self, key: Any) -> None:
        self._slot[KEY] = key if type(key) is int and 0 <= key < 1 << 63 else NO_KEY

    def ends(self, now: float) -> bool:
        """Return whether anyone still listens."""
        slot, batches = self._slot, self._work.totals.batches
        slot[BUSY_SINCE_US], slot[KEY], slot[BATCHES] = 0, NO_KEY, batches
        return self._save() if now >= self._due or batches in EARLY_SAVES else True

    def _save(self) -> bool:
        start, work = time.thread_time(), self._work
        native = psutil.Process().num_threads() - threading.active_count()
        work.native_threads = max(work.native_threads, native)
        self._changes.note(work)
        if hasattr(os, "sched_getaffinity"):
            work.affinity = sorted(os.sched_getaffinity(0))
        try:
            write_whole(self._stem.with_suffix(".work"), work.to_json())
        except OSError:  # The profile has ended, and taken its folder along.
            return False
        self._due = time.perf_counter() + SAVE_PAUSE * (time.thread_time() - start)
        return True

    @harmless
    def _exits(self) -> None:
        self._save()
        self._slot[EXITED] = 1


def _timed_pickler(work: Work) -> type:
    """The queue's pickler, timed. Pickling a batch is what moves it into shared memory."""

    class TimedPickler(ForkingPickler):
        @classmethod
        def dumps(cls, obj: Any, protocol: int | None = None) -> Any:
            start = time.thread_time()
            data = ForkingPickler.dumps(obj, protocol)
            work.totals.sent += 1
            work.totals.send_cpu += time.thread_time() - start
            return data

    return TimedPickler


@dataclass(frozen=True)
class Worker:
    """The main process's view of a worker, at one moment. It may have died since, or before."""

    pid: int
    id: int
    #: The index of the sample in hand. None between samples, and if samples are not timed.
    key: int | None
    #: When its batch was begun, by `time.perf_counter`. None while it is idle.
    busy_since: float | None
    batches: int
    #: Whether it ended in the ordinary way.
    exited: bool
    _stack_file: Path | None

    def stack(self, patience: float = 0.5) -> str | None:
        """Its main thread's stack now, as faulthandler writes it. Only for a stuck worker."""
        if self._stack_file is None or self.exited:
            return None
        try:
            seen = size = self._stack_file.stat().st_size
            os.kill(self.pid, STACK_SIGNAL)
            deadline = time.perf_counter() + patience
            while time.perf_counter() < deadline:
                time.sleep(0.02)
                before, size = size, self._stack_file.stat().st_size
                if size == before != seen:
                    break
            return self._stack_file.read_bytes()[seen:].decode(errors="replace") or None
        except OSError:
            return None


def workers_in(folder: Path) -> Iterator[Worker]:
    for file in folder.glob("*.slot"):
        try:
            slot = array("q", file.read_bytes())
        except FileNotFoundError:
            continue
        if slot:
            yield Worker(
                pid=int(file.stem),
                id=slot[ID],
                key=None if slot[KEY] == NO_KEY else slot[KEY],
                busy_since=slot[BUSY_SINCE_US] / 1e6 or None,
                batches=slot[BATCHES],
                exited=bool(slot[EXITED]),
                _stack_file=file.with_suffix(".stack") if slot[GIVES_STACK] else None,
            )


def absorb_exited(folder: Path, into: Work) -> None:
    """Take over what finished workers saved, so that many epochs leave no pile of files."""
    for worker in workers_in(folder):
        if worker.exited:
            into.add(_read(folder / f"{worker.pid}.work"))
            for suffix in ("work", "stack", "slot"):
                (folder / f"{worker.pid}.{suffix}").unlink(missing_ok=True)


def saved_work(folder: Path) -> Iterator[Work]:
    """What the workers that were not absorbed have saved so far."""
    return map(_read, folder.glob("*.work"))


def _read(file: Path) -> Work:
    return Work.from_json(json.loads(file.read_bytes())) if file.exists() else Work()

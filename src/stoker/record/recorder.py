"""Tracks the loaders of one process, and builds and saves its record."""

import atexit
import multiprocessing.util
import os
import shutil
import socket
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.utils import data

from stoker import machine
from stoker.compat import observing
from stoker.loader import swap
from stoker.loader.iterator import Batches
from stoker.record import dataset_state, facts, files, leak_sites, safety, worker
from stoker.record.faults import FINAL_HANG_SECONDS
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import calling_line, calling_place, methods_of
from stoker.record.loader_timer import LoaderTimer
from stoker.record.monitor import Monitor
from stoker.record.options import RecordOptions
from stoker.record.safety import never_raises
from stoker.record.schema import Facts, LoaderRecord, Record
from stoker.record.tracked_loader import TrackedLoader
from stoker.redaction import redacted

MAX_LOADERS = 64
#: Of loaders that differ only in length, as a client's or a fold's do, this many get a timer each.
MAX_ALIKE = 8


class Recorder:
    def __init__(self, options: RecordOptions) -> None:
        self.options, self.pid = options, os.getpid()
        self.has_limits = options.batches is not None or options.seconds is not None
        self.loaders: list[TrackedLoader] = []
        self._adopted: list[LoaderRecord] = []
        self.stopped_early = False
        self._lock = threading.RLock()
        self._monitor: Monitor | None = None
        self._closed = False

    @never_raises
    def timer_for(self, source: Any, place: str | None) -> LoaderTimer:
        """Loaders that are built again and again at one place, and are alike, share a timer."""
        for each in self.loaders:
            if each.source() is source:
                return each.timer
        place, is_loader = place or calling_place(), isinstance(source, data.DataLoader)
        known: Facts = facts.of_loader(source) if is_loader else {}
        methods = methods_of(source) if is_loader else ()
        known["loop"] = calling_place(methods)
        known["engine"] = (
            ("stoker" if swap.runs_on_engine(source) else "torch") if is_loader else None
        )
        dataset, length = source.dataset if is_loader else source, facts.length_of(source)
        tracked = self._find_alike(place, known, length, dataset)
        if tracked is None:
            tracked = self._start_tracking(place, known)
            loop = calling_line(methods)
            tracked.timer.facts = known | {
                "length": length,
                "containers": dataset_state.container_lengths(dataset) if is_loader else {},
                "loop_keeps": loop and leak_sites.of_loop(*loop),
            }
        tracked.timer.facts["loaders"] = tracked.timer.facts.get("loaders", 0) + 1
        tracked.refer_to(source, dataset)
        return tracked.timer

    @never_raises
    def note_pass(self, timer: LoaderTimer, loader: Any) -> None:
        """A pass begins. Until one has gone past its first batch, the last may have been a peek."""
        if timer.batches <= timer.overheads["iterators"]:
            methods = methods_of(loader)
            loop = calling_line(methods)
            if (place := calling_place(methods)) != timer.facts["loop"]:
                timer.facts |= {"loop": place, "loop_keeps": loop and leak_sites.of_loop(*loop)}

    def _find_alike(
        self, place: str, signature: Facts, length: int | None, dataset: Any
    ) -> TrackedLoader | None:
        here = [tracked for tracked in self.loaders if tracked.place == place]
        alike = [tracked for tracked in here if tracked.signature == signature]
        for tracked in alike:
            replaces = tracked.source() is None or tracked.dataset() is dataset
            if replaces and tracked.timer.facts["length"] == length:
                return tracked
        is_full = len(alike) >= MAX_ALIKE or len(self.loaders) >= MAX_LOADERS
        return (alike or here)[0] if here and is_full else None

    def _start_tracking(self, place: str, signature: Facts) -> TrackedLoader:
        self.begin()
        folder = self._scratch / str(len(self.loaders))
        folder.mkdir()
        before = sum(tracked.place == place for tracked in self.loaders)
        name = f"{place} ({before + 1})" if before else place
        timer = LoaderTimer(name, folder, self.options.stall_threshold)
        self.loaders.append(TrackedLoader(timer, place, signature))
        timer.on_settled = self.loaders[-1].ask_planner
        return self.loaders[-1]

    def adopt(self, loaders: list[LoaderRecord]) -> None:
        """Take the loaders of a profile that ended inside this one. The longest waits are kept."""
        self.begin()
        adopted = [*self._adopted, *loaders]
        adopted.sort(key=lambda each: -each["series"]["wait"]["total"] if each["series"] else 0)
        self._adopted = adopted[:MAX_LOADERS]

    def begin(self) -> None:
        """A process that never iterates a loader starts no thread and writes no file."""
        if self._monitor is None:
            self._scratch = Path(tempfile.mkdtemp(prefix=".stoker-", dir=self.options.folder))
            self.began, self._began_at = time.perf_counter(), time.time()
            self._rank = _rank()
            self._monitor = Monitor(self)
            atexit.register(self.close)
            multiprocessing.util.Finalize(None, self.close, exitpriority=100)

    @never_raises
    def note_iterator(self, timer: LoaderTimer, loader: Any, iterator: Any) -> None:
        tracked = self._tracked(timer)
        observing.probe_in_process(iterator, timer.probe)
        tracked.faults.note_deaths(tracked.timer, tracked.dataset())
        tracked.faults.processes = observing.processes_of(iterator)
        if isinstance(iterator, Batches):
            tracked.report = iterator.report
        elif reason := swap.left_alone(loader, iterator):
            timer.facts["plan"] = [f"It was left as it is: {reason}."]
        if loader is not None and (epoch := facts.sampler_epoch(loader)) is not None:
            timer.facts["sampler_epochs"] = [*timer.facts.get("sampler_epochs", ())[-7:], epoch]

    @never_raises
    def note_failure(self, timer: LoaderTimer) -> None:
        tracked = self._tracked(timer)
        tracked.faults.note_hang(timer, tracked.dataset(), FINAL_HANG_SECONDS)
        tracked.faults.note_deaths(timer, tracked.dataset())

    def check_limits(self, timer: LoaderTimer) -> None:
        batches, seconds = self.options.batches, self.options.seconds
        enough = batches is not None and timer.batches >= batches
        if enough or (seconds is not None and time.perf_counter() - self.began >= seconds):
            self.stopped_early = True
            raise SystemExit(0)

    def _tracked(self, timer: LoaderTimer) -> TrackedLoader:
        return next(tracked for tracked in self.loaders if tracked.timer is timer)

    @never_raises
    def merge_exited_workers(self) -> None:
        """Add what finished workers saved to their loaders' stats."""
        with self._lock:
            for tracked in list(self.loaders):
                worker.merge_exited(tracked.timer.probe.folder, tracked.finished)

    def update_facts(self) -> None:
        """Note what a later record could not see, as the loop may have dropped it by then."""
        with self._lock:
            for tracked in list(self.loaders):
                never_raises(tracked.update_facts)(FetchStats(), False)

    def record(self, exact: bool = True) -> Record:
        with self._lock:
            loaders = [tracked.to_json(exact, self._closed) for tracked in self.loaders]
            return {
                "kind": files.KIND,
                "schema": files.SCHEMA,
                "rank": self._rank if self._monitor else None,
                "host": socket.gethostname(),
                "began": self.began if self._monitor else None,
                "cores": machine.cores(),
                "local_ranks": machine.local_ranks(),
                "command": self.options.command,
                "stall_threshold": self.options.stall_threshold,
                "stopped_early": self.stopped_early,
                "complete": self._closed,
                "failures": list(safety.failures.values()),
                "loaders": [*self._adopted, *filter(None, loaders)],
                "health": self._monitor.health.to_json() if self._monitor else None,
            }

    @never_raises
    def save(self) -> None:
        with self._lock:
            if self.options.folder and self._scratch.exists():
                name = files.name_of(
                    f"{self.pid}-{self._began_at:.0f}", self.options.launch, self._rank
                )
                record = redacted(self.record(self._closed))
                files.write_whole(Path(self.options.folder, name), record)

    def close(self) -> Record | None:
        """End the recording, and give the whole record."""
        if self._closed or self.pid != os.getpid():
            return None
        if self._monitor:
            self._monitor.stop()
        self._closed = True
        for tracked in self.loaders:
            tracked.timer.close()
            never_raises(tracked.faults.note_deaths)(tracked.timer, tracked.dataset())
        if not self._monitor:
            return self.record()
        atexit.unregister(self.close)
        self.save()
        record = None if self.options.folder else self.record()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return record


def _rank() -> int | None:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank()
    return int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else None

"""All that one process records, and the record that it saves."""

import atexit
import linecache
import multiprocessing.util
import os
import shutil
import socket
import tempfile
import threading
import time
import weakref
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.utils import data

from stoker import machine
from stoker.compat import observing
from stoker.loader import swap
from stoker.loader.execution.explanation import RunReport
from stoker.loader.iterator import Batches
from stoker.record import facts, files, holdings, keepers, safety, worker
from stoker.record.faults import LAST_LOOK_SECONDS, Faults
from stoker.record.frames import calling_line, calling_place
from stoker.record.monitor import Monitor
from stoker.record.options import Options
from stoker.record.safety import harmless
from stoker.record.tape import Tape
from stoker.record.work import Work
from stoker.redaction import redact, redacted

MAX_LOADERS = 64
#: Of loaders that differ only in length, as a client's or a fold's do, this many get a tape each.
MAX_ALIKE = 8


@dataclass
class Track:
    """A tape, with what ties it to live objects. It keeps no loader or dataset alive."""

    tape: Tape
    place: str
    #: Its facts, but for its length.
    likeness: dict[str, Any]
    source: Any
    dataset: Any = lambda: None
    finished: Work = field(default_factory=Work)
    faults: Faults = field(default_factory=Faults)
    #: What stoker's loader says of itself.
    report: RunReport | None = None


class Recorder:
    def __init__(self, options: Options) -> None:
        self.options, self.pid = options, os.getpid()
        self.has_limits = options.batches is not None or options.seconds is not None
        self.tracks: list[Track] = []
        self._adopted: list[dict[str, Any]] = []
        self.stopped_early = False
        self._lock = threading.RLock()
        self._monitor: Monitor | None = None
        self._closed = False

    @harmless
    def tape_for(self, source: Any, place: str | None) -> Tape:
        """Loaders that are built again and again at one place, and are alike, share a tape."""
        for known_track in self.tracks:
            if known_track.source() is source:
                return known_track.tape
        place, is_loader = place or calling_place(), isinstance(source, data.DataLoader)
        known = facts.of_loader(source) if is_loader else {}
        known["loop"] = calling_place()
        known["engine"] = (
            ("stoker" if swap.runs_on_engine(source) else "torch") if is_loader else None
        )
        dataset, length = source.dataset if is_loader else source, facts.length_of(source)
        track = self._shared_track(place, known, length, dataset)
        if track is None:
            track = self._new_track(place, known)
            loop = calling_line()
            track.tape.facts = known | {
                "length": length,
                "containers": holdings.containers(dataset) if is_loader else {},
                "loop_keeps": loop and keepers.of_loop(*loop),
            }
        track.tape.facts["loaders"] = track.tape.facts.get("loaders", 0) + 1
        track.source, track.dataset = _reference(source), _reference(dataset)
        return track.tape

    def _shared_track(
        self, place: str, likeness: dict[str, Any], length: int | None, dataset: Any
    ) -> Track | None:
        here = [track for track in self.tracks if track.place == place]
        alike = [track for track in here if track.likeness == likeness]
        for track in alike:
            succeeds = track.source() is None or track.dataset() is dataset
            if succeeds and track.tape.facts["length"] == length:
                return track
        is_full = len(alike) >= MAX_ALIKE or len(self.tracks) >= MAX_LOADERS
        return (alike or here)[0] if here and is_full else None

    def _new_track(self, place: str, likeness: dict[str, Any]) -> Track:
        self.begin()
        folder = self._scratch / str(len(self.tracks))
        folder.mkdir()
        before = sum(track.place == place for track in self.tracks)
        name = f"{place} ({before + 1})" if before else place
        tape = Tape(name, folder, self.options.stall_threshold)
        self.tracks.append(Track(tape, place, likeness, lambda: None))
        return self.tracks[-1]

    def adopt(self, loaders: list[dict[str, Any]]) -> None:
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

    @harmless
    def note_iterator(self, tape: Tape, loader: Any, iterator: Any) -> None:
        track = self._track(tape)
        observing.probe_in_process(iterator, tape.probe)
        track.faults.note_deaths(track.tape, track.dataset())
        track.faults.processes = observing.processes_of(iterator)
        if isinstance(iterator, Batches):
            track.report = iterator.report
        elif reason := swap.left_alone(loader, iterator):
            tape.facts["plan"] = [f"It was left as it is: {reason}."]
        if loader is not None and (epoch := facts.sampler_epoch(loader)) is not None:
            tape.facts["sampler_epochs"] = [*tape.facts.get("sampler_epochs", ())[-7:], epoch]

    @harmless
    def note_failure(self, tape: Tape) -> None:
        track = self._track(tape)
        track.faults.note_hang(tape, track.dataset(), LAST_LOOK_SECONDS)
        track.faults.note_deaths(tape, track.dataset())

    def check_limits(self, tape: Tape) -> None:
        batches, seconds = self.options.batches, self.options.seconds
        enough = batches is not None and tape.batches >= batches
        if enough or (seconds is not None and time.perf_counter() - self.began >= seconds):
            self.stopped_early = True
            raise SystemExit(0)

    def _track(self, tape: Tape) -> Track:
        return next(track for track in self.tracks if track.tape is tape)

    @harmless
    def absorb(self) -> None:
        """Take over what finished workers saved."""
        with self._lock:
            for track in list(self.tracks):
                worker.absorb_exited(track.tape.probe.folder, track.finished)

    def record(self, exact: bool = True) -> dict[str, Any]:
        with self._lock:
            loaders = [self._loader(track, exact) for track in self.tracks]
            return {
                "kind": files.KIND,
                "schema": files.SCHEMA,
                "rank": self._rank if self._monitor else None,
                "host": socket.gethostname(),
                "began": self.began if self._monitor else None,
                "cores": machine.cores(),
                "local_ranks": machine.local_ranks(),
                "stall_threshold": self.options.stall_threshold,
                "stopped_early": self.stopped_early,
                "complete": self._closed,
                "failures": list(safety.failures.values()),
                "loaders": [*self._adopted, *filter(None, loaders)],
                "health": self._monitor.health.to_json() if self._monitor else None,
            }

    @harmless
    def _loader(self, track: Track, exact: bool) -> dict[str, Any]:
        tape, work = track.tape, Work()
        for part in chain([track.finished, tape.probe.work], worker.saved_work(tape.probe.folder)):
            work.add(part)
        if (dataset := track.dataset()) is not None and tape.facts.get("engine"):
            tape.facts["containers_now"] = holdings.containers(dataset)
            work.adding_lines |= holdings.adding_lines(dataset, tape.facts["containers"])
        if track.report:
            tape.facts["plan"] = track.report.lines()
        places = {frame[:2] for stack in work.stacks for frame in stack}
        watched = list(tape.watched)[:-1]
        if not self._closed or "kept" not in tape.facts:  # At exit the loop's own are gone.
            tape.facts["kept"] = [sum(ref() is not None for _, ref in watched), len(watched)]
        return {
            "name": tape.name,
            "waits": list(tape.spans),
            "facts": dict(tape.facts),
            "series": tape.series.to_json(tape.last_step(), exact) if tape.batches else None,
            "overheads": asdict(tape.overheads),
            "epoch_starts": list(tape.epoch_starts),
            "aside": tape.is_aside,
            "process_load": _load(tape),
            "copies": asdict(tape.copies),
            "work": work.to_json(),
            "sources": {f"{f}:{n}": _source(f, n) for f, n in places},
            "hang": track.faults.hang,
            "deaths": list(track.faults.deaths.values()),
        }

    @harmless
    def save(self) -> None:
        with self._lock:
            if self.options.folder and self._scratch.exists():
                name = files.name_of(
                    f"{self.pid}-{self._began_at:.0f}", self.options.launch, self._rank
                )
                record = redacted(self.record(self._closed))
                files.write_whole(Path(self.options.folder, name), record)

    def close(self) -> dict[str, Any] | None:
        """End the recording, and give the whole record."""
        if self._closed or self.pid != os.getpid():
            return None
        if self._monitor:
            self._monitor.stop()
        self._closed = True
        for track in self.tracks:
            track.tape.close()
            harmless(track.faults.note_deaths)(track.tape, track.dataset())
        if not self._monitor:
            return self.record()
        atexit.unregister(self.close)
        self.save()
        record = None if self.options.folder else self.record()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return record


@cache
def _source(file: str, line: int) -> str:
    return redact(linecache.getline(file, line).strip())[:200]


def _reference(value: Any) -> Any:
    try:
        return weakref.ref(value)
    except TypeError:  # A plain list, say.
        return lambda: None


def _load(tape: Tape) -> float | None:
    """The cores that the training process itself kept busy."""
    wall, cpu = (now - then for now, then in zip(tape.latest, tape.began, strict=True))
    return cpu / wall if wall > 0 else None


def _rank() -> int | None:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank()
    return int(rank) if (rank := os.environ.get("RANK", "")).isdigit() else None

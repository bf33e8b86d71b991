"""Workers that hang or die."""

import signal
import time
from dataclasses import dataclass, field
from typing import Any

from stoker import machine
from stoker.inspection.sample_paths import sample_path
from stoker.record import worker
from stoker.record.health_schema import Death, FailedFetch, Hang
from stoker.record.loader_timer import LoaderTimer

#: A batch counts as stuck after this long, and after this many times the usual batch.
HANG_SECONDS, HANG_FACTOR = 10.0, 20
#: The same, when the run ends in the middle of a wait.
FINAL_HANG_SECONDS = 0.9
#: The same, once a worker has lost a batch.
LOST_SECONDS = 0.3


@dataclass
class WorkerFaults:
    processes: list[Any] = field(default_factory=list)
    hang: Hang | None = None
    deaths: dict[int, Death] = field(default_factory=dict)

    def note_hang(self, timer: LoaderTimer, dataset: Any, timeout: float) -> Hang | None:
        """Returns what is known of a hang, the first time that it is seen."""
        since, now = timer.waiting_since, time.perf_counter()
        if self.hang and self.hang["batch"] != timer.batches:
            self.hang["resolved"] = True
        usual = (timer.waited + timer.stepped) / (timer.batches or 1)
        if since is None:
            return None
        if self.hang and self.hang["batch"] == timer.batches:
            self.hang["seconds"] = now - since
            return None
        if now - since > LOST_SECONDS and (lost := worker.lost_batch(timer.probe.folder)):
            self.hang = _hang({"worker": lost[0], "index": None, "path": None}, None, timer)
            self.hang["unpicklable"] = lost[1]
            return self.hang
        if now - since < max(timeout, HANG_FACTOR * usual * (timer.batches > 4)):
            return None
        busy = [w for w in worker.workers_in(timer.probe.folder) if w.busy_since and not w.exited]
        stuck = min(busy, key=lambda each: each.busy_since or 0, default=None)
        if stuck is None or stuck.pid in self.note_deaths(timer, dataset):
            return None
        self.hang = _hang(_current_sample(stuck, dataset), stuck.stack(), timer)
        return self.hang

    def note_deaths(self, timer: LoaderTimer, dataset: Any) -> dict[int, Death]:
        for process in self.processes:
            code = process.exitcode
            if code not in (None, 0, -signal.SIGTERM) and process.pid not in self.deaths:
                slot = [w for w in worker.workers_in(timer.probe.folder) if w.pid == process.pid]
                death: FailedFetch = _current_sample(slot[0], dataset) if slot else {}
                cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
                self.deaths[process.pid] = {**death, "cause": cause, "oom_kills": _oom_kills()}
        return self.deaths


def _hang(fetch: FailedFetch, stack: str | None, timer: LoaderTimer) -> Hang:
    now = time.perf_counter()
    seconds = now - (timer.waiting_since or now)
    return {**fetch, "stack": stack, "seconds": seconds, "batch": timer.batches, "resolved": False}


def _current_sample(stuck: worker.WorkerSnapshot, dataset: Any) -> FailedFetch:
    path = None if stuck.key is None else sample_path(dataset, stuck.key)
    return {"worker": stuck.id, "index": stuck.key, "path": path}


def _oom_kills() -> int | None:
    for group in machine.cgroups("memory"):
        for name in ("memory.events", "memory.oom_control"):
            if (kills := machine.counters(group / name).get("oom_kill")) is not None:
                return kills
    return None

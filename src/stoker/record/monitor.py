"""The recorder's thread: samples steps and health, watches for hangs, and saves the record."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from stoker.record import faults, worker
from stoker.record.health import HealthLog
from stoker.record.health_schema import Hang
from stoker.record.options import FLUSH
from stoker.record.safety import never_raises, print_line
from stoker.record.step_sampler import StepSampler

if TYPE_CHECKING:
    from stoker.record.recorder import Recorder

TICK_SECONDS = 0.2
#: Saving may use this share of the time.
SAVING_SHARE = 0.003
#: How long past `--seconds` a loop may take to ask for its next batch.
GRACE_SECONDS = 3.0


class Monitor:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self.health = recorder, HealthLog()
        self._stopping = threading.Event()
        self._save_due, self._steps = 0.0, StepSampler()
        self._thread = threading.Thread(target=self._run, name="stoker-monitor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _run(self) -> None:
        due = time.perf_counter() + TICK_SECONDS
        while not self._stopping.wait(self._steps.interval):
            never_raises(self._steps.sample)([each.timer.loop for each in self._recorder.loaders])
            if time.perf_counter() >= due:
                self._tick()
                due = time.perf_counter() + TICK_SECONDS
        self._steps.settle()

    @never_raises
    def _tick(self) -> None:
        recorder, now = self._recorder, time.perf_counter()
        options, elapsed = recorder.options, now - recorder.began
        self.health.sample(elapsed, sum(t.timer.batches for t in recorder.loaders), self._workers())
        overdue = options.seconds is not None and elapsed > options.seconds + GRACE_SECONDS
        overdue = overdue and any(tracked.timer.waiting_since for tracked in recorder.loaders)
        last = overdue or bool(options.folder and os.path.exists(f"{options.folder}/{FLUSH}"))
        for tracked in list(recorder.loaders):
            timeout = faults.FINAL_HANG_SECONDS if last else faults.HANG_SECONDS
            if (
                hang := tracked.faults.note_hang(tracked.timer, tracked.dataset(), timeout)
            ) and not last:
                print_line(_announcement(tracked.timer.name, hang))
                self._save_due = 0.0
        recorder.stopped_early |= overdue
        if last or now >= self._save_due:
            # Not counted as saving: a longer pause would only leave more of them for next time.
            recorder.merge_exited_workers()
            start = time.thread_time()
            recorder.save() if options.folder else recorder.update_facts()
            self._save_due = now + (time.thread_time() - start) / SAVING_SHARE
        if overdue:
            for pid in [*(pid for _, pid in self._workers()), os.getpid()]:
                with suppress(OSError):  # A stuck worker would outlive its parent.
                    os.kill(pid, signal.SIGTERM)

    def _workers(self) -> Iterator[tuple[str, int]]:
        for tracked in list(self._recorder.loaders):
            for each in worker.workers_in(tracked.timer.probe.folder):
                if not each.exited:
                    yield f"{tracked.timer.name} worker {each.id}", each.pid


def _announcement(name: str, hang: Hang) -> str:
    if lost := hang.get("unpicklable"):
        return (
            f"worker-hang: {name} waits for a batch that will never come. Worker {hang['worker']} "
            f"can't pickle {lost['field']}, a {lost['type']}."
        )
    sample = f"index {hang['index']}" if hang["index"] is not None else "a batch"
    return (
        f"no batch from {name} for {hang['seconds']:.0f} s. Worker {hang['worker']} is at "
        f"{sample}.\n{hang['stack'] or ''}"
    )

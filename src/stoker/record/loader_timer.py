"""Times one loader's waits and steps, from the loop that iterates it.

Note [Step time]. A step is the time between two calls of a loader, less what other loaders have
claimed meanwhile. A loader claims all its waits, and each step in which no other gave a batch. So
a validation loop is left out of the training step, and two zipped loaders share theirs.
"""

import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, process_time
from types import CodeType
from typing import Any

from stoker import machine
from stoker.record import contents
from stoker.record.device import CopyTimer, CudaTimer
from stoker.record.fetch_stats import MAX_SPANS, FetchStats
from stoker.record.frames import running_calls
from stoker.record.probe import Probe
from stoker.record.safety import never_raises
from stoker.record.schema import DeviceCopies, Facts, Overheads
from stoker.record.series import EXACT_BATCHES, Series

MAX_EPOCH_MARKS = 2000
#: This many batches get a weak reference, to see whether the loop keeps them alive.
WATCHED_BATCHES = 32
#: Events cost about 15 µs a batch, so a quicker loop gets them only now and then.
EVENT_EVERY_SECONDS = 0.002
#: Freeing a batch is timed from this size on, if shared memory has room for this many.
BULKY_BYTES, ROOM_IN_BATCHES = 2**20, 16
#: The steps in which copies to the GPU are looked for.
COPY_STEPS = (3, 5, 9, 17, 33)
SETTLED_BATCHES = 8


class _ThreadState(threading.local):
    #: The seconds that loaders have counted as theirs. See Note [Step time].
    claimed = 0.0
    #: The loader that gave the latest batch.
    last: "LoaderTimer | None" = None
    #: The loader whose call this thread is inside.
    inside: "LoaderTimer | None" = None


thread = _ThreadState()


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class LoaderTimer:
    def __init__(self, name: str, folder: Path, stall_threshold: float) -> None:
        self.name, self.series, self.probe = name, Series(stall_threshold), Probe(folder)
        #: The loader's settings and places. The recorder fills them in.
        self.facts: Facts = {}
        self.overheads = Overheads(
            iterators=0,
            first_batch=0.0,
            first_batches=0,
            whole_epochs=0,
            shutdown=0.0,
            sampler=0.0,
            receiving=0.0,
            held_up=0.0,
            pickled_bytes=None,
        )
        self.copies = DeviceCopies(
            steps=0, seconds=0.0, tensors=0, bytes=0, unpinned_bytes=0, where=None
        )
        self.epoch_starts: list[int] = []
        #: The start and length of the first waits.
        self.spans: list[tuple[float, float]] = []
        self.batches = self.stalls = 0
        self.waited = self.stepped = 0.0
        self.waiting_since: float | None = None
        #: Whether the training waits for it only through another loader or a thread.
        self.is_background = thread.inside is not None or not is_main_thread()
        #: Times the training loop, if that takes the batches from a prefetching thread.
        self.consumer: LoaderTimer | None = None
        #: How long the main thread spent in the latest `iter()`.
        self._starting = 0.0
        self.thread_ids = threading.get_ident(), threading.get_native_id()
        #: The calls that the whole loop is inside, and the stacks that were sampled in its steps.
        self.outer_calls: set[tuple[CodeType, int]] = set()
        self.steps = FetchStats()
        #: Called once, when the first few batches have been timed.
        self.on_settled: Callable[[], None] = lambda: None
        self.began = self.latest = perf_counter(), process_time()
        self.watched: list[tuple[int, weakref.ref[Any]]] = []
        self.cuda_timer: CudaTimer | None = None
        self.left_at = self._claimed_at = self._pending = self._event_due = 0.0
        self._is_first, self._inspect_at, self._stride = True, 1, 1
        #: Whether the loop is between two passes over an endless iterator.
        self._is_paused = False
        self._outer: LoaderTimer | None = None
        self._event: Any = None
        self._bulky = False
        self._given: Any = lambda: None
        self._replaced: Any = None
        self._copy_timer: CopyTimer | None = None

    @property
    def loop(self) -> "LoaderTimer":
        """The timer that has the training loop's waits and steps."""
        return self.consumer or self

    @property
    def is_in_step(self) -> bool:
        """The first step pays for imports and compiling, and is left out."""
        return self.batches > 1 and not self._is_between_epochs and self.waiting_since is None

    @property
    def _is_between_epochs(self) -> bool:
        return self._is_first or self._is_paused

    def begin_consuming(self, start: float) -> "LoaderTimer":
        """The main thread, which has waited since `start`, takes a thread's first batch."""
        if self.consumer is None:
            self.consumer = LoaderTimer(self.name, self.probe.folder, self.series.stall_threshold)
        consumer = self.consumer
        consumer.started(consumer.enter(start))
        consumer._pending += self._starting
        consumer.waited += self._starting
        return consumer

    def enter(self, since: float | None = None) -> float:
        """The loop calls the loader. Returns the time, for the call that ends the wait."""
        self.waiting_since = now = since or perf_counter()
        self._outer, thread.inside = thread.inside, self
        if self.batches:
            step, steps = self.open_step(now), self.series.steps
            if len(steps) < len(self.series.waits):
                steps.append(step)
            else:
                steps[-1] += step
            self.stepped += step
            if (thread.last is self or self._is_between_epochs) and self._outer is None:
                thread.claimed += step
        if self.cuda_timer:
            self._mark(now)
        self._replaced = None
        return now

    def open_step(self, now: float) -> float:
        claimed = max(0.0, thread.claimed - self._claimed_at)  # It may have left on another thread.
        return max(0.0, now - self.left_at - claimed)

    def started(self, start: float) -> None:
        """`iter()` has returned."""
        self._pending += (seconds := self._leave(start))
        self._is_first, self._starting = True, seconds * is_main_thread()
        self.overheads["iterators"] += 1
        self.outer_calls = running_calls()
        if len(self.epoch_starts) < MAX_EPOCH_MARKS:
            self.epoch_starts.append(self.batches)

    def begin_pass(self) -> None:
        """An epoch begins, on an iterator that was started before."""
        self.outer_calls = running_calls()
        if self.epoch_starts[-1:] != [self.batches] and len(self.epoch_starts) < MAX_EPOCH_MARKS:
            self.epoch_starts.append(self.batches)

    def end_pass(self) -> None:
        """A pass that was left early may end much later, on any thread, or at exit."""
        if self.probe.is_on and threading.get_ident() == self.thread_ids[0] and not thread.inside:
            self._leave(self.enter())
            self._is_paused = True
            self.probe.end_epoch()

    def end_epoch(self) -> None:
        """The iterator has no more batches."""
        self.overheads["whole_epochs"] += not self._is_first
        self.probe.end_epoch()

    def delivered(self, start: float, batch: Any) -> float:
        event, self._is_paused = self._event, False
        if self._bulky:
            self._note_replaced(batch)
        wait, self._pending = self._leave(start) + self._pending, 0.0
        if len(self.series.waits) >= EXACT_BATCHES:
            self.series = self.series.downsampled()
        self.series.waits.append(wait)
        self.batches += 1
        self.stalls += wait > self.series.stall_threshold
        if self._outer is None:
            thread.last = self
        if self._is_first:
            self._is_first = False
            self.outer_calls = self.outer_calls or running_calls()
            self.overheads.setdefault("first_start", wait)
            self.overheads["first_batch"] += wait
            self.overheads["first_batches"] += 1
        elif event is not None:
            self._span(event)
        if self.batches >= self._inspect_at:
            self._inspect(batch)
        return wait

    def ended(self, start: float) -> None:
        """A call has given no batch: the epoch is over, or the loader raised."""
        self._given = lambda: None
        wait, waits = self._leave(start), self.series.waits
        self.overheads["shutdown"] += wait
        self._is_first, self.latest = True, (perf_counter(), process_time())
        if waits:
            waits[-1] += wait
        else:
            self._pending += wait

    def _leave(self, start: float) -> float:
        self.left_at = now = perf_counter()
        thread.inside, self.waiting_since, self._event = self._outer, None, None
        if self._outer is None:
            thread.claimed += now - start
        self._claimed_at = thread.claimed
        self.waited += now - start
        if len(self.spans) < MAX_SPANS:
            self.spans.append((start, now - start))
        return now - start

    @never_raises
    def _inspect(self, batch: Any) -> None:
        self.latest = perf_counter(), process_time()
        if len(self.watched) >= WATCHED_BATCHES:
            self.watched, self._stride = self.watched[::2], 2 * self._stride
        self._inspect_at = self.batches + self._stride
        if (largest := contents.largest_array(batch)) is not None:
            self.watched.append((self.batches, weakref.ref(largest)))
            if largest.nbytes > BULKY_BYTES and self.facts.get("engine") == "torch":
                room = machine.shared_memory_free() or 0
                self._bulky = ROOM_IN_BATCHES * largest.nbytes < room
        if self.batches == SETTLED_BATCHES:
            self.on_settled()
            self.left_at = perf_counter()  # That was no part of the step.
        self.cuda_timer = self.cuda_timer or CudaTimer.create()
        if self.cuda_timer and self.batches in COPY_STEPS:
            self._copy_timer = CopyTimer(self.cuda_timer, self.copies)
            self._copy_timer.start()

    @never_raises
    def _note_replaced(self, batch: Any) -> None:
        """The loop frees its last batch as it takes this one, and that takes milliseconds. Holding
        it until the next call puts that time in the wait, where the user's own timing sees it.
        """
        largest = contents.largest_array(batch)
        self._replaced = self._given()
        self._given = weakref.ref(largest) if largest is not None else lambda: None

    @never_raises
    def _mark(self, now: float) -> None:
        assert self.cuda_timer
        if self._copy_timer:
            self._copy_timer.stop()
            self._copy_timer = None
        if now >= self._event_due:
            self._event, self._event_due = self.cuda_timer.mark(), now + EVENT_EVERY_SECONDS

    @never_raises
    def _span(self, event: Any) -> None:
        assert self.cuda_timer
        number = self.batches - 1
        self.cuda_timer.span(event, lambda idle: self.series.idle.__setitem__(number, idle))

    def close(self) -> None:
        self.probe.is_on, self._replaced = False, None
        if self._copy_timer:
            self._copy_timer.stop()
        if self.cuda_timer:
            never_raises(self.cuda_timer.collect)()
        if self.consumer:
            self.consumer.close()

    def last_step(self) -> float:
        """The step that is still open. The loop may have been left, so it is capped."""
        steps = self.series.steps
        step = 0.0 if self.waiting_since else self.open_step(perf_counter())
        return min(step, max(steps[-64:])) if steps else step

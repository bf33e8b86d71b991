"""One loader's waits and steps, as its loop sees them.

Note [Whose time]. A step is the time between two calls of a loader, less what other loaders have
claimed meanwhile. A loader claims all its waits, and each step in which no other gave a batch. So
a validation loop is left out of the training step, and two zipped loaders share theirs.
"""

import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

from stoker import machine
from stoker.record import contents
from stoker.record.device import Copies, CopySearch, Stopwatch
from stoker.record.probe import Probe
from stoker.record.safety import harmless
from stoker.record.series import EXACT_BATCHES, Series
from stoker.record.work import MAX_SPANS

MAX_EPOCH_MARKS = 2000
#: Batches of which it is noted whether the loop keeps them.
WATCHED_BATCHES = 32
#: Events cost about 15 µs a batch, so a quicker loop gets them only now and then.
EVENT_EVERY_SECONDS = 0.002
#: Freeing a batch is timed from this size on, if shared memory has room for this many.
BULKY_BYTES, ROOM_IN_BATCHES = 2**20, 16
#: The steps in which copies to the GPU are looked for.
COPY_STEPS = (3, 5, 9, 17, 33)


class Thread(threading.local):
    claimed = 0.0
    last: "Tape | None" = None
    #: The loader whose call this thread is inside.
    inside: "Tape | None" = None


thread = Thread()


@dataclass
class Overheads:
    """Parts of the wait, in seconds, and their counts."""

    iterators: int = 0
    #: From `iter()` to each iterator's first batch.
    first_batch: float = 0.0
    first_batches: int = 0
    shutdown: float = 0.0
    sampler: float = 0.0
    receiving: float = 0.0
    #: Waited although a later batch was ready.
    held_up: float = 0.0
    #: The most bytes that were pickled to start one worker. None under fork.
    pickled_bytes: int | None = None


class Tape:
    def __init__(self, name: str, folder: Path, stall_threshold: float) -> None:
        self.name, self.series, self.probe = name, Series(stall_threshold), Probe(folder)
        #: What is known without measuring. The hooks fill it.
        self.facts: dict[str, Any] = {}
        self.overheads, self.copies = Overheads(), Copies()
        self.epoch_starts: list[int] = []
        #: The start and length of the first waits.
        self.spans: list[tuple[float, float]] = []
        self.batches = self.stalls = 0
        self.waited = self.stepped = 0.0
        self.waiting_since: float | None = None
        in_background = threading.current_thread() is not threading.main_thread()
        #: Whether the training waits for it only through another loader or a thread.
        self.is_aside = thread.inside is not None or in_background
        self.began = self.latest = perf_counter(), process_time()
        self.watched: list[tuple[int, weakref.ref[Any]]] = []
        self.stopwatch: Stopwatch | None = None
        self._left_at = self._claimed_at = self._pending = self._event_due = 0.0
        self._is_first, self._look_at, self._stride = True, 1, 1
        self._outer: Tape | None = None
        self._event: Any = None
        self._bulky = False
        self._given: Any = lambda: None
        self._replaced: Any = None
        self._search: CopySearch | None = None

    def enter(self) -> float:
        """The loop calls the loader. Returns the time, for the call that ends the wait."""
        self.waiting_since = now = perf_counter()
        self._outer, thread.inside = thread.inside, self
        if self.batches:
            step, steps = self.open_step(now), self.series.steps
            if len(steps) < len(self.series.waits):
                steps.append(step)
            else:
                steps[-1] += step
            self.stepped += step
            if (thread.last is self or self._is_first) and self._outer is None:
                thread.claimed += step
        if self.stopwatch:
            self._mark(now)
        self._replaced = None
        return now

    def open_step(self, now: float) -> float:
        return max(0.0, now - self._left_at - (thread.claimed - self._claimed_at))

    def started(self, start: float) -> None:
        """`iter()` has returned."""
        self._pending += self._leave(start)
        self._is_first = True
        self.overheads.iterators += 1
        if len(self.epoch_starts) < MAX_EPOCH_MARKS:
            self.epoch_starts.append(self.batches)

    def delivered(self, start: float, batch: Any) -> float:
        event = self._event
        if self._bulky:
            self._note_replaced(batch)
        wait, self._pending = self._leave(start) + self._pending, 0.0
        if len(self.series.waits) >= EXACT_BATCHES:
            self.series = self.series.folded()
        self.series.waits.append(wait)
        self.batches += 1
        self.stalls += wait > self.series.stall_threshold
        if self._outer is None:
            thread.last = self
        if self._is_first:
            self._is_first = False
            self.overheads.first_batch += wait
            self.overheads.first_batches += 1
        elif event is not None:
            self._span(event)
        if self.batches >= self._look_at:
            self._look(batch)
        return wait

    def ended(self, start: float) -> None:
        """A call has given no batch: the epoch is over, or the loader raised."""
        self._given = lambda: None
        wait, waits = self._leave(start), self.series.waits
        self.overheads.shutdown += wait
        self._is_first, self.latest = True, (perf_counter(), process_time())
        if waits:
            waits[-1] += wait
        else:
            self._pending += wait

    def _leave(self, start: float) -> float:
        self._left_at = now = perf_counter()
        thread.inside, self.waiting_since, self._event = self._outer, None, None
        if self._outer is None:
            thread.claimed += now - start
        self._claimed_at = thread.claimed
        self.waited += now - start
        if len(self.spans) < MAX_SPANS:
            self.spans.append((start, now - start))
        return now - start

    @harmless
    def _look(self, batch: Any) -> None:
        self.latest = perf_counter(), process_time()
        if len(self.watched) >= WATCHED_BATCHES:
            self.watched, self._stride = self.watched[::2], 2 * self._stride
        self._look_at = self.batches + self._stride
        if (largest := contents.largest_array(batch)) is not None:
            self.watched.append((self.batches, weakref.ref(largest)))
            if largest.nbytes > BULKY_BYTES and self.facts.get("engine") == "torch":
                room = machine.shared_memory_free() or 0
                self._bulky = ROOM_IN_BATCHES * largest.nbytes < room
        self.stopwatch = self.stopwatch or Stopwatch.create()
        if self.stopwatch and self.batches in COPY_STEPS:
            self._search = CopySearch(self.stopwatch, self.copies)
            self._search.start()

    @harmless
    def _note_replaced(self, batch: Any) -> None:
        """The loop frees its last batch as it takes this one, and that takes milliseconds. Holding
        it until the next call puts that time in the wait, where a stopwatch in the loop sees it.
        """
        largest = contents.largest_array(batch)
        self._replaced = self._given()
        self._given = weakref.ref(largest) if largest is not None else lambda: None

    @harmless
    def _mark(self, now: float) -> None:
        assert self.stopwatch
        if self._search:
            self._search.stop()
            self._search = None
        if now >= self._event_due:
            self._event, self._event_due = self.stopwatch.mark(), now + EVENT_EVERY_SECONDS

    @harmless
    def _span(self, event: Any) -> None:
        assert self.stopwatch
        number = self.batches - 1
        self.stopwatch.span(event, lambda idle: self.series.idle.__setitem__(number, idle))

    def close(self) -> None:
        self.probe.is_on, self._replaced = False, None
        if self._search:
            self._search.stop()
        if self.stopwatch:
            harmless(self.stopwatch.collect)()

    def last_step(self) -> float:
        """A step that never ended, as the loop was left, counts as no longer than the others."""
        steps = self.series.steps
        step = 0.0 if self.waiting_since else self.open_step(perf_counter())
        return min(step, max(steps[-64:])) if steps else step

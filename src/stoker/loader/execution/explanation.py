"""What a loader has planned and what has really run: the text of `explain()`."""

import weakref

from stoker import units
from stoker.cache.client import Cache
from stoker.fallback import FILLS_SLOWLY, Event, Replaced, Tally
from stoker.loader.execution.jobs import BatchInfo, FetchSpec
from stoker.loader.execution.settings import Settings
from stoker.loader.planning.plan import Plan

SHOWN_REASONS = 5


class RunReport:
    """It keeps neither the dataset nor the cache alive, so a profiler can hold it to the end."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.settings: Settings | None = None
        #: Those of the plan in use, wherever batches are made.
        self.notes: tuple[str, ...] = ()
        #: How many workers there were at the latest batch, and whether a copy stands in for them.
        self.workers, self.copied = 0, False
        self.is_known = self._stream = self._uses_globals = False
        self._cache: weakref.ref[Cache] | None = None

    def start_epoch(self, spec: FetchSpec, settings: Settings, plan: Plan) -> None:
        self.settings, self._stream, self.workers = settings, spec.stream, 0
        self._cache = None if spec.cache is None else weakref.ref(spec.cache)
        self.note_plan(plan)

    def note_plan(self, plan: Plan) -> None:
        """For a batch that the main process has made."""
        self.notes, self.is_known, self.workers = plan.notes, plan.read is not None, 0
        self._uses_globals = plan.uses_globals

    def note_answer(self, info: BatchInfo, workers: int) -> None:
        self.notes, self.workers, self.copied = info.notes or self.notes, workers, False
        self.tally.add(info.counts or {})

    def lines(self) -> list[str]:
        tally, notes = self.tally, self.notes
        if self.is_known and tally[Event.SAMPLE_BATCH] and not tally[Event.WHOLE_BATCH]:
            notes = (
                notes if notes[0].startswith("Your code") else ("Your code ran for each sample.",)
            )
        return [self._who(), *notes, *self._counts(), *self._cache_lines(), *self._disk_lines()]

    def _who(self) -> str:
        settings, tally = self.settings, self.tally
        assert settings is not None
        if not settings.workers:
            if self.is_known and not tally[Event.SAMPLE_BATCH]:
                return "Batches are made when they are asked for, with none of your code."
            return 'Batches are made in the training thread. num_workers="auto" would overlap them.'
        if self.copied:
            return "Batches are gathered from a snapshot of the dataset, with no worker process."
        if not settings.auto or self._stream:
            workers = units.count(settings.workers, "worker process", "worker processes")
            return f"Batches are made by {workers}, in shared buffers that are used again."
        if self.workers:
            return f"Worker processes follow the work ({self.workers} now), with shared buffers."
        if self.is_known and not (settings.needs_processes or self._uses_globals):
            return "Batches are made ahead of the loop, with no worker process."
        if tally[Event.SAMPLE_BATCH] or (self._uses_globals and tally[Event.WHOLE_BATCH]):
            return (
                "Batches are made in the training thread, as they are quicker to make than to send."
            )
        return "Worker processes follow the work, with shared buffers."

    def _counts(self) -> list[str]:
        counts = [f"{event}: {self.tally[event]:,}" for event in Event if self.tally[event]]
        lines = [f"So far, {'; '.join(counts)}."] if counts else []
        if self.tally[Event.RESEEDED_BATCH]:
            lines.append(
                "Random draws differ from torch's: the dataset holds a generator, whose draws "
                "torch repeats in each worker, and stoker reseeds it. Seed it in worker_init_fn "
                "to get the same batches from both."
            )
        if self.tally[Event.CLIP_PUT_OFF]:
            lines.append(FILLS_SLOWLY)
        if names := sorted(key.name for key in self.tally if type(key) is Replaced):
            lines.append(f"Quicker code, with the same values, has run for {', '.join(names)}.")
        for reason, count in list(self.tally.reasons.items())[:SHOWN_REASONS]:
            lines.append(f"It fell back {units.count(count, 'time', 'times')}: {reason}.")
        return lines

    def _cache_lines(self) -> list[str]:
        cache = self._cache and self._cache()
        if cache and cache.used:
            held = units.count(cache.entries, "entry", "entries")
            return [f"The job's cache holds {held} in {units.size(cache.used)}."]
        if cache and cache.unavailable:
            return ["Nothing is cached, as the system refused to map memory for it."]
        return []

    def _disk_lines(self) -> list[str]:
        cache = self._cache and self._cache()
        return [f"The disk cache is in {cache.disk.folder}."] if cache and cache.disk else []

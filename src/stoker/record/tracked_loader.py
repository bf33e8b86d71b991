"""All that is collected for one loader, and its entry in the record."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from time import perf_counter
from typing import Any

from torch.utils.data import DataLoader

from stoker.loader.execution.explanation import RunReport
from stoker.record import dataset_state, planning, source_lines, worker
from stoker.record.faults import WorkerFaults
from stoker.record.fetch_stats import FetchStats
from stoker.record.loader_timer import LoaderTimer
from stoker.record.own_code import own_roles
from stoker.record.safety import never_raises
from stoker.record.schema import Facts, LoaderRecord, Overheads


@dataclass
class TrackedLoader:
    timer: LoaderTimer
    #: Where it was built.
    place: str
    #: Its facts without its length. Loaders with equal signatures may share a timer.
    signature: Facts
    #: Weak references to the loader, its dataset, and its `collate_fn` if it makes batches. The
    #: last two outlive the loader in `for batch in DataLoader(...)`.
    source: Callable[[], Any] = lambda: None
    dataset: Callable[[], Any] = lambda: None
    collate_fn: Callable[[], Any] = lambda: None
    #: Of the workers that have exited.
    finished: FetchStats = field(default_factory=FetchStats)
    faults: WorkerFaults = field(default_factory=WorkerFaults)
    #: The source of `explain()`, under stoker's loader.
    report: RunReport | None = None

    def refer_to(self, source: Any, dataset: Any) -> None:
        self.source, self.dataset = _reference(source), _reference(dataset)
        is_batched = isinstance(source, DataLoader) and source.batch_sampler is not None
        self.collate_fn = _reference(source.collate_fn if is_batched else None)

    def ask_planner(self) -> None:
        timer, dataset = self.timer, self.dataset()
        if timer.facts.get("engine") != "torch" or timer.facts["stream"] or dataset is None:
            return
        waits = timer.series.waits[1:]
        is_slow = sum(waits) > planning.LEAST_WAIT_SHARE * timer.stepped
        rows = len(waits) * (timer.facts["batch_size"] or 1)
        if is_slow:
            timer.facts |= planning.ask(dataset, self.collate_fn(), sum(waits) / rows)

    @never_raises
    def to_json(self, exact: bool, is_closed: bool) -> LoaderRecord:
        timer, loop, stats = self.timer, self.timer.loop, FetchStats()
        saved = worker.saved_stats(timer.probe.folder)
        for part in chain([self.finished, timer.probe.stats], saved):
            stats.add(part)
        self.update_facts(stats, is_closed)
        steps = FetchStats(stacks=loop.steps.stacks.copy())
        places = {
            (frame.file, frame.line) for stack in (*stats.stacks, *steps.stacks) for frame in stack
        }
        return {
            "name": timer.name,
            "waits": list(loop.spans),
            "in_use": (timer.began[0], perf_counter() if timer.waiting_since else timer.left_at),
            "facts": timer.facts.copy(),
            "series": loop.series.to_json(loop.last_step(), exact) if loop.batches else None,
            "overheads": _overheads(timer),
            "epoch_starts": list(timer.epoch_starts),
            "aside": loop.is_background,
            "process_load": _process_load(timer),
            "copies": loop.copies.copy(),
            "work": stats.to_json(),
            "steps": steps.to_json(),
            "step_lines": source_lines.step_lines(
                stats,
                [
                    *(code.co_filename for code, _ in loop.outer_calls),
                    *(file for file, _ in places),
                ],
                is_closed,
            ),
            "first_draws": source_lines.first_draws(stats),
            "drawn_lines": source_lines.lines_after_draws(stats),
            "sources": {f"{file}:{line}": source_lines.source(file, line) for file, line in places},
            "own_roles": own_roles({file for file, _ in places}),
            "hang": self.faults.hang,
            "deaths": list(self.faults.deaths.values()),
        }

    def update_facts(self, stats: FetchStats, is_closed: bool) -> None:
        facts = self.timer.facts
        if (dataset := self.dataset()) is not None and facts.get("engine"):
            facts["containers_now"] = dataset_state.note_growth(dataset, facts["containers"], stats)
        if self.report:
            facts["plan"] = self.report.lines()
        watched = list(self.timer.watched)[:-1]
        kept = sum(ref() is not None for _, ref in watched), len(watched)
        # At exit, the loop may have let go of its batches.
        facts["kept"] = max(kept, facts.get("kept", kept)) if is_closed else kept


def _reference(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:  # A plain list, say.
        return lambda: None


def _overheads(timer: LoaderTimer) -> Overheads:
    """Those that are parts of the wait are the training loop's."""
    overheads, waited = timer.overheads.copy(), timer.loop.overheads
    for name in ("first_batch", "shutdown", "held_up"):
        overheads[name] = waited[name]
    overheads["first_batches"] = waited["first_batches"]
    if "first_start" in waited:
        overheads["first_start"] = waited["first_start"]
    return overheads


def _process_load(timer: LoaderTimer) -> float | None:
    wall, cpu = (now - then for now, then in zip(timer.latest, timer.began, strict=True))
    return cpu / wall if wall > 0 else None

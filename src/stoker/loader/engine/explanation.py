"""The text of `explain()`."""

from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from stoker import units
from stoker.loader.engine.local import LocalExecutor
from stoker.loader.fallback import Event, Tally
from stoker.torch_private import loading

if TYPE_CHECKING:
    from stoker.loader.engine.core import Engine

SHOWN_REASONS = 5


def explain(engine: "Engine", loader: DataLoader[Any]) -> list[str]:
    if reason := loading.needs_torchs_iterator(loader):
        return [f"It runs on torch's own iterator: {reason}."]
    return describe(engine, engine.executor(loader))


def describe(engine: "Engine", executor: LocalExecutor) -> list[str]:
    """The plan of the latest epoch, or else of the next, and then what has really run."""
    report, tally = engine.report, engine.report.tally
    notes = executor.known.plan.notes if report.notes is None else report.notes
    if tally[Event.SAMPLE_BATCH] and not tally[Event.WHOLE_BATCH]:
        notes = ("Your code has run for each sample.",) if executor.known.plan.read else notes
    lines = [_who(engine, executor), *notes, *_counts(tally)]
    if engine.cache and engine.cache.used:
        held = units.count(engine.cache.entries, "entry", "entries")
        lines.append(f"The cache holds {held} in {units.size(engine.cache.used)}.")
    elif engine.cache and engine.cache.unavailable:
        lines.append("Nothing is cached, as the system refused to map memory for it.")
    return lines


def _counts(tally: Tally) -> list[str]:
    counts = [f"{event}: {tally[event]:,}" for event in Event if tally[event]]
    reasons = list(tally.reasons.items())[:SHOWN_REASONS]
    lines = [f"So far, {'; '.join(counts)}."] if counts else []
    return lines + [f"It fell back {units.count(n, 'time', 'times')}: {why}." for why, n in reasons]


def _who(engine: "Engine", executor: LocalExecutor) -> str:
    settings, report = executor.settings, engine.report
    is_known = executor.known.plan.read is not None and not executor.needs_processes
    if not settings.workers:
        if is_known and not report.tally[Event.SAMPLE_BATCH]:
            return "Batches are made when they are asked for, with none of your code."
        return 'Batches are made in the training thread. num_workers="auto" would overlap them.'
    if report.copied:
        return "Batches are gathered from a copy of the dataset's rows, with no worker process."
    if not settings.auto or executor.spec.stream:
        workers = units.count(settings.workers, "worker process", "worker processes")
        return f"Batches are made by {workers}, in shared buffers that are used again."
    if is_known and not report.on_workers:
        return "Batches are made ahead of the loop, with no worker process."
    if engine.scaler.only_costs and not report.on_workers:
        return "Batches are made in the training thread, as they are quicker to make than to send."
    return f"Worker processes follow the work ({engine.scaler.workers} now), with shared buffers."

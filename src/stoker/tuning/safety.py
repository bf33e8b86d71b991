"""The settings under which a loader still gives the same data."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from stoker import machine, units
from stoker.compat import loading
from stoker.inspection import handles
from stoker.inspection.generators import fingerprint, held_generators
from stoker.inspection.loaders import rebuild
from stoker.integrity.pipeline.program import UserProgram
from stoker.integrity.pipeline.state import changes_between_epochs
from stoker.processes.isolate import isolated
from stoker.record import dataset_state
from stoker.tuning.trial import STUCK_SECONDS


@dataclass
class WorkerConstraints:
    most_workers: int | None = None
    may_persist: bool = True
    must_persist: bool = False
    reasons: list[str] = field(default_factory=list)


def allowed_for(loader: DataLoader[Any], program: UserProgram) -> WorkerConstraints:
    allowed, dataset = WorkerConstraints(), loader.dataset
    if change := changes_between_epochs(dataset, program, cautious=True):
        allowed.may_persist = False
        allowed.reasons.append(f"Workers must not persist, as they would miss {change}.")
    splits, is_empty, drawn = False, False, None
    with suppress(Exception):  # The first trial will report it.
        splits, is_empty, drawn = isolated(lambda: _as_a_worker(loader), STUCK_SECONDS)
    reason = None
    shards = dataset_state.shards(dataset) if isinstance(dataset, IterableDataset) else None
    if isinstance(dataset, IterableDataset) and not splits and not shards:
        reason = "the stream doesn't split itself by worker, so each would repeat it"
    if (held := handles.held_handles(dataset)) and loader.num_workers < 2:
        reason = f"workers would share the open file {held[0].name}"
    if reason:
        allowed.most_workers = 1
    elif shards := shards or int(is_empty):
        if shards < max(loader.num_workers, machine.own_cores()):
            reason = f"the stream has {units.count(shards, 'shard')}, so more would be idle"
        allowed.most_workers = shards
    if drawn and not loader.num_workers:
        reason = f"workers would repeat the draws of {drawn}"
        allowed.most_workers, allowed.must_persist = int(allowed.may_persist), allowed.may_persist
    if reason:
        allowed.reasons.append(
            f"num_workers stays under {(allowed.most_workers or 0) + 1}: {reason}."
        )
    return allowed


def _as_a_worker(loader: DataLoader[Any]) -> tuple[bool, bool, str | None]:
    """As the second of two: whether the dataset asks which worker it is in; whether it then has no
    samples; and a generator that it draws from as it was.
    """
    handles.unshare(loader.dataset, handles.offsets())
    before = {part.name: fingerprint(part.value) for part in held_generators(loader.dataset)}
    if not before and not isinstance(loader.dataset, IterableDataset):
        return True, False, None
    loading.become_worker(1, 2, 0, loader.dataset)
    if loader.worker_init_fn:
        loader.worker_init_fn(1)
    held = held_generators(loader.dataset)
    unseeded = [part for part in held if before.get(part.name) == fingerprint(part.value)]
    is_empty = not list(islice(rebuild(loader, DataLoader, num_workers=0, pin_memory=False), 1))
    drawn = (part.name for part in unseeded if before[part.name] != fingerprint(part.value))
    return loading.WatchedWorkerInfo.asked, is_empty, next(drawn, None)

"""The keys that a sampler serves over two epochs, and what is wrong with them."""

from collections import Counter
from collections.abc import Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from stoker.inspection.datasets import attributes, runs_as
from stoker.inspection.loaders import holds_iterator
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.epochs import is_renewed, start_epoch, takes_epoch
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split, samplers_of
from stoker.units import count

RANK_NAMES = ("rank", "global_rank", "process_index", "shard_id")
WORLD_NAMES = ("num_replicas", "world_size", "num_processes", "num_shards", "world", "num_ranks")


@dataclass(frozen=True)
class SamplerEpoch:
    keys: list[Any]
    batches: int
    #: False if the sampler was still going when the check stopped it.
    complete: bool
    first_batch: list[Any]
    #: The keys that only later epochs serve.
    later_keys: list[int] = field(default_factory=list)


def read_epoch(split: Split, batch_sampler: Any = None) -> SamplerEpoch:
    """One pass of the sampler. No sample is fetched."""
    if batch_sampler is None and (size := _too_many_to_shuffle(split)):
        some = np.random.default_rng().choice(size, limits.MAX_SAMPLES, replace=False).tolist()
        return SamplerEpoch(some, 0, False, some[: split.loader.batch_size or 1])
    source = samplers_of(split.loader)[0] if batch_sampler is None else batch_sampler
    clock, batches = ProbeDeadline(2 * split.seconds), 0
    keys: list[Any] = []
    first: list[Any] = []
    for batch in islice(source, _batches_an_epoch(split)):
        keys += plain_keys(batch) if split.batches else plain_keys([batch])
        first = first or list(keys)
        batches += 1
        if len(keys) >= limits.MAX_KEYS or clock.is_up():
            return SamplerEpoch(keys, batches, False, first)
    return SamplerEpoch(keys, batches, True, first)


def _batches_an_epoch(split: Split) -> int | None:
    """A loader that holds one iterator for all epochs cuts its endless sampler by its length."""
    with suppress(TypeError):
        return len(split.loader) if holds_iterator(split.loader) else None
    return None


def _too_many_to_shuffle(split: Split) -> int:
    """torch lists its whole permutation before the first key, which takes gigabytes."""
    sampler = samplers_of(split.loader)[-1]
    size = len(sampler.data_source) if type(sampler) is RandomSampler else 0
    return size if size > limits.MAX_KEYS else 0


def plain_keys(keys: Any) -> list[Any]:
    if hasattr(keys, "tolist"):
        return keys.tolist()
    keys = list(keys)
    if keys and type(keys[0]) is int:
        return keys
    return [key.item() if getattr(key, "ndim", None) == 0 else key for key in keys]


def hashable(keys: list[Any]) -> list[Any]:
    """Keys that can be counted. Where the dataset takes lists of indices, those indices."""
    if not keys or isinstance(keys[0], int | str):
        return keys
    if isinstance(keys[0], list) or hasattr(keys[0], "tolist"):
        return hashable([key for group in keys for key in plain_keys(group)])
    return list(map(repr, keys))


def rank_of(owner: Any) -> tuple[str, str] | None:
    """The attributes in which a sampler or a stream keeps its rank and the number of ranks."""
    numbers = {name.lstrip("_"): name for name, v in attributes(owner).items() if type(v) is int}
    rank, world = (
        [numbers[n] for n in names if n in numbers] for names in (RANK_NAMES, WORLD_NAMES)
    )
    return (rank[0], world[0]) if rank and world else None


def is_sharded(split: Split) -> bool:
    return any(
        getattr(sampler, names[1]) > 1
        for sampler in samplers_of(split.loader)
        if (names := rank_of(sampler))
    )


def check_order(split: Split, notes: ProbeResults) -> tuple[SamplerEpoch, bool]:
    """The first epoch, and whether the order stays the same in later ones."""
    start_epoch(split, 0)
    first = read_epoch(split)
    if split.bare:
        return first, False
    size = len(split.dataset) if isinstance(split.dataset, Sized) else 0
    start_epoch(split, 1)
    keys, again = hashable(first.keys), hashable(read_epoch(split).keys)
    owners = samplers_of(split.loader)
    owners += [] if any(map(takes_epoch, owners)) else [split.dataset]
    fixed = keys[: len(again)] == again[: len(keys)]
    fixed = fixed and not any(is_renewed(split, owner) for owner in owners)
    if not first.complete:
        notes.skip(split, f"the sampler's order past {count(len(keys), 'key')}")
    if not keys or (first.complete and not again):
        _report_empty(split, notes, len(keys))
    elif fixed and split.trains and _looks_shuffled(keys):
        report_same_order(split, notes, keys)
    if keys and first.complete and not is_sharded(split):
        _check_coverage(split, notes, keys)
    if first.complete and keys and type(first.keys[0]) is int:
        first = replace(first, later_keys=_later_keys(split, notes, set(keys), set(again), size))
    return first, fixed


def _later_keys(
    split: Split, notes: ProbeResults, first: set[int], second: set[int], size: int
) -> list[int]:
    """Weights, repeats or drop_last leave other samples out of each epoch.

    The model gets them all in time. The dataset may hold more still, such as another split.
    """
    if second <= first:
        return []
    drawn, clock = first | second, ProbeDeadline(split.seconds)
    epoch, idle = 2, 0
    with suppress(Exception):  # The user's schedule may end.
        while len(drawn) < size and idle < limits.IDLE_EPOCHS:
            if clock.is_up() or len(drawn) >= limits.MAX_KEYS:
                if not idle:
                    notes.skip(split, f"samples that its first {epoch:,} epochs don't draw")
                break
            start_epoch(split, epoch)
            before = len(drawn)
            drawn.update(read_epoch(split).keys)
            epoch, idle = epoch + 1, (idle + 1 if len(drawn) == before else 0)
    # set_epoch may have made the dataset longer than the other probes find it.
    return sorted(key for key in drawn - first if key < size)


def _looks_shuffled(keys: list[Any]) -> bool:
    if len(set(keys)) < 8 or not isinstance(keys[0], int):
        return False
    return 0.25 < float(np.mean(np.diff(keys) < 0)) < 0.75


def report_same_order(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    samplers = samplers_of(split.loader)
    waiting = next(filter(takes_epoch, samplers), None)
    proof = f"Two epochs gave the same order, starting {', '.join(map(str, keys[:5]))}"
    if waiting is None:
        notes.report(
            "same-order",
            "warning",
            f"{split.name}, {type(samplers[-1]).__name__}",
            f"{proof}. The model sees the same batches every epoch.",
            "Draw a new order in each __iter__: seed it with the epoch, or use shuffle=True. "
            "For a fixed list of indices, use SubsetRandomSampler.",
        )
        return
    seen = split.program.whole
    notes.report(
        "same-order",
        "error" if seen else "note",
        f"{split.name}, {type(waiting).__name__}",
        f"{proof}. It changes only when set_epoch gets a new number, and "
        + ("the training loop never gives it one." if seen else "no such call was found."),
        "Call sampler.set_epoch(epoch) at the start of every epoch.",
    )


def _report_empty(split: Split, notes: ProbeResults, served: int) -> None:
    if served:
        evidence = f"The sampler gave {count(served, 'key')} in one epoch, and none in the next."
        fix = "Pass a Sampler or a list: a generator or an iterator can be read only once."
    else:
        evidence = "The loader gives no batch at all."
        fix = "Check that the dataset isn't empty, or smaller than one batch with drop_last=True."
    notes.report("missed-samples", "error", split.name, evidence, fix)


def _check_coverage(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    """A sampler may choose part of a dataset on purpose. Evaluation must get all of that, once."""
    samplers, served = samplers_of(split.loader), Counter(keys)
    inner = samplers[-1]
    if split.evaluates and len(served) < len(keys):
        repeats = [key for key, times in served.items() if times > 1]
        notes.report(
            "repeated-samples",
            "error",
            f"{split.name}, {type(inner).__name__}",
            f"An epoch of {len(keys):,} holds only {count(len(served), 'distinct sample')}, so "
            "the metric counts some more than once.",
            "Evaluate with a sampler that serves each sample once, such as the default one.",
            map(split.identify, repeats),
        )
    if split.evaluates and (dropped := _dropped(samplers, len(keys))):
        in_order = type(inner) is SequentialSampler
        notes.report(
            "missed-samples",
            "error",
            split.name,
            f"drop_last=True leaves {dropped:,} of {count(len(keys) + dropped, 'sample')} out of "
            "the evaluation.",
            "Pass drop_last=False to evaluation loaders.",
            map(split.identify, range(len(keys), len(keys) + dropped)) if in_order else (),
        )


def _dropped(samplers: list[Any], served: int) -> int:
    for sampler in samplers:
        if runs_as(sampler, BatchSampler, "__iter__") and sampler.drop_last:
            return sum(1 for _ in sampler.sampler) % sampler.batch_size
    outer = samplers[0]
    if attributes(outer).get("drop_last") is True:
        outer.drop_last = False
        return max(0, sum(len(batch) for batch in outer) - served)
    return 0

"""Simulates each rank of a distributed job in turn, and compares what they get."""

import os
from collections import Counter
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import DistributedSampler, Subset

from stoker.inspection.datasets import walk
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.order import hashable, rank_of, read_epoch
from stoker.integrity.pipeline.split import ProbeResults, Split, samplers_of
from stoker.integrity.pipeline.streams import overlap, read_stream, workers_of
from stoker.units import count

MAX_RANKS = 16


def world_of(split: Split, asked: int | None) -> int:
    """How many ranks to simulate. One if nothing shows that the job is distributed."""
    sizes = [getattr(owner, names[1]) for owner, names in _ranked(split)]
    sizes += [dist.get_world_size()] if dist.is_available() and dist.is_initialized() else []
    signs = split.program.calls("init_process_group|DistributedDataParallel|DDP")
    usual = limits.DEFAULT_RANKS if signs or _ranked(split) else 1
    return min(asked or (max(sizes) if max(sizes, default=1) > 1 else usual), MAX_RANKS)


def _ranked(split: Split) -> list[tuple[Any, tuple[str, str]]]:
    owners = samplers_of(split.loader)
    if split.is_stream:
        owners = [split.dataset, *(part.value for part in walk(split.dataset))]
    return [(owner, names) for owner in owners if (names := rank_of(owner))]


def can_simulate(split: Split, world: int) -> bool:
    """A sampler other than torch's may have worked its share out when it was built."""
    return split.is_stream or all(
        type(owner) is DistributedSampler or getattr(owner, names[1]) == world
        for owner, names in _ranked(split)
    )


def _simulate_rank(split: Split, rank: int, world: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
    vars(dist).update(is_initialized=lambda: True, get_rank=lambda *_, **__: rank)
    vars(dist).update(get_world_size=lambda *_, **__: world)
    for owner, names in _ranked(split):
        if type(owner) is DistributedSampler:
            epoch = owner.epoch
            owner.__init__(owner.dataset, world, rank, owner.shuffle, owner.seed, owner.drop_last)  # type: ignore[misc]
            owner.set_epoch(epoch)
        else:
            vars(owner).update(zip(names, (rank, world), strict=True))


def check_ranks(split: Split, notes: ProbeResults, world: int) -> None:
    if world < 2 or split.bare:
        return
    batches = (
        _of_stream(split, notes, world) if split.is_stream else _of_sampler(split, notes, world)
    )
    if (
        len(set(batches)) > 1
        and not split.evaluates
        and not split.program.calls("Join|join_uneven_inputs")
    ):
        notes.report(
            "uneven-ranks",
            "error",
            split.name,
            f"{world} ranks would get from {min(batches):,} to {max(batches):,} batches. The last "
            "ones wait for gradients that never come.",
            "Pad or cut each rank's share to the same number of batches.",
        )


def _of_stream(split: Split, notes: ProbeResults, world: int) -> list[int]:
    was_sharded = any(getattr(owner, names[1]) > 1 for owner, names in _ranked(split))
    passes = []
    for rank in range(world):
        _simulate_rank(split, rank, world)
        passes.append(read_stream(split, workers_of(split)))
    if overlap(*(each.part(each.all) for each in passes[:2])) > 0.8:
        # A stream may be given its own files when it is built, which the check can't repeat.
        chosen_early = any(
            "rank" in s.value.lower() for s in split.program.calls(type(split.dataset).__name__)
        )
        if (was_sharded or not chosen_early) and not split.program.calls(
            "Accelerator|split_dataset_by_node"
        ):
            proof = f"Run as ranks 0 and 1 of {world}, the stream gave the same samples."
            fix = "In __iter__, split by rank as well as by worker."
            notes.report("repeated-samples", "error", split.place(), proof, fix)
    return [each.batches for each in passes] if all(each.complete for each in passes) else []


def _of_sampler(split: Split, notes: ProbeResults, world: int) -> list[int]:
    ranked = _ranked(split)
    if not ranked:
        _check_unsharded(split, notes)
        return []
    epochs = []
    for rank in range(world):
        _simulate_rank(split, rank, world)
        epochs.append(read_epoch(split))
    if not all(epoch.complete for epoch in epochs) or epochs[0].keys == epochs[1].keys:
        return []
    served, size = Counter(key for e in epochs for key in hashable(e.keys)), len(split.dataset)
    repeats = [key for key, times in served.items() if times > 1]
    where = f"{split.name}, {type(ranked[-1][0]).__name__}"
    if split.evaluates and repeats:
        proof = (
            f"Over {world} ranks, {count(len(repeats), 'sample')} of {size:,} would count twice."
        )
        fix = "Evaluate on one rank, or drop the padding when the results are gathered."
        notes.report("repeated-samples", "warning", where, proof, fix, map(split.identify, repeats))
    elif split.evaluates and len(served) < size:
        proof = (
            f"Over {world} ranks, {count(size - len(served), 'sample')} of {size:,} would be "
            "left out."
        )
        notes.report(
            "missed-samples", "error", where, proof, "Pass drop_last=False for evaluation."
        )
    elif _is_one_share(split.dataset, world) and _splits_by_rank(split):
        proof = f"The dataset is one share in {world} already, and the sampler splits it again."
        notes.report("missed-samples", "error", where, proof, "Split by rank in one place only.")
    return [epoch.batches for epoch in epochs]


def _is_one_share(dataset: Any, world: int) -> bool:
    if not isinstance(dataset, Subset) or abs(len(dataset) - len(dataset.dataset) / world) > 1:  # type: ignore[arg-type]
        return False
    return set(np.diff(np.asarray(dataset.indices)).tolist()) in ({1}, {world})


def _splits_by_rank(split: Split) -> bool:
    steps = split.program.calls("Subset|range|shard|array_split") + split.program.assignments(
        r"\w+"
    )
    return any("rank" in step.value.lower() and "Sampler" not in step.value for step in steps)


def _check_unsharded(split: Split, notes: ProbeResults) -> None:
    program, is_live = split.program, dist.is_available() and dist.is_initialized()
    # A script that makes a DistributedSampler only when it is launched so is correct.
    shards = (
        program.uses_framework
        or program.calls(r"\w*Distributed\w*Sampler")
        or _splits_by_rank(split)
    )
    if split.trains and not shards and (is_live or program.whole):
        proof = "The job is distributed, and nothing splits the dataset: each rank gets all of it."
        notes.report("repeated-samples", "warning", split.name, proof, "Use DistributedSampler.")

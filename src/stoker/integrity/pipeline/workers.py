"""What goes wrong only in worker processes: repeated draws, shared files, and starting at all."""

import os
import sqlite3
from collections import defaultdict
from itertools import islice
from typing import Any

import torch
from torch.utils.data import get_worker_info

from stoker.compat import loading
from stoker.inspection import handles
from stoker.inspection.datasets import walk
from stoker.inspection.loaders import rebuild
from stoker.integrity.pipeline.epochs import start_epoch
from stoker.integrity.pipeline.generators import GLOBALS, state_digests, user_generators
from stoker.integrity.pipeline.pickling import unpicklable_part
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.processes.start_methods import can_fork
from stoker.record import dataset_state

BATCHES_A_WORKER = 2


def on_workers(split: Split, workers: int, collate_fn: Any, **changes: Any) -> Any:
    """The split's loader, with a collate_fn that reports to the check."""
    fixed: dict[str, Any] = {
        "pin_memory": False,
        "timeout": 0,
        "multiprocessing_context": "fork" if can_fork() else "spawn",
    }
    extra: dict[str, Any] = {"device": None} if split.is_stokers else {}
    return rebuild(
        split.loader, num_workers=workers, collate_fn=collate_fn, **fixed, **extra, **changes
    )


def check_randomness(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    """Every batch is of the same keys, so generators that start alike stay alike."""
    workers, collate = min(int(split.loader.num_workers), 2), split.loader.collate_fn
    if not workers or split.evaluates or split.is_stokers:
        return

    def report_states(samples: Any) -> tuple[int, dict[str, int]]:
        collate(samples)
        info: Any = get_worker_info()
        return info.id, state_digests(user_generators(info.dataset, collate))

    order: dict[str, Any] = {"sampler": keys[:1] * workers * BATCHES_A_WORKER}
    if split.is_stream:
        order = {}
    elif split.batches:
        order = {"batch_sampler": [keys[:1] * 2] * workers * BATCHES_A_WORKER}
    loader = on_workers(
        split, workers, report_states, persistent_workers=split.keeps_workers, **order
    )
    runs: dict[str, dict[tuple[int, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for epoch in range(2):
        start_epoch(split, epoch)
        for worker, states in islice(loader, workers * BATCHES_A_WORKER):
            for name, state in states.items():
                runs[name][epoch, worker].append(state)
    for name, by_worker in runs.items():
        if any(len(set(states)) > 1 for states in by_worker.values()):
            # A stream's workers often shuffle alike on purpose, and then take a part each.
            in_workers = workers > 1 and by_worker[0, 0] == by_worker[0, 1] and not split.is_stream
            if in_workers or by_worker[0, 0] == by_worker[1, 0]:
                return _report_draws(
                    split, notes, name, in_workers, by_worker[0, 0] == by_worker[1, 0]
                )


def _report_draws(
    split: Split, notes: ProbeResults, name: str, in_workers: bool, in_epochs: bool
) -> None:
    generator = user_generators(split.dataset, None).get(name)
    where = " and ".join(["in each worker"] * in_workers + ["in each epoch"] * in_epochs)
    fix = "Seed it in worker_init_fn from get_worker_info().seed, or use the global generators."
    if name in GLOBALS:
        fix = (
            "Seed it from get_worker_info().seed, or leave it to torch: "
            "the worker's id never changes."
        )
    elif held := [
        part for part in dataset_state.generators(split.dataset) if part.value is generator
    ]:
        line = dataset_state.reseeding(split.dataset, held[0]).replace(
            "(seed)", "(info.seed % 2**32)"
        )
        line = f"info.{line}" if line.startswith("dataset") else line
        fix = f"Seed it in worker_init_fn: `info = get_worker_info(); {line}`."
    evidence = (
        f"With real workers, {name} went through the same states {where}, so the draws repeat."
    )
    notes.report("repeated-randomness", "error", split.place(), evidence, fix)


def check_handles(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    """A race can't be relied on to show, so this looks for the offsets that fetching moves."""
    if split.loader.num_workers < 2 or split.start_method != "fork":
        return
    if not can_fork():
        return notes.skip(split, "open files that forked workers share, which needs Linux")
    names = {handle.descriptor: handle.name for handle in handles.held_handles(split.dataset)}
    # A duplicate shares the offset, and outlives a worker_init_fn that opens the file again.
    watched = {descriptor: os.dup(descriptor) for descriptor in handles.offsets()}
    databases = [p for p in walk(split.dataset) if isinstance(p.value, sqlite3.Connection)]
    queries: list[str] = []
    for part in databases:
        part.value.set_trace_callback(lambda _, name=part.name: queries.append(name))
    loading.become_worker(1, 2, 0, split.dataset)
    if split.loader.worker_init_fn:
        split.loader.worker_init_fn(1)
    offsets = {n: {os.lseek(copy, 0, os.SEEK_CUR)} for n, copy in watched.items()}
    for _ in islice(split.dataset if split.is_stream else map(split.dataset.__getitem__, keys), 32):
        for descriptor, copy in watched.items():
            offsets[descriptor].add(os.lseek(copy, 0, os.SEEK_CUR))
    moved = [n for n, seen in offsets.items() if len(seen) > 1 and _is_read(watched[n])]
    if moved and not split.is_stokers:
        what = names.get(moved[0]) or os.readlink(f"{handles.DESCRIPTORS}/{watched[moved[0]]}")
        evidence = (
            f"{what} is open before the workers fork, "
            "and each fetch moves the offset that they share. They will read each other's bytes."
        )
    elif queries:
        evidence = f"{queries[0]} is open before the workers fork. SQLite forbids using it in them."
    else:
        return
    fix = "Open it on first use in __getitem__, or in worker_init_fn."
    notes.report("shared-handle", "error", split.place(), evidence, fix)


def _is_read(descriptor: int) -> bool:
    import fcntl

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    return flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_APPEND


def check_start(split: Split, notes: ProbeResults) -> None:
    loader, forks = split.loader, split.start_method == "fork"
    if not loader.num_workers:
        return
    parts = [
        p for p in walk(split.dataset) if isinstance(p.value, torch.Tensor) and p.value.is_cuda
    ]
    if parts and forks:
        notes.report(
            "start-unsafe",
            "error",
            split.place(),
            f"{parts[0].name} is on the GPU, and CUDA can't be used in a forked worker.",
            "Keep the dataset on the CPU, or use num_workers=0.",
        )
    if part := unpicklable_part(loader):
        when = "It works with fork, but not on macOS, Windows or Python 3.14."
        notes.report(
            "start-unsafe",
            "note" if forks else "error",
            split.place(),
            f"{part}. "
            + (when if forks else f"So no worker can start under {split.start_method}."),
            "Use a function or a class from the top of a module, and open files on first use.",
        )

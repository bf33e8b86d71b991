"""Sets a loader up in a child process, on torch's iterator or on stoker's engine."""

import copy
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from stoker.cache import job
from stoker.cache.client import Cache, make_cache
from stoker.compat import loading
from stoker.inspection import generators
from stoker.inspection.datasets import walk
from stoker.inspection.loaders import rebuild
from stoker.loader import swap
from stoker.loader.engine import Engine
from stoker.loader.execution.index_queue import is_random
from stoker.loader.execution.seeding import reseed_held
from stoker.loader.workers import shutdown
from stoker.processes.detach import detach
from stoker.verification import clocks

SEED = 0


@dataclass(frozen=True)
class WorkerSetUp:
    """A `worker_init_fn` for torch's side, which applies one of stoker's documented exceptions."""

    #: Reseed the generators that the dataset holds, as stoker does in a shuffled loader.
    reseed_held: bool = False
    #: Promote mixed dtypes, as torch does without workers.
    promote: bool = False
    #: Change every generator's draws, to find out whether the batches depend on them.
    other_draws: bool = False

    def __call__(self, collate_fn: Any, own: Callable[[int], None] | None, worker_id: int) -> None:
        info = get_worker_info()
        assert info is not None
        root = info.dataset, collate_fn
        if self.reseed_held:
            reseed_held(root, info.seed)
        if self.promote and loading.collate_rules[torch.Tensor] is loading.stock_tensor_rule:
            loading.collate_rules[torch.Tensor] = _stack
        if own:
            own(worker_id)
        if self.other_draws:
            for name, each in (generators.GLOBALS | generators.reachable_generators(root)).items():
                generators.reseed(each, generators.mixed(info.seed, name.encode()))


def _stack(tensors: Any, *, collate_fn_map: Any = None) -> torch.Tensor:
    return torch.stack(tensors)


@dataclass(frozen=True)
class LoaderSide:
    """One way to run the user's loader."""

    #: Called in the child. It gives the loader as the user has it.
    make: Callable[[], DataLoader[Any]]
    on_stoker: bool
    changes: Mapping[str, Any] = field(default_factory=dict)
    set_up: WorkerSetUp = field(default_factory=WorkerSetUp)

    @contextmanager
    def entered(self) -> Iterator[DataLoader[Any]]:
        """Only in a disposable child. Yields the user's loader, cut off from the caller's."""
        os.dup2(2, 1)  # Standard output is for the report.
        sys.stdout = sys.stderr
        generators.seed_globals(SEED)
        loader, threads = self.make(), torch.get_num_threads()
        detach(*_parts(loader))
        torch.set_num_threads(threads)
        if self.on_stoker:
            swap.swap_in()
        with nullcontext() if self.on_stoker else swap.on_torchs_iterator():
            yield loader

    def cold(self, loader: DataLoader[Any]) -> "LoaderRun":
        """A twin of `loader` with nothing cached, also where its dataset has a cache."""
        job.leave()
        for part in list(walk(loader.dataset)):
            if type(part.value) is Cache:
                setattr(part.owner, part.key, empty := copy.copy(part.value))
                empty.open()
        changes = dict(self.changes)
        if self.set_up != WorkerSetUp():
            changes["worker_init_fn"] = partial(
                self.set_up, loader.collate_fn, loader.worker_init_fn
            )
        if seeded := clocks.clock_seeded(loader.dataset):
            clocks.stop(seeded)
            if changes.get("num_workers", loader.num_workers):
                own = changes.get("worker_init_fn", loader.worker_init_fn)
                changes["worker_init_fn"] = partial(clocks.stop_in_worker, seeded, own)
        twin = rebuild(loader, **changes)
        vars(twin).pop(Engine.KEPT_AS, None)
        engine = swap.engine_of(twin)
        engine.cache = make_cache(engine.options.cache)  # Its `cache_dir` may be filled.
        return LoaderRun(twin)


class LoaderRun:
    """Seeded passes over one loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        generators.seed_globals(SEED)
        self.loader, self.engine = loader, swap.engine_of(loader)
        held = generators.reachable_generators(_parts(loader)).values()
        self._states = [(generator, generators.state_of(generator)) for generator in held]

    def start(self) -> tuple[float, Iterator[Any]]:
        """When a pass starts, by `time.perf_counter()`, and its iterator."""
        # torch has waited for the last pass's workers already, which no pass is charged for.
        shutdown.wait_for_stopped()
        return time.perf_counter(), iter(self.loader)

    def rewind(self) -> None:
        """Make the next pass start as the first did, with the cache that the first has filled."""
        self.loader = rebuild(self.loader)  # Persistent workers would draw no new base seed.
        vars(self.loader)[Engine.KEPT_AS] = self.engine
        generators.seed_globals(SEED)
        for generator, state in self._states:
            generators.restore(generator, state)


def _parts(loader: DataLoader[Any]) -> tuple[Any, ...]:
    return loader.dataset, loader.collate_fn, loader.sampler, loader.batch_sampler, loader.generator


def reseeds_held(loader: DataLoader[Any]) -> bool:
    """Whether stoker gives each worker its own draws from a generator that the dataset holds."""
    if not loader.num_workers or isinstance(loader.dataset, IterableDataset):
        return False
    held = generators.held_generators((loader.dataset, loader.collate_fn))
    return bool(held) and is_random(loading.index_sampler(loader))

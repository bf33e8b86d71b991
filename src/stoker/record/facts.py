"""Reads a loader's settings, and where its dataset, sampler and collate function are defined."""

import inspect
import os
from collections.abc import Sized
from contextlib import suppress
from typing import Any

from torch.utils import data

from stoker.compat import loading
from stoker.inspection.code import short_path
from stoker.inspection.datasets import attributes
from stoker.inspection.wrappers import exact_type, inner_datasets
from stoker.loader import swap
from stoker.loader.execution.index_queue import chain_of, is_shuffled
from stoker.loader.workers.set_up import THREAD_VARIABLES
from stoker.processes.start_methods import method_of
from stoker.record import dataset_state
from stoker.record.schema import Facts


def of_loader(loader: data.DataLoader[Any]) -> Facts:
    dataset, sampler = loader.dataset, loading.index_sampler(loader)
    stream, chain = isinstance(dataset, data.IterableDataset), chain_of(sampler)
    custom = [link for link in chain if not type(link).__module__.startswith("torch.")]
    is_default = loader.collate_fn in (data.default_collate, data.default_convert)
    inner = next(inner_datasets(dataset, exact_type))
    return {
        "dataset": place_of(type(inner), "__iter__" if stream else "__getitem__"),
        "stream": stream,
        "batch_size": loader.batch_size or attributes(sampler).get("batch_size"),
        "num_workers": int(loader.num_workers),
        "prefetch_factor": loader.prefetch_factor,
        "persistent_workers": loader.persistent_workers,
        "pin_memory": loader.pin_memory,
        "shuffled": not stream and is_shuffled(sampler),
        "start_method": method_of(loader),
        "collate": None if is_default else place_of(loader.collate_fn),
        "sampler": place_of(type((custom or chain)[-1]), "__iter__"),
        "shards": dataset_state.shards(dataset) if stream else None,
        "own_iterator": loading.has_own_iterator(loader),
        "passed_over": swap.passed_over(loader),
        "chose_threads": not os.environ.keys().isdisjoint(THREAD_VARIABLES),
    }


def sampler_epoch(loader: data.DataLoader[Any]) -> int | None:
    """The epoch that was last set on its DistributedSampler, if it has one that shuffles."""
    for link in chain_of(loading.index_sampler(loader)):
        if type(link) is data.DistributedSampler and link.shuffle:
            return link.epoch
    return None


def length_of(loader: Any) -> int | None:
    dataset = getattr(loader, "dataset", None)
    with suppress(Exception):  # It runs the user's code.
        if isinstance(dataset, Sized) and not isinstance(dataset, data.IterableDataset):
            return len(dataset)
    return None


def place_of(thing: Any, method: str = "__call__") -> str:
    """As `data.py:18 ElasticWarp.__call__`."""
    thing = getattr(thing, "func", thing)
    owner = thing if isinstance(thing, type) else type(thing)
    function = thing if inspect.isroutine(thing) else getattr(owner, method, None)
    code = getattr(function, "__code__", None)
    if code is None:
        return getattr(thing, "__name__", owner.__name__)
    name = code.co_qualname if function is thing else f"{owner.__name__}.{method}"
    return f"{short_path(code.co_filename)}:{code.co_firstlineno} {name.split('<locals>.')[-1]}"

"""Compares `__getitems__`, which the loader calls, with `__getitem__`, which people test."""

from typing import Any

import numpy as np
from torch.utils.data import default_collate

from stoker.inspection.generators import preserved, seed_globals
from stoker.inspection.wrappers import locate
from stoker.integrity.pipeline.generators import user_generators
from stoker.integrity.pipeline.samples import (
    Fields,
    described,
    differences,
    frozen,
    spelled,
)
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split
from stoker.processes.errors import one_line

FIX = (
    "Define __getitems__ beside __getitem__, as `return [self[i] for i in indices]`, or set "
    "`__getitems__ = None`."
)


def check_batched_fetch(split: Split, notes: ProbeResults, keys: list[Any]) -> None:
    if not split.batches or not getattr(locate(split.dataset, keys[0])[0], "__getitems__", None):
        return
    # Out of order and with a repeat, since a batched read often sorts and merges its keys.
    keys = [*keys[:5], keys[0]] if split.trains else keys[:6]
    generators = user_generators(split.dataset, None).values()
    singles, batched, clock = [], [], ProbeDeadline(split.seconds)
    for seed in range(4):
        with preserved(*generators):
            seed_globals(seed)
            samples = split.dataset.__getitems__(keys)
            as_list = isinstance(samples, list) and len(samples) == len(keys)
            batched.append(frozen(tuple(samples) if as_list else split.collate(samples)))
        seed_globals(seed)
        samples = [split.dataset[key] for key in keys]
        try:
            singles.append(frozen(tuple(samples) if as_list else default_collate(samples)))
        except (TypeError, RuntimeError) as error:
            notes.skip(split, f"__getitems__, which makes whole batches ({one_line(error)})")
            return
        if seed and clock.is_up():
            break
    if not as_list and singles[0].keys() != batched[0].keys():
        notes.skip(split, "__getitems__, whose batches have a structure of their own")
    elif mismatch := _mismatch(singles, batched):
        path, one, many = mismatch
        position, _, inner = path[1:].partition("]")
        what = f"{spelled(inner)} of index {keys[int(position)]}" if as_list else f"batch{path}"
        notes.report(
            "fetch-mismatch",
            "error",
            split.place(),
            f"The loader calls __getitems__, which disagrees with __getitem__: {what} is "
            f"{described(many)} from the first, and {described(one)} from the second.",
            FIX,
        )


def _mismatch(singles: list[Fields], batched: list[Fields]) -> tuple[str, Any, Any] | None:
    """Two random fetches may use their draws differently, so only their shapes must agree."""
    random = _random_fields(singles) & _random_fields(batched)
    for single, batch in zip(singles, batched, strict=True):
        for path in differences(single, batch):
            if _field(path) not in random or _forms_differ(singles, batched, path):
                return path, single.get(path), batch.get(path)
    return None


def _field(path: str) -> str:
    """A path without the sample's position, as one sample may by chance never vary."""
    return path.partition("]")[2]


def _random_fields(draws: list[Fields]) -> set[str]:
    return {_field(path) for draw in draws for path in differences(draws[0], draw)}


def _forms_differ(singles: list[Fields], batched: list[Fields], path: str) -> bool:
    first, second = (
        {np.shape(draw.get(path, 0)) for draw in draws} for draws in (singles, batched)
    )
    return len(first) == len(second) == 1 and first != second

"""The transforms that a dataset holds, and copies of the dataset that skip some of them."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, combinations, islice
from typing import Any

import cloudpickle
import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from stoker.inspection import handles
from stoker.inspection.datasets import attributes
from stoker.processes.isolate import isolated

_STEP_WORDS = ("transform", "aug", "tf", "pipeline", "preprocess")
MAX_CHOICES = 15


def rebuilt(dataset: Any, change: Callable[[Any], Any]) -> Any:
    """The same Subsets and ConcatDatasets around changed datasets."""
    if type(dataset) is Subset:
        return Subset(rebuilt(dataset.dataset, change), dataset.indices)
    if type(dataset) is ConcatDataset:
        return ConcatDataset([rebuilt(part, change) for part in dataset.datasets])
    return change(dataset)


def parts_of(dataset: Any) -> Iterator[Any]:
    """The datasets inside its Subsets and ConcatDatasets."""
    if type(dataset) is Subset:
        yield from parts_of(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        yield from chain.from_iterable(map(parts_of, dataset.datasets))
    else:
        yield dataset


def named_in(dataset: Any) -> dict[str, Any]:
    """What may be a transform of the input, by the name of its attribute."""
    found: dict[str, Any] = {}
    for part in parts_of(dataset):
        for name, value in attributes(part).items():
            is_step = callable(value) and any(word in name.lower() for word in _STEP_WORDS)
            if is_step and not _is_alias(value) and not name.startswith(("target", "label")):
                found.setdefault(name, value)
    return found


def kinds_of(dataset: Any) -> dict[int, int]:
    """A number for each part, by its id. Parts of one class, with equal steps, share theirs."""
    numbers: dict[Any, int] = {}
    kinds: dict[int, int] = {}
    marks: dict[int, Any] = {}

    def mark(step: Any) -> Any:
        if id(step) not in marks:
            try:
                marks[id(step)] = hash(cloudpickle.dumps(step))
            except Exception:  # The user's objects may raise anything.
                marks[id(step)] = id(step)
        return marks[id(step)]

    parts = list(parts_of(dataset))
    for part in parts:
        own = named_in(part).items() if len(parts) > 1 else ()
        key = type(part), *((name, mark(step)) for name, step in own)
        kinds[id(part)] = numbers.setdefault(key, len(numbers))
    return kinds


def by_row(dataset: Any, kinds: dict[int, int]) -> np.ndarray:
    """The kind of the part that each row comes from."""
    if type(dataset) is Subset:
        return by_row(dataset.dataset, kinds)[np.asarray(dataset.indices, np.int64)]
    if type(dataset) is ConcatDataset:
        return np.concatenate([by_row(part, kinds) for part in dataset.datasets])
    return np.full(len(dataset), kinds[id(dataset)], np.int32)


def choices(names: list[str]) -> list[tuple[str, ...]]:
    """Sets of steps to leave out, from the smallest to all of them."""
    some = chain.from_iterable(combinations(names, size) for size in range(1, len(names)))
    return [*islice(some, MAX_CHOICES), tuple(names)] if names else []


def without(names: Sequence[str], stand_in: Callable[..., Any], leaf: Any) -> Any:
    if not names:
        return leaf
    twin = copy.copy(leaf)
    for name, value in attributes(leaf).items():
        if _is_alias(value):
            if "transform" in names and value.transform is not None:
                setattr(twin, name, type(value)(stand_in, value.target_transform))
        elif name in names and callable(value):
            setattr(twin, name, stand_in)
    return twin


def _is_alias(value: Any) -> bool:
    """torchvision keeps a second reference, which holds the target's transform too."""
    return type(value).__name__ == "StandardTransform"


def unchanged(*values: Any, **named: Any) -> Any:
    return named or (values[0] if len(values) == 1 else values)


def come_last(dataset: Any, names: Sequence[str]) -> bool:
    """Whether what these steps are given reaches the sample as it is.

    If not, the dataset works on their results, and a pack would put that work before them.
    """
    inherited = handles.offsets()
    given: list[Any] = []

    def record(*values: Any, **named: Any) -> Any:
        given.extend(islice(_contents((values, named)), 1))
        return unchanged(*values, **named)

    def work() -> bool:
        twin = rebuilt(dataset, partial(without, names, record))
        handles.unshare(twin, inherited)
        is_stream = isinstance(twin, IterableDataset)
        places = () if is_stream else (0, len(twin) // 2, len(twin) - 1)
        try:
            samples = list(islice(twin, 3)) if is_stream else [twin[at] for at in places]
        except Exception:  # The user's code may raise anything, given what it did not expect.
            return False
        return set(given) <= set(_contents(samples))

    return isolated(work)


def _contents(value: Any) -> Iterator[Any]:
    """Of each image, array and text in it. An array and a tensor of it are the same."""
    if isinstance(value, Mapping | tuple | list):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from _contents(child)
    elif isinstance(value, torch.Tensor):
        flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        yield tuple(value.shape), flat.view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray | Image.Image):
        array = np.asarray(value)
        yield array.shape, array.tobytes()
    elif isinstance(value, str | bytes):
        yield value

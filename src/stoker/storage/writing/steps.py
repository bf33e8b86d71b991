"""The transforms that a dataset holds, and copies of the dataset that skip some of them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations, islice
from typing import Any

import cloudpickle
import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from stoker.inspection import handles
from stoker.inspection.datasets import attributes
from stoker.inspection.samples import leaves
from stoker.inspection.wrappers import exact_type, inner_datasets, locate_rows, map_datasets
from stoker.processes.isolate import isolated

_STEP_WORDS = ("transform", "aug", "tf", "pipeline", "preprocess")
MAX_CHOICES = 15


def named_in(dataset: Any) -> dict[str, Any]:
    """What may be a transform of the input, by the name of its attribute."""
    found: dict[str, Any] = {}
    for part in inner_datasets(dataset, exact_type):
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

    parts = list(inner_datasets(dataset, exact_type))
    for part in parts:
        own = named_in(part).items() if len(parts) > 1 else ()
        key = type(part), *((name, mark(step)) for name, step in own)
        kinds[id(part)] = numbers.setdefault(key, len(numbers))
    return kinds


def by_row(dataset: Any, kinds: dict[int, int]) -> np.ndarray:
    """The kind of the part that each row comes from."""
    found = np.empty(len(dataset), np.int32)
    for part, positions, _ in locate_rows(dataset, np.arange(len(dataset)), exact_type):
        found[positions] = kinds[id(part)]
    return found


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
        twin = map_datasets(dataset, partial(without, names, record))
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
    for _, leaf in leaves(value):
        if isinstance(leaf, torch.Tensor):
            flat = leaf.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            yield tuple(leaf.shape), flat.view(torch.uint8).numpy().tobytes()
        elif isinstance(leaf, np.ndarray | Image.Image):
            array = np.asarray(leaf)
            yield array.shape, array.tobytes()
        elif isinstance(leaf, str | bytes):
            yield leaf

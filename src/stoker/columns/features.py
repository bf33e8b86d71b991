"""A batch of samples that are dicts, held as one array for each key."""

import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.columns.guards import Guards
from stoker.columns.values import NUMBERS, NUMPY_NUMBERS
from stoker.fallback import Fallback, need
from stoker.reading import Allocate, Rows


class Feature(NamedTuple):
    """What all the samples of a batch have under one key."""

    #: The samples' numbers, end to end along the first axis. For `object`, a list of the values.
    values: Any
    #: Each sample's length. None if each has one number.
    lengths: Rows | None
    #: What a sample keeps them in: `torch.Tensor`, `np.ndarray`, `list` for Python's own numbers
    #: and lists, or `object` if they are anything else.
    holder: type

    @property
    def is_flat(self) -> bool:
        """Whether each sample has one row of integers."""
        return self.lengths is not None and self.values.ndim == 1 and self.values.dtype.kind in "iu"

    @property
    def kind(self) -> str:
        """As NumPy names the kinds of dtype."""
        return "O" if self.holder is object else self.values.dtype.kind


Features = dict[str, Feature]


def require_usual_tensors(guards: Guards) -> None:
    need(guards.default_tensors() is torch.float32, "torch's default dtype is not float32")


def opaque(values: Sequence[Any]) -> Feature:
    return Feature(values, None, object)


def inferred_dtype(feature: Feature, floats: torch.dtype = torch.float32) -> torch.dtype:
    """The dtype of a tensor that is made from the samples' values."""
    if feature.holder is not list and feature.holder is not object:
        return torch.from_numpy(np.empty(0, feature.values.dtype)).dtype
    return {"b": torch.bool, "f": floats}.get(feature.kind, torch.int64)


def is_even(feature: Feature) -> bool:
    return feature.lengths is None or bool((feature.lengths == feature.lengths[0]).all())


def stacked(name: str, feature: Feature) -> Any:
    """A view of the numbers, with a row for each sample."""
    values, lengths, holder = feature
    if holder is object or not values.size:
        raise Fallback(f"{name!r} is empty, has gaps, or holds other things than numbers")
    if not is_even(feature):
        raise Fallback(f"the samples differ in the length of {name!r}")
    return values if lengths is None else values.reshape(len(lengths), -1, *values.shape[1:])


def to_tensor(numbers: Any, dtype: torch.dtype, allocate: Allocate) -> torch.Tensor:
    out = allocate(numbers.shape, dtype)
    if numbers.dtype == np.float64:
        with np.errstate(over="ignore"):  # As in torch, it becomes infinite in silence.
            out.numpy()[...] = numbers
    else:
        out.numpy()[...] = numbers
    return out


def samples_of(features: Features) -> list[dict[str, Any]]:
    columns = zip(*map(_values_of, features.values()), strict=True)
    return [dict(zip(features, values, strict=True)) for values in columns]


def _values_of(feature: Feature) -> Sequence[Any]:
    values, lengths, holder = feature
    if holder is object or (lengths is None and holder is list):
        return values if holder is object else values.tolist()
    if lengths is None or (holder is not list and values.size and is_even(feature)):
        rows = stacked("", feature).copy()
        return torch.from_numpy(rows).unbind() if holder is torch.Tensor else list(rows)
    pieces = [values[start:end] for start, end in pairwise([0, *lengths.cumsum().tolist()])]
    if holder is list:
        return [piece.tolist() for piece in pieces]
    copies = [piece.copy() for piece in pieces]
    return list(map(torch.from_numpy, copies)) if holder is torch.Tensor else copies


def features_of(samples: Sequence[Mapping[str, Any]]) -> Features:
    """The first sample decides the keys."""
    return {key: feature_of([sample[key] for sample in samples]) for key in samples[0]}


def feature_of(values: Sequence[Any]) -> Feature:
    kind, *others = set(map(type, values))
    with suppress(TypeError, OverflowError):  # A number or a dtype that NumPy can't hold.
        if others:
            return opaque(values)
        if kind in NUMBERS:
            return Feature(np.array(values, kind), None, list)
        if kind in NUMPY_NUMBERS:
            return Feature(np.array(values), None, np.ndarray)
        if kind is list:
            return _of_lists(values)
        if kind in (torch.Tensor, np.ndarray):
            return _of_arrays(values, kind)
    return opaque(values)


def _of_lists(rows: Sequence[list[Any]]) -> Feature:
    first = type(next(chain.from_iterable(rows), None))
    if first is not int and set(map(type, chain.from_iterable(rows))) != {float}:
        return opaque(rows)
    numbers = array.array("q" if first is int else "d")  # The first refuses floats.
    for row in rows:
        numbers.fromlist(row)
    return Feature(np.asarray(numbers), np.fromiter(map(len, rows), np.int64, len(rows)), list)


def _of_arrays(arrays: Sequence[Any], kind: type) -> Feature:
    first, is_tensor = arrays[0], kind is torch.Tensor
    if first.ndim > 1 or len({(each.dtype, each.ndim) for each in arrays}) > 1:
        return opaque(arrays)
    if is_tensor:
        joined = (torch.cat if first.ndim else torch.stack)(tuple(arrays))
        values = None if joined.requires_grad else joined.numpy()
    else:
        values = np.concatenate(arrays) if first.ndim else None
    if values is None or values.dtype.kind not in "biuf":
        return opaque(arrays)
    lengths = np.array([each.shape[0] for each in arrays], np.int64) if first.ndim else None
    return Feature(values, lengths, kind)

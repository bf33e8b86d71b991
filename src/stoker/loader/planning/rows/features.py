"""Samples that are dicts: as columns for a library's collator, and under torch's own collation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from stoker.adapters.base import Collator, Source
from stoker.adapters.base.batching import FEATURES
from stoker.columns.features import (
    Feature,
    Features,
    feature_of,
    inferred_dtype,
    stacked,
    to_tensor,
)
from stoker.columns.guards import Guards
from stoker.columns.operations import constant_column
from stoker.columns.values import Column, Dense, Index, Items, as_numpy, numpy_view, varies
from stoker.fallback import Fallback, need
from stoker.loader.planning.rows.collation import RECYCLE_FROM_BYTES, Collation, fields_of
from stoker.loader.planning.rows.known import (
    guard_fetching,
    proved,
    require_stock_rules,
)
from stoker.reading import Allocate, Reader, Rows
from stoker.resources import Resources


def default_collator(guards: Guards, allocate: Allocate) -> Collator:
    require_stock_rules(guards)

    def collate(features: Features) -> dict[str, Any]:
        return {name: _collated(name, each, allocate) for name, each in features.items()}

    return Collator(FEATURES, collate, lambda samples: None, "torch's default collation")


def _collated(name: str, feature: Feature, allocate: Allocate) -> Any:
    if feature.holder is object and isinstance(feature.values[0], str | bytes):
        return list(feature.values)
    numbers, dtype = stacked(name, feature), inferred_dtype(feature, torch.float64)
    if feature.holder is not list or numbers.ndim == 1:
        return to_tensor(numbers, dtype, allocate)
    if numbers.ndim > 2:
        raise Fallback(f"{name!r} holds lists of lists")
    # torch makes a tensor of each position in a list.
    positions = to_tensor(numbers.T, dtype, allocate).numpy()
    return [torch.from_numpy(position.copy()) for position in positions]


def followed(dataset: Any, key: Any, guards: Guards, resources: Resources) -> Source:
    """A `__getitem__` that only indexes, and gives a dict."""
    guard_fetching(dataset, guards)
    known = proved(dataset, key, guards, _AsFeatures(resources))
    need(not known.draws, f"{type(dataset).__name__}.__getitem__ makes random draws")
    name = f"what {type(dataset).__name__} holds"
    return Source(FEATURES, known.read, lambda rows: [dataset[row] for row in rows], name)


class _AsFeatures(Collation):
    def of(self, value: Any, texts: type = list) -> Reader:
        if isinstance(value, Items) and type(value.example) is dict:
            value = fields_of(value)
        need(type(value) is dict, "its samples are not dicts")
        readers = {key: self._feature(part) for key, part in value.items()}
        return lambda rows: {key: read(rows) for key, read in readers.items()}

    def _feature(self, value: Any) -> Callable[[Rows], Feature]:
        is_built = type(value) in (list, tuple, dict)
        need(not is_built, "it builds a list or a dict inside each sample")
        self.leaves.append(column := value if varies(value) else constant_column(value))
        need(isinstance(column, Column), "it returns an image")
        if isinstance(column, Dense):
            return _dense(column)
        if isinstance(column, Index):
            need(type(column.example) is int, "it returns an index that is not an int")
            return lambda rows: Feature(column.read(rows), None, list)
        return lambda rows: feature_of(column.read(rows))


def _dense(column: Dense) -> Callable[[Rows], Feature]:
    example = column.example
    holder = torch.Tensor if type(example) is torch.Tensor else np.ndarray
    view = numpy_view(example) if holder is torch.Tensor else example
    need(view is not None and view.dtype.kind in "biuf", "NumPy can't hold its samples")
    need(view.nbytes < RECYCLE_FROM_BYTES and view.ndim < 3, "its samples are large arrays")
    need(view.ndim or not isinstance(example, np.ndarray), "it returns an array with no axis")
    return partial(_feature_of_stack, column.read, holder)


def _feature_of_stack(read: Reader, holder: type, rows: Rows) -> Feature:
    stack = as_numpy(read(rows))
    if stack.ndim == 1:
        return Feature(stack, None, holder)
    values = stack.reshape(stack.shape[0] * stack.shape[1], *stack.shape[2:])
    return Feature(values, np.full(len(stack), stack.shape[1]), holder)

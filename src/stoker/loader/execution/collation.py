"""torch's default collation, writing large tensors into memory that the caller provides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from stoker.compat import loading
from stoker.inspection.datasets import MAX_ITEMS, walk
from stoker.loader import limits
from stoker.patching.copying import copy_into
from stoker.reading import Allocate, fresh, is_dense

_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "float64",
    )
}


def stack(
    tensors: Sequence[Any], *, collate_fn_map: Any = None, allocate: Allocate = fresh
) -> torch.Tensor:
    """torch's rule for tensors as it runs in a worker, except that mixed dtypes are promoted."""
    first = tensors[0]
    if first.is_nested or first.layout is not torch.strided:
        return loading.stock_tensor_rule(tensors)  # It refuses them.
    if first.nbytes * len(tensors) >= limits.RECYCLED_BYTES and all(
        is_plain(tensor) and tensor.dtype is first.dtype for tensor in tensors
    ):
        return torch.stack(tuple(tensors), out=allocate((len(tensors), *first.shape), first.dtype))
    batch = torch.stack(tuple(tensors))
    return batch if batch.is_contiguous() else batch.contiguous()


def is_plain(value: Any) -> bool:
    return type(value) is torch.Tensor and is_dense(value)


def _is_forward(value: Any) -> bool:
    """Whether it is an array with no negative stride, which torch would refuse."""
    return type(value) is np.ndarray and not (value.ndim and min(value.strides) < 0)


def _is_channels_last(value: Any) -> bool:
    """As a clip is after `permute(0, 3, 1, 2)`. Without workers, torch's batch keeps the layout."""
    is_array = isinstance(value, np.ndarray)
    if value.ndim < 4 or not (is_array or (value.layout is torch.strided and not value.is_nested)):
        return False
    strides = value.strides if is_array else value.stride()
    return strides[1] < strides[-1]


def _dtype_of(value: Any) -> torch.dtype | None:
    """None unless a copy of its elements is all that collation does with it."""
    if _is_forward(value):
        return _DTYPES.get(value.dtype)
    return value.dtype if is_plain(value) else None


def _extent_of(value: Any) -> tuple[int, int]:
    """The addresses of all the memory that an array or a tensor is a view of."""
    if type(value) is torch.Tensor:
        storage = value.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    whole = value.base if isinstance(value.base, np.ndarray) else value
    return whole.ctypes.data, whole.ctypes.data + whole.nbytes


def _repeated(keys: Sequence[Any]) -> set[int]:
    """The positions of the keys that come more than once."""
    try:
        counts = Counter(keys)
    except TypeError:  # They can't be hashed.
        return set()
    return {position for position, key in enumerate(keys) if counts[key] > 1}


def _copied_to(row: torch.Tensor, value: Any) -> Any:
    return copy_into(row.numpy() if type(value) is np.ndarray else row, value)


def avoid_torchs_shared_memory() -> None:
    """For a worker: `default_collate`, called by the user's code, would use /dev/shm there."""
    if loading.collate_rules.get(torch.Tensor) is loading.stock_tensor_rule:
        loading.collate_rules[torch.Tensor] = stack


class HeldArrays:
    """The large arrays that a dataset holds, as they are once it has made a sample."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def may_include(self, value: Any) -> bool:
        """Whether the value could be one of them, or a view of one."""
        return _dtype_of(value) in self._dtypes

    @cached_property
    def _dtypes(self) -> set[torch.dtype | None]:
        found = _writable_arrays(self._dataset)
        try:
            return {dtype for dtype, size in found if size >= limits.RECYCLED_BYTES}
        except RuntimeError:  # A fetch thread is adding to one of its dicts.
            return set(_DTYPES.values())


def _writable_arrays(root: Any, depth: int = 2) -> Iterator[tuple[torch.dtype | None, int]]:
    """Their dtypes and sizes, but for modules' tables. A long container's first item is typical."""
    for part in walk(root):
        value, kind = part.value, type(part.value)
        if issubclass(kind, np.ndarray) and value.dtype != object:
            if value.flags.writeable:
                yield _DTYPES.get(value.dtype), value.nbytes
        elif is_plain(value):
            if "._buffers[" not in part.name:
                yield value.dtype, value.nbytes
        elif depth and kind is np.ndarray:
            yield from _writable_arrays(list(value.flat[:1]), depth - 1)
        elif depth and issubclass(kind, list | tuple | dict) and len(value) > MAX_ITEMS:
            first = next(iter(dict.values(value) if issubclass(kind, dict) else value))
            yield from _writable_arrays([first], depth - 1)


class _Column:
    """A large field's tensor, and each sample's value."""

    def __init__(self, tensor: torch.Tensor, first: Any) -> None:
        self.tensor, self.values, self._extent = tensor, [first], _extent_of(first)
        #: The positions of the values that have not been copied yet.
        self._late = [0]

    def add(self, value: Any, may_change: bool) -> Any:
        first = self.values[0]
        fits = type(value) is type(first) and _dtype_of(value) is self.tensor.dtype
        if not fits or value.shape != first.shape:
            return value
        start, end = _extent_of(value)
        if may_change or (start < self._extent[1] and self._extent[0] < end):
            self._late.append(len(self.values))
        else:
            value = _copied_to(self.tensor[len(self.values)], value)
        self.values.append(value)
        return value

    def filled(self) -> torch.Tensor:
        for position in self._late:
            _copied_to(self.tensor[position], self.values[position])
        return self.tensor


class Collation:
    """Collates one batch.

    A large field is copied to its place as soon as its sample is made, while it is still in the
    CPU's cache, and the next sample then reuses its memory. But torch sees only the final state of
    what a later sample edits. So the first sample is copied last, and so are views of the same
    memory, and the samples whose keys come twice. Fields that the dataset may hold are not placed.
    """

    def __init__(
        self, size: int, allocate: Allocate, keys: Sequence[Any], for_worker: bool, held: HeldArrays
    ) -> None:
        self._size, self._allocate, self._keys = size, allocate, keys
        self._for_worker, self._held = for_worker, held
        self._repeated: set[int] = set()
        #: The large fields, by their paths in a sample.
        self._columns: dict[tuple[Any, ...], _Column] = {}
        #: The first sample's containers, by their paths.
        self._containers: dict[tuple[Any, ...], Any] = {}
        self._rules = dict(loading.collate_rules)
        self._stock = (
            self._rules.get(torch.Tensor) in (loading.stock_tensor_rule, stack)
            and self._rules.get(np.ndarray) is loading.stock_array_rule
            and self._rules.keys().isdisjoint((tuple, list, dict))
        )
        if self._stock:
            self._rules |= {torch.Tensor: self._tensors, np.ndarray: self._arrays}

    def place(self, sample: Any, first: bool) -> Any:
        """The sample with its large fields moved into the batch. The first decides which."""
        if first and self._stock:
            self._add_columns(sample, ())
            self._repeated = _repeated(self._keys) if self._columns else self._repeated
        return self._place(sample, ()) if self._columns and not first else sample

    def collate(self, samples: Any) -> Any:
        try:
            return loading.collate(samples, collate_fn_map=self._rules)
        finally:
            # The rules refer to this object, and the cycle would keep the batch's buffers lent.
            self._rules.clear()

    def _add_columns(self, value: Any, path: tuple[Any, ...]) -> None:
        kind = type(value)
        if kind is dict or (kind in (tuple, list) and len(value) <= limits.PLACED_FIELDS):
            self._containers[path] = value
            for key, item in value.items() if kind is dict else enumerate(value):
                self._add_columns(item, (*path, key))
        elif (
            (dtype := _dtype_of(value)) is not None
            and value.nbytes >= limits.RECYCLED_BYTES
            and not self._keeps_layout(value)
            and not self._held.may_include(value)
        ):
            self._columns[path] = _Column(self._allocate((self._size, *value.shape), dtype), value)

    def _keeps_layout(self, value: Any) -> bool:
        return not self._for_worker and _is_channels_last(value)

    def _place(self, value: Any, path: tuple[Any, ...]) -> Any:
        if column := self._columns.get(path):
            return column.add(value, len(column.values) in self._repeated)
        kind, first = type(value), self._containers.get(path)
        if kind is not type(first) or value is first:
            return value
        if kind is dict:
            return {key: self._place(item, (*path, key)) for key, item in value.items()}
        return kind([self._place(item, (*path, i)) for i, item in enumerate(value)])

    def _filled(self, values: Sequence[Any]) -> torch.Tensor | None:
        for path, column in self._columns.items():
            if len(values) == self._size and list(map(id, column.values)) == list(map(id, values)):
                del self._columns[path]  # A sample may hold one tensor twice.
                return column.filled()
        return None

    def _tensors(self, tensors: Sequence[Any], *, collate_fn_map: Any) -> torch.Tensor:
        if self._keeps_layout(tensors[0]):
            return torch.stack(tuple(tensors))
        column = self._filled(tensors)
        return stack(tensors, allocate=self._allocate) if column is None else column

    def _arrays(self, arrays: Sequence[Any], *, collate_fn_map: Any) -> torch.Tensor:
        column, first = self._filled(arrays), arrays[0]
        if column is not None:
            return column
        if (
            first.dtype not in _DTYPES
            or self._keeps_layout(first)
            or not all(
                _is_forward(array) and array.dtype == first.dtype and array.shape == first.shape
                for array in arrays
            )
        ):
            return loading.stock_array_rule(arrays, collate_fn_map=collate_fn_map)
        column = self._allocate((len(arrays), *first.shape), _DTYPES[first.dtype])
        if first.ndim:
            np.concatenate(
                arrays, out=column.numpy().reshape(len(arrays) * len(first), *first.shape[1:])
            )
        else:
            column.numpy()[:] = arrays
        return column

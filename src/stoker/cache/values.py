"""Python values in the cache. An array is copied once on its way in, and once on its way out."""

import io
import pickle
from collections import UserDict
from struct import Struct
from typing import Any

import numpy as np
import torch
from PIL.ImageFile import ImageFile

from stoker.cache import views
from stoker.cache.client import Cache

MISSING: Any = object()
#: Of the header, with which an entry starts. Plain bytes have none.
_LENGTH = Struct("q")
#: A view with gaps is rebuilt with them, in up to this many times its own memory, or these bytes.
MAX_SPREAD, MAX_SPREAD_BYTES = 8, 2**24
_LOOKED_AT = (np.ndarray, torch.Tensor, set, frozenset)


def serialized(value: Any) -> list[Any]:
    """A header that describes the value, and then the bytes of each of its arrays."""
    return _Pickler().parts(value)


def serialized_exactly(value: Any) -> list[Any] | None:
    """The same, with each array's strides and flags. None if a copy would differ in some way."""
    if type(value) is bytes:
        return [b"", value]
    try:
        parts = (pickler := _ExactPickler({})).parts(value)
        shared = len(parts) > 2 and views.among([array for _, array in pickler.names.values()])
        return _ExactPickler(shared).parts(value) if shared else parts
    except Exception:  # Pickling runs the value's own code.
        return None


def deserialized(parts: list[Any]) -> Any:
    arrays, structure = _blank(parts[0])
    for array, part in zip(arrays, parts[1:], strict=True):
        bytes_of(array)[:] = part
    return _around(arrays, structure)


def put(cache: Cache, key: bytes, parts: list[Any], seconds: float | None = None) -> bool:
    """`seconds` is the time that a hit saves."""
    return cache.put_parts(key, [_LENGTH.pack(len(parts[0])), *parts], seconds=seconds) is not None


def put_bytes(cache: Cache, key: bytes, data: bytes) -> bool:
    return put(cache, key, [b"", data])


def get(cache: Cache, key: bytes) -> Any:
    """A fresh copy, whose arrays own their memory; or MISSING."""
    if (entry := cache.find(key)) is None:
        return MISSING
    stored = cache.view(entry)
    if not (length := _LENGTH.unpack_from(stored)[0]):
        data = stored[_LENGTH.size :].tobytes()
        return data if cache.holds(entry.offset) else MISSING
    header = bytearray(stored[: _LENGTH.size + length])
    if not cache.holds(entry.offset):
        return MISSING
    arrays, structure = _blank(header[_LENGTH.size :])
    whole = cache.copy(entry, [header, *map(bytes_of, arrays)])
    return _around(arrays, structure) if whole else MISSING


class _Pickler(pickle.Pickler):
    """Leaves arrays out. torch's own way is slow, and saves all that a view looks into."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Any] = []
        #: By id, with the array itself, so that its id is not used again.
        self.names: dict[int, tuple[Any, Any]] = {}

    def parts(self, value: Any) -> list[Any]:
        self.dump(value)
        header = pickle.dumps((list(map(layout_of, self.arrays)), self._file.getvalue()))
        return [header, *map(bytes_of, self.arrays)]

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, _LOOKED_AT):
            return None
        if id(value) not in self.names:
            if (array := dense(value)) is None:
                return self.left_to_pickle(value)
            self.names[id(value)] = self.name(len(self.arrays), value, array), value
            self.arrays.append(array)
        return self.names[id(value)][0]

    def name(self, number: int, value: Any, array: Any) -> Any:
        """`array` is the value without its gaps."""
        return number

    def left_to_pickle(self, value: Any) -> None:
        return None


class _ExactPickler(_Pickler):
    def __init__(self, shared: dict[int, views.View]) -> None:
        super().__init__()
        self.names |= {number: (view, None) for number, view in shared.items()}

    def name(self, number: int, value: Any, array: Any) -> Any:
        is_numpy = type(value) is np.ndarray
        is_writeable = not is_numpy or value.flags.writeable
        if not is_numpy and value.__dict__:
            raise pickle.PicklingError("a tensor has attributes")
        if array is value and is_writeable:
            return number
        strides = value.strides if is_numpy else value.stride()
        span = _span(value.shape, map(abs, strides), value.itemsize if is_numpy else 1)
        most = max(MAX_SPREAD * value.nbytes, MAX_SPREAD_BYTES)
        if span is None or span * (1 if is_numpy else value.itemsize) > most:
            raise pickle.PicklingError("an array's items overlap or lie far apart")
        return number, None if array is value else (strides, span), is_writeable

    def left_to_pickle(self, value: Any) -> None:
        if isinstance(value, torch.Tensor) and not is_plain_tensor(value):
            raise pickle.PicklingError("a tensor has a graph, or is not in the CPU's memory")
        if isinstance(value, np.memmap) and value.filename:
            raise pickle.PicklingError("an array maps a file")
        if isinstance(value, set | frozenset) and [*{*list(value)}] != [*value]:
            raise pickle.PicklingError("a copy of a set would be in another order")

    def reducer_override(self, value: Any) -> Any:
        """Hugging Face's batches and imageio's arrays leave attributes out of their pickles."""
        if isinstance(value, UserDict):
            return _with_attributes, (type(value), vars(value))
        if isinstance(value, np.ndarray) and getattr(value, "__dict__", None):
            return _with_attributes, (type(value), vars(value), np.asarray(value))
        if type(value) is object or (isinstance(value, ImageFile) and _uses_its_file(value)):
            raise pickle.PicklingError("no copy can stand for it")
        return NotImplemented


def _uses_its_file(image: ImageFile) -> bool:
    """For its pixels, for further frames, or for a TIFF's tags."""
    return bool(image.tile) or image.format == "TIFF" or getattr(image, "is_animated", False)


def _with_attributes(kind: Any, attributes: dict[str, Any], array: Any = None) -> Any:
    instance = kind.__new__(kind) if array is None else array.view(kind)
    vars(instance).update(attributes)
    return instance


def dense(value: Any) -> Any:
    """A plain array or tensor with no gaps: the value itself if it is one. None for all else."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.size:
        return without_gaps(value)
    is_tensor = type(value) is torch.Tensor and is_plain_tensor(value) and value.numel()
    return without_gaps(value) if is_tensor else None


def is_plain_tensor(tensor: Any) -> bool:
    is_strided = tensor.is_cpu and tensor.layout == torch.strided
    return is_strided and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)


def without_gaps(array: Any) -> Any:
    if type(array) is np.ndarray:
        is_dense = (
            array.flags.forc or _span(array.shape, array.strides, array.itemsize) == array.nbytes
        )
        return array if is_dense else array.copy()
    is_dense = array.is_contiguous() or _span(array.shape, array.stride(), 1) == array.numel()
    if is_dense and not (array.is_conj() or array.is_neg()):
        return array
    return array.resolve_conj().resolve_neg().clone()


def _span(shape: Any, strides: Any, itemsize: int) -> int | None:
    """From the first item to the end of the last. None if items overlap or run backwards."""
    span = itemsize
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < span:
            return None
        span += stride * (size - 1)
    return span


def layout_of(array: Any) -> tuple[Any, ...]:
    if type(array) is np.ndarray:
        return array.shape, array.dtype.str, array.strides
    return tuple(array.shape), array.dtype, array.stride()


def bytes_of(array: Any) -> memoryview:
    if type(array) is np.ndarray:
        return array.ravel("K").view(np.uint8).data
    # Not by `.numpy()`, after which a tensor can't be resized.
    return views.memory_at(array.data_ptr(), array.nbytes, array).data


def blank(shape: Any, dtype: Any, strides: Any) -> Any:
    """An array or a tensor with this layout."""
    if type(dtype) is str:
        return np.ndarray(shape, dtype, strides=strides)
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _blank(header: Any) -> tuple[list[Any], bytes]:
    layouts, structure = pickle.loads(header)
    return [blank(*layout) for layout in layouts], structure


def _around(arrays: list[Any], structure: bytes) -> Any:
    unpickler = _Unpickler(io.BytesIO(structure))
    unpickler.arrays = arrays
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    arrays: list[Any]

    def persistent_load(self, name: Any) -> Any:
        if type(name) is int:
            return self.arrays[name]
        if type(name) is views.View:
            return name.array()
        number, gaps, is_writeable = name
        array = self.arrays[number]
        if gaps and gaps[0] != layout_of(array)[2]:
            array = self.arrays[number] = _with_gaps(array, *gaps)
        if not is_writeable:
            array.flags.writeable = False
        return array


def _with_gaps(array: Any, strides: Any, span: int) -> Any:
    if type(array) is not np.ndarray:
        return blank(array.shape, array.dtype, strides).copy_(array)
    start = sum(
        -step * (size - 1) for step, size in zip(strides, array.shape, strict=True) if step < 0
    )
    spread = np.ndarray(array.shape, array.dtype, np.empty(span, np.uint8), start, strides)
    spread[...] = array
    return spread

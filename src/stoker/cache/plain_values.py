"""Python values for the disk: JSON and the bytes of arrays, so that reading them runs no code."""

import json
from struct import Struct
from typing import Any

import numpy as np
import torch

from stoker.cache import values

_LENGTH = Struct("<q")
_SEQUENCES = {"tuple": tuple, "list": list}
_TORCH_DTYPES = {str(each): each for each in vars(torch).values() if type(each) is torch.dtype}


def serialized(value: Any) -> list[Any] | None:
    """None unless it is made of arrays, tensors, tuples, lists, dicts, numbers and text."""
    arrays: dict[int, Any] = {}
    try:
        header = json.dumps(_described(value, arrays)).encode()
    except (TypeError, ValueError, RecursionError):
        return None
    return [_LENGTH.pack(len(header)), header, *map(values.bytes_of, arrays.values())]


def deserialized(data: Any) -> Any:
    """Its arrays own their memory."""
    start = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    arrays: list[Any] = []
    value = _built(json.loads(bytes(data[_LENGTH.size : start])), arrays)
    for array, is_writeable in arrays:
        np.asarray(values.bytes_of(array))[:] = data[start : start + array.nbytes]
        start += array.nbytes
        if not is_writeable:
            array.flags.writeable = False
    return value


def _described(value: Any, arrays: dict[int, Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind in (tuple, list):
        return [kind.__name__, [_described(each, arrays) for each in value]]
    if kind is dict:
        return ["dict", [_described(item, arrays) for item in value.items()]]
    if id(value) in arrays or values.dense(value) is not value:
        raise TypeError
    arrays[id(value)] = value
    shape, dtype, strides = values.layout_of(value)
    return ["array", [shape, str(dtype), strides, kind is not np.ndarray or value.flags.writeable]]


def _built(description: Any, arrays: list[Any]) -> Any:
    if type(description) is not list:
        return description
    kind, content = description
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind != "array":
        items = [_built(each, arrays) for each in content]
        return dict(items) if kind == "dict" else _SEQUENCES[kind](items)
    shape, dtype, strides, is_writeable = content
    array = values.blank(shape, _TORCH_DTYPES.get(dtype, dtype), strides)
    arrays.append((array, is_writeable))
    # Bytes must never be copied over pointers, or past the end of a tensor's memory.
    if torch.is_tensor(array):
        is_plain = array.untyped_storage().nbytes() == array.nbytes
    else:
        is_plain = not array.dtype.hasobject and values.without_gaps(array) is array
    if not is_plain:
        raise ValueError("an entry of the disk cache describes no plain array")
    return array

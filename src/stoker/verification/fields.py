"""Flattens a batch into plain fields, which can be stored and compared without its classes."""

import copyreg
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.inspection.datasets import attributes

MAX_DEPTH = 24
_EXACT = frozenset({bool, int, str, bytes, type(None)})
_NAMED = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)


class BatchField(NamedTuple):
    #: As the user would spell it: `batch[0]['mask']`.
    path: str
    #: What is compared before the values, in order: the type, and the dtype, shape or keys.
    form: dict[str, Any]
    #: An array, or a list of values that `==` works on. None for a container.
    values: Any = None
    #: The machine epsilon of a floating-point field's own dtype, and 0 for any other.
    epsilon: float = 0.0
    #: Whether there is no way to read its content.
    opaque: bool = False


def fields_of(
    value: Any, path: str = "batch", holders: tuple[int, ...] = ()
) -> Iterator[BatchField]:
    """Each container comes before its parts. Arrays are not copied."""
    form: dict[str, Any] = {"type": type(value).__qualname__}
    if id(value) in holders:
        yield BatchField(path, form)
    elif len(holders) > MAX_DEPTH:
        yield BatchField(path, form, opaque=True)
    else:
        field, parts = _split(value, BatchField(path, form))
        yield field
        for spelling, part in parts.items():
            yield from fields_of(part, path + spelling, (*holders, id(value)))


def _split(value: Any, field: BatchField) -> tuple[BatchField, dict[str, Any]]:
    """A value's own field, and its parts by their spelling."""
    if type(value) in _EXACT:
        return field._replace(values=[value]), {}
    if isinstance(value, torch.Tensor):
        return _tensor(value, field)
    if isinstance(value, np.ma.MaskedArray):
        return field, {".data": value.data, ".mask": value.mask}
    if isinstance(value, np.ndarray | np.generic | float | complex):
        return _array(np.asarray(value), field)
    if isinstance(value, Image.Image):
        field.form.update(mode=value.mode, palette=value.getpalette())
        return _array(np.asarray(value), field)
    if isinstance(value, Mapping):
        field.form["keys"] = list(map(str, value))
        return field, {f"[{key!r}]": value[key] for key in value}
    if isinstance(value, list | tuple | set | frozenset):
        return _items(value if isinstance(value, list | tuple) else sorted(value, key=repr), field)
    if isinstance(value, (*_NAMED, Enum, PurePath)):
        return field._replace(values=[getattr(value, "__name__", None) or str(value)]), {}
    return _object(value, field)


def _tensor(tensor: torch.Tensor, field: BatchField) -> tuple[BatchField, dict[str, Any]]:
    field.form.update(dtype=str(tensor.dtype).removeprefix("torch."), layout=str(tensor.layout))
    if tensor.is_nested:
        return _items(tensor.unbind(), field)
    field.form["shape"] = tuple(tensor.shape)
    parts = _attributes(tensor, field)
    with torch._C.DisableTorchFunctionSubclass():
        plain = tensor.detach().cpu()
    if plain.layout is not torch.strided:
        sparse = plain.to_sparse().coalesce()
        return field, parts | {".indices()": sparse.indices(), ".values()": sparse.values()}
    plain = plain.dequantize() if plain.is_quantized else plain
    epsilon = torch.finfo(plain.dtype).eps if plain.is_floating_point() or plain.is_complex() else 0
    if plain.is_floating_point() and plain.element_size() < 4:  # NumPy lacks most of these.
        plain = plain.float()
    return field._replace(values=plain.numpy(force=True), epsilon=epsilon), parts


def _array(array: np.ndarray, field: BatchField) -> tuple[BatchField, dict[str, Any]]:
    field.form.update(dtype=str(array.dtype), shape=array.shape)
    if array.dtype.names:
        return field, {f"[{name!r}]": array[name] for name in array.dtype.names}
    if array.dtype.kind in "OT":
        return _items(array.ravel().tolist(), field)
    epsilon = float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0
    return field._replace(values=array, epsilon=epsilon), {}


def _items(items: Any, field: BatchField) -> tuple[BatchField, dict[str, Any]]:
    field.form["length"] = len(items)
    kinds = set(map(type, items))
    field.form["item types"] = sorted(kind.__qualname__ for kind in kinds)
    if kinds == {float}:
        return _array(np.array(items), field)
    if len(kinds) == 1 and kinds <= _EXACT:
        return field._replace(values=list(items)), {}
    return field, {f"[{number}]": item for number, item in enumerate(items)}


def _object(value: Any, field: BatchField) -> tuple[BatchField, dict[str, Any]]:
    """By its attributes if they are all that it has, and otherwise by what pickle would save."""
    with suppress(Exception):  # This runs the user's code.
        reduced: list[Any] = [*value.__reduce_ex__(2), None, None, None]
        rebuild, arguments, state, items, pairs = reduced[:5]
        is_plain = rebuild is copyreg.__newobj__ and len(arguments) == 1  # type: ignore[attr-defined]
        if is_plain and items is pairs is None and isinstance(state, dict | None):
            return field, _attributes(value, field, state or {})
        return field, {".__reduce__()": [arguments, state, list(items or ()), list(pairs or ())]}
    return field._replace(opaque=True), _attributes(value, field)


def _attributes(
    value: Any, field: BatchField, state: dict[str, Any] | None = None
) -> dict[str, Any]:
    named = attributes(value) if state is None else state
    field.form["attributes"] = names = sorted(named, key=str)
    return {f".{name}": named[name] for name in names}

"""What MONAI's steps make of a sample, as JSON and arrays, so that a later call can replay it.

Note [Nodes]. Each dict, list, array and tensor is a node with a number, and those of the input come
first. A record has the nodes that the steps made or changed. So a replay shares what the steps'
result shared, with the input too, and makes the edits that they made to the input.

A transform's `id()`, which `Invertd` looks for, is recorded as its place in a list, as the entry
may be read by another process or for another pipeline.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import TraceKeys

from stoker.adapters.monai import scalars, voxels
from stoker.cache.keys import key_of_bytes
from stoker.fallback import Fallback
from stoker.reading import is_dense

#: Arrays up to this size, such as affines and the fields of a header, are written into the JSON.
INLINE_BYTES = 256
_ARRAYS = {"ndarray": np.ndarray, "Tensor": torch.Tensor, "MetaTensor": MetaTensor}
_NODES = frozenset({dict, list, *_ARRAYS.values()})
#: JSON, and the values of the large arrays that it names.
Record = tuple[str, list[np.ndarray]]


class _Array(NamedTuple):
    kind: str
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    #: A small array's bytes. A large one's place in the record, or None if it is unchanged.
    content: str | int | None
    #: A tensor's `__dict__`.
    attributes: Any


class Sample:
    """The input of some steps, as it was before they ran. Raises Fallback for unknown values."""

    def __init__(self, value: Any, transform_ids: Sequence[int]) -> None:
        self._ids, self._is_input = list(transform_ids), True
        self._nodes: list[Any] = []
        self._numbers: dict[int, int] = {}
        root = self._described(value)
        self._before = [self._node(node) for node in self._nodes]  # The list grows meanwhile.
        self._digests = {number: _digest(array) for number, array in self._large(self._before)}
        self._is_input = False
        self.key = json.dumps([root, self._before]).encode() + b"".join(self._digests.values())

    def record(self, result: Any) -> Record:
        root, count = self._described(result), len(self._before)
        after = [self._node(node) for node in self._nodes]
        for old, new in zip(self._before, after, strict=False):
            if type(old) is _Array and old[:4] != new[:4]:
                raise Fallback("a step reshapes its input in place")
        large, rows = dict(self._large(after)), list[np.ndarray]()
        for one, other in combinations(large, 2):
            if other >= count and np.may_share_memory(large[one], large[other]):
                raise Fallback("a step gives a view of another array")
        for number, array in large.items():
            if number >= count or _digest(array) != self._digests[number]:
                after[number] = after[number]._replace(content=len(rows))
                rows.append(voxels.narrowed(array))
        changed = [[n, node] for n, node in enumerate(after[:count]) if node != self._before[n]]
        return json.dumps([root, changed, after[count:]]), rows

    def replay(self, record: Record) -> Any:
        text, rows = record
        root, changed, made = json.loads(text)
        for number, node in changed:
            if node[0] in _ARRAYS:
                _overwrite(_values(self._nodes[number]), _Array(*node), rows)
        self._nodes += [_blank(node, rows) for node in made]
        for number, node in (*changed, *enumerate(made, len(self._before))):
            self._link(self._nodes[number], node)
        return self._built(root)

    def _large(self, described: list[Any]) -> Iterator[tuple[int, np.ndarray]]:
        for number, node in enumerate(described):
            if type(node) is _Array and node.content is None:
                yield number, _values(self._nodes[number])

    def _described(self, value: Any) -> Any:
        kind = type(value)
        if kind in scalars.PLAIN:
            return value
        if kind is tuple:
            return ["tuple", list(map(self._described, value))]
        if kind not in _NODES:
            return scalars.described(value)
        if self._numbers.setdefault(id(value), len(self._nodes)) == len(self._nodes):
            self._nodes.append(value)
        return ["node", self._numbers[id(value)]]

    def _node(self, value: Any) -> Any:
        kind, described = type(value), self._described
        if kind is list:
            return ["list", list(map(described, value))]
        if kind is dict:
            members = list(map(described, value.values()))
            if TraceKeys.CLASS_NAME in value and type(value.get(TraceKeys.ID)) is int:
                members[list(value).index(TraceKeys.ID)] = self._id(value[TraceKeys.ID])
            return ["dict", list(map(described, value)), members]
        array = _values(value)
        content = _hex(array) if array.nbytes <= INLINE_BYTES else None
        attributes = None if kind is np.ndarray else described(vars(value) or None)
        layout = array.dtype.str, array.shape, array.strides
        return _Array(kind.__name__, *layout, content, attributes)

    def _id(self, transform: int) -> Any:
        """The steps' own temporary transforms are gone, so any number does for theirs."""
        if self._is_input and transform not in self._ids:
            self._ids.append(transform)
        return ["id", self._ids.index(transform)] if transform in self._ids else transform

    def _built(self, description: Any) -> Any:
        if type(description) is not list:
            return description
        tag, content = description[:2]
        if tag == "node":
            return self._nodes[content]
        if tag == "tuple":
            return tuple(map(self._built, content))
        return self._ids[content] if tag == "id" else scalars.built(*description)

    def _link(self, value: Any, node: list[Any]) -> None:
        if node[0] == "list":
            value[:] = map(self._built, node[1])
        elif node[0] == "dict":
            value.clear()
            value.update(zip(map(self._built, node[1]), map(self._built, node[2]), strict=True))
        elif (attributes := node[-1]) is not None:
            value.__dict__ = self._built(attributes)


def _values(value: Any) -> np.ndarray:
    """An array on the same memory."""
    if type(value) is not np.ndarray:
        value = value.as_tensor() if type(value) is MetaTensor else value
        if not is_dense(value) or value.dtype is torch.bfloat16 or value.is_conj():
            raise Fallback("a sample holds a tensor that is not a plain one on the CPU")
        value = value.numpy()
    is_spread = value.flags.forc or all(
        n == 1 or step > 0 for n, step in zip(value.shape, value.strides, strict=True)
    )
    if value.dtype.kind not in "biufc" or not is_spread:
        raise Fallback("a sample holds an array of objects, or a reversed or repeated view")
    return value


def _hex(array: np.ndarray) -> str:
    return (array if array.ndim < 2 else voxels.in_memory_order(array)).tobytes().hex()


def _digest(array: np.ndarray) -> bytes:
    return key_of_bytes(voxels.in_memory_order(array).ravel().view(np.uint8))


def _blank(node: list[Any], rows: list[np.ndarray]) -> Any:
    """An empty container, or an array that has its values and lacks its attributes."""
    if node[0] not in _ARRAYS:
        return [] if node[0] == "list" else {}
    kind, dtype, shape, strides, content, _ = node
    row = (
        rows[content] if type(content) is int else np.frombuffer(bytearray.fromhex(content), dtype)
    )
    array = voxels.widened(row, dtype, shape, strides)
    if kind == "ndarray":
        return array
    tensor = torch.from_numpy(array)
    return tensor.as_subclass(MetaTensor) if kind == "MetaTensor" else tensor


def _overwrite(array: np.ndarray, node: _Array, rows: list[np.ndarray]) -> None:
    if type(node.content) is int:
        voxels.fill(array, rows[node.content])
    elif type(node.content) is str and node.content != _hex(array):
        voxels.fill(array, np.frombuffer(bytes.fromhex(node.content), array.dtype))

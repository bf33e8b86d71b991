"""Turns a symbolic sample into a reader of what `default_collate` makes of such samples."""

import math
import operator
from typing import Any

import numpy as np
import torch

from stoker.columns.operations import MAX_FIELDS, constant_column, unpacked
from stoker.columns.values import (
    Column,
    Dense,
    Index,
    Items,
    Stack,
    Varying,
    as_tensor,
    each,
    varies,
    within,
)
from stoker.fallback import Fallback, NotKnown
from stoker.loader.planning.rows.pictures import Transformed
from stoker.reading import Reader, Rows, assembled
from stoker.resources import Resources

#: From this size on, fresh memory costs page faults, and a recycled buffer is worth its overhead.
RECYCLE_FROM_BYTES = 128 << 10

_NUMBER_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}


class Collation:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.leaves: list[Varying] = []

    @property
    def draws(self) -> bool:
        return any(isinstance(leaf, Transformed) and leaf.draws for leaf in self.leaves)

    def of(self, value: Any, texts: type = list) -> Reader:
        """`texts` is what holds a batch of strings: torch uses a tuple inside a sequence."""
        if isinstance(value, Items) and type(value.example) in (tuple, list):
            value = unpacked(value)
        elif isinstance(value, Items) and type(value.example) is dict:
            value = fields_of(value)
        if type(value) in (tuple, list, dict) and len(value) > MAX_FIELDS:
            raise NotKnown(f"a sample has more than {MAX_FIELDS} fields")
        if type(value) in (tuple, list):
            return _in_list([self.of(part, tuple) for part in value], self.draws)
        if type(value) is dict:
            return _in_dict(list(value), [self.of(part) for part in value.values()])
        leaf = value if varies(value) else constant_column(value)
        self.leaves.append(leaf)
        if isinstance(leaf, Transformed):
            return leaf.read
        if not isinstance(leaf, Column):
            raise NotKnown("it returns an image that is not a tensor")
        return self._dense(leaf) if isinstance(leaf, Dense) else _simple(leaf, texts)

    def _dense(self, column: Dense) -> Reader:
        sample = torch.as_tensor(_writable(column.example))
        if sample.ndim >= 4 and not torch.stack([sample, sample]).is_contiguous():
            raise NotKnown("its samples are in a channels-last layout")
        if sample.numel() == 0:
            raise NotKnown("its samples are empty")
        if column.at is None and column.into is None and sample.nbytes >= RECYCLE_FROM_BYTES:
            raise NotKnown("its samples are so large that they are made sooner one by one")
        read, table, allocate = column.read, column.table, self.resources.allocate
        many = math.ceil(RECYCLE_FROM_BYTES / sample.nbytes) if sample.is_cpu else math.inf
        # Few rows at a time need no fresh pages for what is computed on the way.
        scratch = column.uncast.table[0].nbytes if column.uncast else sample.nbytes
        step, into = max(1, RECYCLE_FROM_BYTES // scratch), column.into
        from_numpy, shape, dtype = torch.from_numpy, sample.shape, sample.dtype
        tidy = type(table) is np.ndarray and table.flags.c_contiguous and table.flags.aligned

        def field(rows: Rows) -> torch.Tensor:
            if len(rows) < many:
                return from_numpy(read(rows)) if tidy else _tidied(read(rows))
            out = allocate((len(rows), *shape), dtype)
            if column.at is not None:
                _gather_into(out, table, within(column.at.read(rows), len(table)))
            elif into:
                numbers = out.numpy()
                for start in range(0, len(rows), step):
                    into(rows[start : start + step], numbers[start : start + step])
            else:
                for start in range(0, len(rows), step):
                    out[start : start + step] = _tensor_of(read(rows[start : start + step]))
            return out

        return field


def _in_list(fields: list[Reader], draws: bool) -> Reader:
    if draws:
        return lambda rows: assembled(list, [field(rows) for field in fields])
    if len(fields) == 2:  # The usual case, where a comprehension would add a tenth to the time.
        first, second = fields
        return lambda rows: [first(rows), second(rows)]
    return lambda rows: [field(rows) for field in fields]


def _in_dict(keys: list[Any], fields: list[Reader]) -> Reader:
    def build(values: list[Any]) -> dict[Any, Any]:
        return dict(zip(keys, values, strict=True))

    return lambda rows: assembled(build, [field(rows) for field in fields])


def fields_of(column: Items) -> dict[Any, Column]:
    keys = tuple(column.example)

    def read(rows: Rows) -> Any:
        values = column.read(rows)
        if set(map(tuple, values)) != {keys}:
            raise Fallback("the samples differ in their keys")
        return values

    alike = Items((column,), column.example, read)
    return {key: each(operator.itemgetter(key), alike) for key in keys}


def _simple(column: Column, texts: type) -> Reader:
    kind, read = type(column.example), column.read
    if isinstance(column, Index):
        dtype = torch.as_tensor(column.example).numpy().dtype
        return lambda rows: torch.from_numpy(read(rows).astype(dtype))
    if kind in _NUMBER_DTYPES:
        number = _NUMBER_DTYPES[kind]
        return lambda rows: torch.from_numpy(np.fromiter(read(rows), number, len(rows)))
    if kind in (str, bytes, np.str_):
        return lambda rows: texts(read(rows))
    raise NotKnown(f"it returns a {kind.__name__}, which torch can't collate")


def _writable(example: Any) -> Any:
    """torch warns of a read-only array, though no batch will refer to it."""
    return (
        example.copy()
        if isinstance(example, np.ndarray) and not example.flags.writeable
        else example
    )


def _tensor_of(stack: Stack) -> torch.Tensor:
    backwards = type(stack) is np.ndarray and min(stack.strides) < 0
    return as_tensor(stack.copy() if backwards else stack)


def _tidied(stack: Stack) -> torch.Tensor:
    """With the strides of `torch.stack`, and a storage that covers only itself."""
    if type(stack) is np.ndarray:
        return torch.from_numpy(stack.ravel().reshape(stack.shape))
    if stack.is_contiguous() and stack.untyped_storage().nbytes() == stack.nbytes:
        return stack.view(-1).view(stack.shape)
    return stack.clone(memory_format=torch.contiguous_format)


def _gather_into(out: torch.Tensor, table: Stack, rows: Rows) -> None:
    if type(table) is not np.ndarray or (table.flags.writeable and min(table.strides) >= 0):
        torch.index_select(as_tensor(table), 0, torch.from_numpy(rows.copy()), out=out)
    elif table.flags.c_contiguous and table.flags.aligned:
        table.take(rows, 0, out.numpy(), mode="clip")  # Its other modes copy twice.
    else:
        out.numpy()[...] = table[rows]

"""Reads many samples at once, from datasets that are known to be just columns."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from stoker.inspection.datasets import runs_as
from stoker.inspection.wrappers import strip_subsets
from stoker.reading import Rows
from stoker.storage.dataset import PackedDataset
from stoker.storage.reading.table import SampleTable, is_fixed
from stoker.storage.samples import arrays, structure
from stoker.storage.samples.arrays import FrozenArray
from stoker.storage.samples.columns import Values
from stoker.storage.samples.frozen import Freezer, FrozenContainer, is_dense
from stoker.storage.samples.structure import Branch, Node


def is_known(dataset: Any) -> bool:
    dataset, _ = strip_subsets(dataset)
    if runs_as(dataset, TensorDataset, "__getitem__"):
        return all(type(t) is torch.Tensor and is_dense(t) and t.numel() for t in dataset.tensors)
    if type(dataset) is PackedDataset:
        is_plain = dataset.transform is None and not dataset.window and dataset.stride == 1
        return is_plain and _is_copied_as_is(dataset.table.structure)
    return type(dataset) in (np.ndarray, np.memmap) and dataset.size and not dataset.dtype.hasobject


def _is_copied_as_is(node: Node | None) -> bool:
    """Images may have to shrink, and a row of no bytes is stored as a ragged one."""
    if isinstance(node, Branch):
        is_plain = node.children and not structure.is_image(node)
        return bool(is_plain) and all(map(_is_copied_as_is, node.children))
    return node is not None and not (node.may_hold_images or 0 in node.shape)


def read(dataset: Any, rows: Rows) -> Values:
    if len(rows) and not -len(dataset) <= rows.min() <= rows.max() < len(dataset):
        raise IndexError(f"an index is out of range for {len(dataset):,} samples")
    rows = rows % len(dataset)
    if isinstance(dataset, Subset):
        first = int(rows.min())
        indices = np.asarray(dataset.indices[first : int(rows.max()) + 1], np.int64)
        return read(dataset.dataset, indices[rows - first])
    if isinstance(dataset, TensorDataset):
        return FrozenContainer(
            ["tuple"], [arrays.from_tensor(tensor[rows]) for tensor in dataset.tensors]
        )
    if isinstance(dataset, PackedDataset):
        assert dataset.table.structure is not None
        return _of_table(dataset.table, dataset.table.structure, rows)
    stacked = arrays.from_numpy(dataset[rows])
    return FrozenArray("array" if dataset.ndim > 1 else "scalar", stacked.dtype, stacked.stored)


def _of_table(table: SampleTable, node: Node, rows: Rows) -> Values:
    if isinstance(node, Branch):
        return FrozenContainer(
            node.header, [_of_table(table, child, rows) for child in node.children]
        )
    if is_fixed(node):
        return FrozenArray(node.type, node.dtype, table.columns[node.spec].gather(rows))
    values = table.values(node, rows)
    return values if node.type in ("text", "bytes") else list(map(Freezer([]).freeze, values))

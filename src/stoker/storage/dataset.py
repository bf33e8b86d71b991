"""`stoker.PackedDataset`."""

import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from stoker.cache.client import make_cache
from stoker.errors import StokerError
from stoker.loader.planning.protocol import ReadsBatches
from stoker.loader.transforming import transformed
from stoker.reading import Reader, Rows
from stoker.resources import Resources
from stoker.storage.reading.batches import BatchReader
from stoker.storage.reading.opening import open_parts
from stoker.storage.reading.table import SampleTable, is_fixed
from stoker.storage.samples import arrays, containers, structure
from stoker.storage.samples.structure import Branch, Node


class PackedDataset(Dataset[Any], ReadsBatches):
    """Reads a pack, a data file, or a folder of Parquet or WebDataset parts, in any loader.

    Args:
        path: A .npy, .npz, HDF5, MATLAB 7.3, Parquet or tar file's row is a dict by column; for
            .npy, it is the array's row.
        transform: Gets the image of an (image, label, ...) sample, and any other sample whole.
            torchvision's v1 transforms get a dict's image too, and v2's always get the whole.
        columns: Read only these. In a file of arrays, `images/*` makes a row of each that fits.
        split: Where there are several: "train", the default, "val", "test", or a split's own name.
            "a+b" is both.
        window: Make each sample this many consecutive rows.
        stride: Rows from one window's start to the next.
        cache: False, or the most memory for decompressed rows. By default, a share of what is free.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        *,
        columns: Sequence[str] | None = None,
        split: str | None = None,
        window: int | None = None,
        stride: int = 1,
        cache: bool | int | str = True,
    ) -> None:
        for name, value in (("window", 1 if window is None else window), ("stride", stride)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise StokerError(f"{name}={value!r} is not a whole number above 0")
        self.path, self.split, self.transform = Path(path).absolute(), split, transform
        self.window, self.stride = window, stride
        self.columns = [columns] if isinstance(columns, str) else list(columns or ()) or None
        self._cache, self._in_order = make_cache(cache), False
        self._open()

    def _open(self) -> None:
        parts, attributes = open_parts(self.path, self.columns, self.split)
        if self._cache and any(
            p.access == "decoded" for part in parts for p in part.pieces.values()
        ):
            self._cache.open()  # Now, so that the workers of any loader inherit it.
        self.table = SampleTable(parts, self._cache, self._in_order)
        if "classes" in attributes:
            self.classes = attributes["classes"]
        if "class_names" in attributes:
            self.class_names = attributes["class_names"]
        #: What the file holds beside the rows and the class names.
        self.unread: list[str] = attributes.get("unread", [])
        node = self.table.structure
        if self.window and not (node and all(map(is_fixed, structure.leaves(node)))):
            raise StokerError(
                f"windows need numbers in every column of {self.path}. Choose columns="
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def for_one_pass(self) -> "PackedDataset":
        """A copy for one thread that reads in order. It keeps no rows, however large the files."""
        twin = object.__new__(PackedDataset)
        twin.__setstate__(self.__getstate__() | {"_cache": None, "_in_order": True})
        return twin

    def __len__(self) -> int:
        return max(0, (self.table.rows - (self.window or 1)) // self.stride + 1)

    def __getitem__(self, index: int) -> Any:
        row = self._row(index)
        if self.window and self.table.structure:
            sample = self._windowed(self.table.structure, np.arange(row, row + self.window))
        else:
            sample = self.table.sample(row)
        return transformed(sample, self.transform)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        node, is_own = self.table.structure, type(self).__getitem__ is PackedDataset.__getitem__
        if self.window or node is None or not is_own:
            return [self[index] for index in indices]
        samples = self.table.values(node, np.array(list(map(self._row, indices)), np.int64))
        return [transformed(sample, self.transform) for sample in samples]

    def batch_reader(self, resources: Resources) -> Reader:
        def spread(samples: Rows) -> Rows:
            rows = samples * self.stride
            return rows[:, None] + np.arange(self.window) if self.window else rows

        return BatchReader(
            self.table,
            self.transform,
            spread if self.window or self.stride > 1 else None,
            resources,
        )

    def _row(self, index: int) -> int:
        number, length = operator.index(index), len(self)
        if not -length <= number < length:
            raise IndexError(f"index {number} is out of range for {length:,} samples")
        return number % length * self.stride

    def _windowed(self, node: Node, rows: Rows) -> Any:
        if isinstance(node, Branch):
            return containers.join(
                node.header, [self._windowed(child, rows) for child in node.children]
            )
        return arrays.restored(node.type, node.dtype, self.table.columns[node.spec].gather(rows))

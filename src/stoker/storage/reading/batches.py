"""Reads a table's rows as the batch that default collation would make of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate

from stoker.fallback import NotKnown
from stoker.loader.planning.plan import always
from stoker.loader.transforming import version_of
from stoker.reading import Reader, Rows, assembled
from stoker.resources import Resources
from stoker.storage.reading.table import SampleTable, is_fixed
from stoker.storage.samples import arrays, containers, structure
from stoker.storage.samples.structure import Branch, Leaf, Node

#: Gives the rows of the table for some samples: one each, or a line of them for a window.
Spread = Callable[[Rows], Rows]


class BatchReader:
    def __init__(
        self, table: SampleTable, transform: Any, spread: Spread | None, resources: Resources
    ) -> None:
        if table.structure is None:
            raise NotKnown("its shards differ in structure")
        self._table, self._spread, self._resources = table, spread, resources
        self._transform, self.draws = transform, False
        self.notes: Sequence[str] = []
        self.is_current = always
        self._image = self._image_in(table.structure) if transform is not None else None
        self._read = self._reader(table.structure, list)
        self.light = self._image is None and all(c.is_mapped for c in table.columns.values())

    def __call__(self, rows: Rows) -> Any:
        return self._read(self._spread(rows) if self._spread else rows)

    def _image_in(self, node: Node) -> Node:
        """The field that the transform gets, if it is known to touch no other."""
        version = version_of(self._transform)
        if version is None or self._spread:
            raise NotKnown("its transform is not torchvision's")
        if structure.is_image(node):
            return node
        fields = node.children if isinstance(node, Branch) else []
        images = list(filter(structure.is_image, fields))
        is_first = images and (images[0] is fields[0] or node.header[0] == "dict")  # type: ignore[union-attr]
        others = [field for field in fields if images and field is not images[0]]
        passed_over = all(isinstance(f, Leaf) and f.type in ("number", "text") for f in others)
        if not is_first or (version == 2 and not passed_over):
            raise NotKnown("its transform is given more than one image")
        return images[0]

    def _reader(self, node: Node, sequence: type) -> Reader:
        """`sequence` is the type in which default collation would hold this field's values."""
        if node is self._image:
            return self._image_reader(node)
        if structure.is_image(node):
            raise NotKnown("its images need a transform")
        if isinstance(node, Leaf):
            return self._leaf_reader(node, sequence)
        if node.header[0] not in ("tuple", "list", "dict", "OrderedDict", "namedtuple"):
            raise NotKnown(f"it holds a {node.header[0]}")
        is_mapping = node.header[0] in ("dict", "OrderedDict")
        header = ["list"] if node.header == ["tuple"] else node.header
        readers = [self._reader(child, list if is_mapping else tuple) for child in node.children]
        return lambda rows: assembled(partial(containers.join, header), [r(rows) for r in readers])

    def _leaf_reader(self, leaf: Leaf, sequence: type) -> Reader:
        table, threads = self._table, self._resources.threads
        if not is_fixed(leaf) or leaf.type == "numbers" or not arrays.is_plain(leaf.dtype):
            if self._spread:
                raise NotKnown(f"its column {leaf.column} is not plain numbers")
            return lambda rows: default_collate(sequence(table.values(leaf, rows)))
        column = table.columns[leaf.spec]

        def read(rows: Rows) -> torch.Tensor:
            if rows.ndim == 1:
                return torch.from_numpy(column.gather(rows, threads))
            data = column.gather(rows.ravel(), threads)
            return torch.from_numpy(data.reshape(*rows.shape, *data.shape[1:]))

        return read

    def _image_reader(self, node: Node) -> Reader:
        from stoker.loader.planning import images

        given = self._transform, self._resources
        if isinstance(node, Leaf):
            if node.mode is None:
                raise NotKnown("its images keep the mode of each file")
            files = self._table.columns[node.spec]
            reader = images.encoded_reader(files.rows, node.mode, *given)
        else:
            mode, pixels = node.header[1], node.children[0]
            if mode not in images.CHANNELS or not isinstance(pixels, Leaf) or not is_fixed(pixels):
                raise NotKnown("its images are not grey or RGB, or differ in size")
            gather = self._table.columns[pixels.spec].gather
            reader = images.gathered_reader(gather, images.CHANNELS[mode], *given)
        self.draws, self.notes, self.is_current = reader.draws, reader.notes, reader.is_current
        return reader

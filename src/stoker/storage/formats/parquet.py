"""Parquet: arrays are flat lists, with their shapes in the field's metadata."""

import json
from functools import cached_property
from math import prod
from typing import Any

from stoker.errors import require
from stoker.storage import sizes
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, Segment, rows_within
from stoker.storage.formats.base import Access, ShardFiles
from stoker.storage.formats.parquet_columns import RowGroups, to_block


class ParquetShard(ShardFiles):
    suffix = ".parquet"

    @property
    def access(self) -> Access:
        return "decoded"

    def block_rows(self, columns: dict[ColumnSpec, Block]) -> list[int]:
        n_bytes = max(sizes.ROW_GROUP_BYTES, sizes.BLOCK_BYTES * len(columns))
        return [rows_within(n_bytes, *columns.values())] * len(columns)

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        pa, pq = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
        arrays = [_to_arrow(pa, spec, block) for spec, block in columns.items()]
        schema = pa.schema(
            pa.field(
                spec.name,
                array.type,
                False,
                (spec.shape and {"shape": json.dumps(spec.shape)}) or None,
            )
            for spec, array in zip(columns, arrays, strict=True)
        )
        # Parquet widens small integers to 32 bits, and a dictionary takes that back.
        narrow = [s.name for s in columns if s.content == "npy" and s.dtype.itemsize < 4]
        with self.path.open("wb") as file:
            pq.write_table(
                pa.Table.from_arrays(arrays, schema=schema),
                file,
                row_group_size=self.block_rows(columns)[0],
                compression=self.codec.name or "none",
                compression_level=self.codec.level,
                use_dictionary=[*narrow, *(f"{name}.list.element" for name in narrow)],
                write_statistics=False,
            )

    @cached_property
    def _groups(self) -> RowGroups:
        return RowGroups(self.path)

    def segment(self, spec: ColumnSpec) -> Segment:
        groups = self._groups
        return lambda start, stop: to_block(groups.read([spec.name], start, stop), spec)


def _to_arrow(pa: Any, spec: ColumnSpec, block: Block) -> Any:
    if not isinstance(block, RaggedRows):
        values = pa.array(block.reshape(-1))
        return pa.FixedSizeListArray.from_arrays(values, prod(spec.shape)) if spec.shape else values
    if spec.content == "npy":
        offsets = block.offsets // spec.dtype.itemsize
        return pa.LargeListArray.from_arrays(offsets, pa.array(block.data.view(spec.dtype)))
    kind = pa.large_string() if spec.content in ("txt", "json") else pa.large_binary()
    buffers = [None, pa.py_buffer(block.offsets), pa.py_buffer(block.data)]
    return pa.Array.from_buffers(kind, len(block), buffers)

"""A file for each field of each sample: loose in folders, or in WebDataset's tar shards."""

import io
import tarfile
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, Segment, row_of
from stoker.storage.formats import base
from stoker.storage.formats.base import Access, ShardFiles
from stoker.storage.formats.compression import SUFFIXES


class _Members(ShardFiles):
    has_members = True

    @property
    def access(self) -> Access:
        return "decoded" if self.codec.name else "direct"

    def block_rows(self, columns: dict[ColumnSpec, Block]) -> list[int]:
        return [1] * len(columns)

    def _name(self, row: int, spec: ColumnSpec) -> str:
        return f"{self.start + row:010d}.{spec.name}.{spec.content}{SUFFIXES[self.codec.name]}"

    def _members(self, columns: dict[ColumnSpec, Block]) -> Iterator[tuple[str, bytes]]:
        shapes = {spec.name: block for spec, block in columns.items()}
        for row in range(self.rows):
            for spec, block in columns.items():
                data = row_of(block, row).tobytes()
                if spec.content == "npy":
                    own: Any = shapes.get(f"{spec.name}-shape")
                    ragged = (
                        [len(data) // spec.dtype.itemsize] if own is None else own[row].tolist()
                    )
                    shape = tuple(ragged) if spec.shape is None else spec.shape
                    data = _npy_header(spec.dtype, shape) + data
                yield self._name(row, spec), data

    def _segment(self, spec: ColumnSpec, member: Callable[[int], Any]) -> Segment:
        def read(start: int, stop: int) -> Block:
            rows = [member(row) for row in range(start, stop)]
            if spec.content == "npy":
                rows = [row[10 + int.from_bytes(row[8:10], "little") :] for row in rows]
            if spec.shape is None:
                return RaggedRows.of(rows)
            return np.frombuffer(b"".join(rows), spec.dtype).reshape(len(rows), *spec.shape)

        return read


@lru_cache(maxsize=1024)
def _npy_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


class FilesShard(_Members):
    compressible = False

    def member_paths(self) -> Iterator[Path]:
        return (self.path / self._name(r, spec) for r in range(self.rows) for spec in self.specs)

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        self.path.mkdir()
        for name, data in self._members(columns):
            (self.path / name).write_bytes(data)

    def segment(self, spec: ColumnSpec) -> Segment:
        folder = str(self.path)

        def member(row: int) -> bytes:
            with open(f"{folder}/{self._name(row, spec)}", "rb", buffering=0) as file:
                return file.read()

        return self._segment(spec, member)


class TarShard(_Members):
    """Each member is compressed alone, and an index says where it is, so any can be read."""

    suffix = ".tar"

    def paths_of(self, spec: ColumnSpec) -> list[Path]:
        return [self.path, self.index_path(".idx")]

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        index = []
        with self.path.open("wb") as file:
            for name, data in self._members(columns):
                stored = self.codec.compress(data)
                header = tarfile.TarInfo(name)
                header.size = len(stored)
                file.write(header.tobuf(tarfile.GNU_FORMAT))
                index += [file.tell(), len(stored), len(data)]
                file.write(stored)
                file.write(bytes(-len(stored) % tarfile.BLOCKSIZE))
            file.write(bytes(2 * tarfile.BLOCKSIZE))
        self.index_path(".idx").write_bytes(np.array(index, "<i8").data)

    @cached_property
    def _mapped(self) -> tuple[memoryview, np.ndarray]:
        index = base.map_file(self.index_path(".idx")).view("<i8")
        return base.map_file(self.path).data, index.reshape(self.rows, len(self.specs), 3)

    def segment(self, spec: ColumnSpec) -> Segment:
        data, index = self._mapped
        places = index[:, self.specs.index(spec)]

        def member(row: int) -> Any:
            offset, stored, size = places[row].tolist()
            return self.codec.decompress(data[offset : offset + stored], size)

        return self._segment(spec, member)

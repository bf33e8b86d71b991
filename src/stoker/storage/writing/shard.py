"""Writes one shard, and the note that says that it is whole."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from stoker.record.files import write_whole
from stoker.storage.blocks import checksum
from stoker.storage.formats import FORMATS
from stoker.storage.formats.base import INDEX_FOLDER, even_bounds
from stoker.storage.formats.compression import Codec
from stoker.storage.samples import structure
from stoker.storage.samples.columns import Values, to_columns
from stoker.storage.samples.structure import Node

#: A shard's line in the manifest, with its whole structure.
Entry = dict[str, Any]


@dataclass(frozen=True)
class Shards:
    folder: Path
    format: str
    codec: Codec
    like: Node | None

    def write(self, start: int, samples: Values, ends: Sequence[str] = ()) -> Entry:
        """A task may run twice at once, so the files are made apart, and then moved in.

        `ends` tell a resumed run whether the shard is still of the same data.
        """
        node, columns = to_columns(samples, self.like)
        length = len(next(iter(columns.values())))
        draft = self.folder / INDEX_FOLDER / f"draft-{start}-{os.urandom(6).hex()}"
        (draft / INDEX_FOLDER).mkdir(parents=True)
        try:
            files = FORMATS[self.format](draft, start, length, list(columns), self.codec)
            files.write(columns)
            block_rows = files.block_rows(columns)
            sums = [
                checksum(block[first:last])
                for block, rows in zip(columns.values(), block_rows, strict=True)
                for first, last in pairwise(even_bounds(length, rows).tolist())
            ]
            files.index_path(".crc").write_bytes(np.array(sums, "<u4").data)
            sizes = self._move_in(draft)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        entry = {"rows": length, "structure": structure.to_plain(node)}
        entry |= {"block_rows": block_rows, "bytes": sizes}
        write_whole(self.note_path(start), entry | {"ends": ends})
        return entry

    def _move_in(self, draft: Path) -> dict[str, int]:
        sizes = {}
        for path in [*(draft / INDEX_FOLDER).iterdir(), *draft.glob("[0-9]*")]:
            target = self.folder / path.relative_to(draft)
            if path.is_dir():
                shutil.rmtree(target, ignore_errors=True)
            else:
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
                    sizes[path.name] = file.seek(0, os.SEEK_END)
            path.replace(target)
        return sizes

    def note_path(self, start: int) -> Path:
        return self.folder / INDEX_FOLDER / f"{start:010d}.done"

    def finished(self, start: int) -> Entry | None:
        try:
            entry = json.loads(self.note_path(start).read_bytes())
        except (OSError, ValueError):
            return None
        for name, size in entry["bytes"].items():
            places = (self.folder / name, self.folder / INDEX_FOLDER / name)
            if not any(path.is_file() and path.stat().st_size == size for path in places):
                return None
        return entry

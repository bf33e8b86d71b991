"""Writes one shard, and the note that marks it as complete."""

import hashlib
import os
import shutil
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np

from stoker.record.files import write_whole
from stoker.storage import manifest
from stoker.storage.blocks import checksum
from stoker.storage.formats import FORMATS
from stoker.storage.formats.base import INDEX_FOLDER, even_bounds
from stoker.storage.formats.compression import Codec
from stoker.storage.manifest import ShardEntry
from stoker.storage.samples import structure
from stoker.storage.samples.columns import Values, to_columns
from stoker.storage.samples.structure import Node
from stoker.storage.writing.ownership import paths_of

_ENTRY_KEYS = ("rows", "structure", "block_rows", "bytes")


@dataclass(frozen=True)
class Shards:
    folder: Path
    format: str
    codec: Codec
    like: Node | None

    def write(self, start: int, samples: Values, **evidence: Any) -> tuple[ShardEntry, bool]:
        """Also says whether an earlier run had written these very values, and so nothing was.

        A task may run twice at once, so the files are made apart, and then moved in.
        `evidence` lets a later run keep the shard without reading its samples.
        """
        node, columns = to_columns(samples, self.like)
        length = len(next(iter(columns.values())))
        files = FORMATS[self.format](self.folder, start, length, list(columns), self.codec)
        block_rows = files.block_rows(columns)
        sums = [
            checksum(block[first:last])
            for block, rows in zip(columns.values(), block_rows, strict=True)
            for first, last in pairwise(even_bounds(length, rows).tolist())
        ]
        index = np.array(sums, "<u4").tobytes()
        saved = structure.to_plain(node)
        layout = {"rows": length, "structure": saved, "block_rows": block_rows}
        content = hashlib.sha256(ascii(layout).encode() + index).hexdigest()
        if kept := self.finished(start, content=content):
            return kept, True
        tag = os.urandom(6).hex()
        draft = self.folder / INDEX_FOLDER / f"draft-{start}-{tag}"
        (draft / INDEX_FOLDER).mkdir(parents=True)
        try:
            files = replace(files, folder=draft)
            files.write(columns)
            files.index_path(".crc").write_bytes(index)
            written = [*(draft / INDEX_FOLDER).iterdir(), *draft.glob("[0-9]*")]
            sizes = {path.name: _synced(path) for path in written if path.is_file()}
            entry = ShardEntry(rows=length, structure=saved, block_rows=block_rows, bytes=sizes)
            # See Note [Claim before writing].
            write_whole(self._note(start, f"-{tag}.claim"), entry)
            self._note(start).unlink(missing_ok=True)
            for path in written:
                _move(path, self.folder / path.relative_to(draft))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        write_whole(self._note(start), {**entry, **evidence, "content": content})
        return entry, False

    def finished(self, start: int, **evidence: Any) -> ShardEntry | None:
        """The shard that an earlier run wrote, if it is whole and its note has this evidence."""
        note = manifest.json_in(self._note(start))
        if any(value is None or note.get(key) != value for key, value in evidence.items()):
            return None
        entry = cast(ShardEntry, {key: note[key] for key in _ENTRY_KEYS})
        try:
            for path in paths_of(self.folder, start, entry):
                if (size := path.stat().st_size) != entry["bytes"].get(path.name, size):
                    return None
        except OSError:
            return None
        return entry

    def _note(self, start: int, ending: str = ".done") -> Path:
        return self.folder / INDEX_FOLDER / f"{start:010d}{ending}"


def _synced(path: Path) -> int:
    """Its size, once it is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
        return file.seek(0, os.SEEK_END)


def _move(path: Path, target: Path) -> None:
    try:
        path.replace(target)
    except OSError:
        if not (path.is_dir() and target.is_dir()):
            raise
        for member in list(path.iterdir()):  # The folder may hold files of the user's too.
            member.replace(target / member.name)

"""Users' own WebDataset shards: the members that share a name up to its first dot are a sample."""

import gzip
import io
import json
import re
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.splits import is_image_name
from stoker.storage.blocks import Block, RaggedRows
from stoker.storage.formats import base, objects
from stoker.storage.formats.base import ColumnPiece, PartContents
from stoker.storage.formats.objects import DeferredCall
from stoker.storage.samples import images
from stoker.storage.samples.structure import Branch, Leaf

KEY = "__key__"
_MEMBER = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")
_METADATA = re.compile(r"(\./)?(__[^/]*__|__MACOSX)(/|$)")
_JPEGS, _TEXTS = ("jpg", "jpeg"), ("txt", "text", "transcript")
_INTEGERS = ("cls", "cls2", "index", "inx", "id")
#: As the webdataset package decodes them. Any other member, a pickle above all, stays bytes.
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(_TEXTS, bytes.decode),
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys(("json", "jsn"), json.loads),
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
    "npz": lambda data: dict(np.load(io.BytesIO(data), allow_pickle=False)),
}


@dataclass(frozen=True)
class _TarIndex:
    path: Path
    keys: RaggedRows
    #: For each field, each sample's offset and size. The size is -1 where a sample lacks it.
    places: dict[str, np.ndarray]

    def member(self, field: str, row: int) -> bytes | None:
        offset, size = self.places[field][row].tolist() if field in self.places else (0, -1)
        if size < 0:
            return None
        with self.path.open("rb") as file:
            file.seek(offset)
            if len(data := file.read(size)) < size:
                raise EOFError("it has been cut short")
        return data


def open_files(paths: Sequence[Path], columns: list[str] | None) -> list[PartContents]:
    shards = [shard for shard in map(_indexed, paths) if len(shard.keys)]
    fields = dict.fromkeys(field for shard in shards for field in shard.places)
    names = base.chosen(paths[0], [KEY, *fields] if fields else [], columns)
    leaves = [_leaf(name, shards) for name in names]
    whole = Branch(["dict", *names], list(leaves))
    return [
        PartContents(len(shard.keys), whole, {leaf.column: _piece(shard, leaf) for leaf in leaves})
        for shard in shards
    ]


def _indexed(path: Path) -> _TarIndex:
    samples: list[tuple[str, dict[str, tuple[int, int]]]] = []
    latest: dict[str, dict[str, tuple[int, int]]] = {}
    with base.reading(path), path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for member in tar:
            match = _MEMBER.fullmatch(member.name)
            if not match or _METADATA.match(member.name) or member.isdir():
                continue
            stored = tar.getmember(member.linkname) if member.islnk() else member
            if not stored.isreg() or stored.issparse():
                raise ValueError(f"{member.name} is not a plain file")
            key, field = match[1], match[2].lower()
            # `tar cf` lists a folder in any order, and a writer may use a key again.
            if key not in latest or field in latest[key]:
                samples.append((key, {}))
                latest[key] = samples[-1][1]
            latest[key][field] = stored.offset_data, stored.size
        # tarfile takes a damaged or missing header for the end of the archive.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError(f"it breaks off after {len(samples):,} samples")
    places = {
        field: np.array([own.get(field, (0, -1)) for _, own in samples], np.int64)
        for field in dict.fromkeys(field for _, own in samples for field in own)
    }
    return _TarIndex(
        path, RaggedRows.of([key.encode(errors="replace") for key, _ in samples]), places
    )


def _leaf(name: str, shards: list[_TarIndex]) -> Leaf:
    suffix = name.rpartition(".")[2]
    is_whole = all(name in s.places and s.places[name][:, 1].min() >= 0 for s in shards)
    if name == KEY or (is_whole and suffix in _TEXTS):
        return Leaf("text", name)
    if is_whole and suffix in _JPEGS:
        return Leaf("image", name, mode="RGB", suffix="jpg")
    if is_whole and suffix in _INTEGERS:
        return Leaf("number", name, "int64", ())
    return objects.leaf(name, is_image_name(f".{name}".removesuffix(".gz")))


def _piece(shard: _TarIndex, leaf: Leaf) -> ColumnPiece:
    where, rows = str(shard.path), len(shard.keys)
    if leaf.column == KEY:
        return ColumnPiece(
            where, "mapped", np.array([0, rows]), lambda: lambda a, b: shard.keys[a:b]
        )
    member: Callable[[int], Any] = partial(shard.member, leaf.column)
    if leaf.type == "object":
        return objects.piece(where, rows, lambda r: _value(leaf.column, member(r), where), "direct")

    def segment(start: int, stop: int) -> Block:
        members = list(map(member, range(start, stop)))
        is_number = leaf.type == "number"
        return np.array(list(map(int, members)), np.int64) if is_number else RaggedRows.of(members)

    return ColumnPiece(where, "direct", base.even_bounds(rows, 1), lambda: segment)


def _value(field: str, data: bytes | None, where: str) -> Any:
    rest, _, suffix = field.rpartition(".")
    if data is None:
        return None
    if suffix == "gz":
        return _value(rest, gzip.decompress(data), where)
    if is_image_name(f".{suffix}"):
        mode = "RGB" if suffix in _JPEGS else None
        return DeferredCall(images.decode_stored, (data, mode, f"an image in {where}"))
    return _DECODERS.get(suffix, bytes)(data)

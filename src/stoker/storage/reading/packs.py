"""Opens a pack."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from stoker.errors import StokerError
from stoker.storage import manifest
from stoker.storage.blocks import ColumnSpec, Segment
from stoker.storage.formats import FORMATS
from stoker.storage.formats.base import (
    ColumnPiece,
    Opened,
    PartContents,
    ShardFiles,
    chosen,
    even_bounds,
)
from stoker.storage.formats.compression import Codec
from stoker.storage.samples import structure
from stoker.storage.samples.structure import Branch, Node


def open_pack(folder: Path, columns: list[str] | None) -> Opened:
    found = manifest.read(folder)
    nodes = [structure.from_plain(fields) for fields in found["structures"]]
    specs, shown = [structure.specs(n) for n in nodes], [_only(n, columns, folder) for n in nodes]
    wanted = list(map(structure.specs, shown))
    codec, parts, start = Codec(found["compression"], found["level"]), [], 0
    for entry in found["shards"]:
        rows, kind = entry["rows"], entry["structure"]
        files = FORMATS[found["format"]](folder, start, rows, specs[kind], codec)
        files.prepare(wanted[kind])
        pieces, at = {}, 0
        for spec, block_rows in zip(specs[kind], entry["block_rows"], strict=True):
            bounds, where = even_bounds(rows, block_rows), str(files.paths_of(spec)[0])
            checksums = cache(partial(_checksums, files, at, len(bounds) - 1))
            opener = partial(_segment, files, spec, entry["bytes"])
            pieces[spec.name] = ColumnPiece(where, files.access, bounds, opener, checksums)
            at += len(bounds) - 1
        parts.append(PartContents(rows, shown[kind], pieces))
        start += rows
    return parts, found["attributes"]


def _only(node: Node, columns: list[str] | None, folder: Path) -> Node:
    if columns is None:
        return node
    if not isinstance(node, Branch) or node.header[0] != "dict":
        raise StokerError(
            f"the samples in {folder} are not dicts, so they have no columns to choose"
        )
    children = dict(zip(map(str, node.keys), node.children, strict=True))
    names = chosen(folder, list(children), columns)
    return Branch(["dict", *names], [children[name] for name in names])


def _checksums(files: ShardFiles, first: int, count: int) -> np.ndarray:
    return np.fromfile(files.index_path(".crc"), "<u4", count, offset=4 * first)


def _segment(files: ShardFiles, spec: ColumnSpec, sizes: dict[str, int]) -> Segment:
    for path in files.paths_of(spec):
        if path.name in sizes and (size := path.stat().st_size) != sizes[path.name]:
            raise ValueError(
                f"{path.name} has {size:,} bytes, and was written with {sizes[path.name]:,}"
            )
    return files.segment(spec)

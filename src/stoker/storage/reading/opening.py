"""Opens a pack, or one of the user's own files, as parts that each hold some rows."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.splits import role_of
from stoker.storage import folders, manifest
from stoker.storage.blocks import Segment, Spec
from stoker.storage.formats import FORMATS, hdf5, npy, parquet_files
from stoker.storage.formats.base import Contents, Piece, ShardFiles, chosen, even_bounds
from stoker.storage.formats.compression import Codec
from stoker.storage.samples import structure
from stoker.storage.samples.structure import Branch, Node

OPENERS = {
    ".npy": npy.open_file,
    **dict.fromkeys(folders.PARQUET_SUFFIXES, parquet_files.open_file),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), hdf5.open_file),
}
#: The parts, and what a manifest says of the dataset, such as its classes.
Opened = tuple[list[Contents], dict[str, Any]]


def open_parts(path: Path, columns: list[str] | None, split: str | None) -> Opened:
    if not path.exists():
        raise StokerError(f"{path} does not exist")
    try:
        return (_folder if path.is_dir() else _file)(path, columns, split)
    except (StokerError, PermissionError):
        raise
    except (OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError) as error:
        raise StokerError(f"{path} is damaged, or is not what its name says: {error}") from error


def _file(path: Path, columns: list[str] | None, split: str | None) -> Opened:
    if (opener := OPENERS.get(path.suffix.lower())) is None:
        raise StokerError(f"{path} is not a pack, nor a .npy, .h5 or .parquet file")
    if split is not None:
        raise StokerError(f"{path} is one file, so it has no splits. Omit split=")
    return [opener(path, columns)], {}


def _folder(folder: Path, columns: list[str] | None, split: str | None) -> Opened:
    splits = {role or folders.OTHER: paths for role, paths in folders.stored_splits(folder).items()}
    if not splits:
        raise StokerError(f"{folder} is not a pack, nor a folder of Parquet files")
    if split is None:
        name = next(iter(splits)) if len(splits) == 1 else "train"
    else:
        name = role_of(split) or split
    if name not in splits:
        choices = f"Give split= one of: {', '.join(splits)}"
        advice = "Omit split=" if list(splits) == [folders.OTHER] else choices
        raise StokerError(f"{folder} has no split {name!r}. {advice}")
    if splits[name][0].is_dir():
        return _shards(splits[name][0], columns)
    return parquet_files.open_files(folder, splits[name], columns), {}


def _shards(folder: Path, columns: list[str] | None) -> Opened:
    found = manifest.read(folder)
    nodes = [structure.from_plain(fields) for fields in found["structures"]]
    specs, shown = [structure.specs(n) for n in nodes], [_only(n, columns, folder) for n in nodes]
    codec, parts, start = Codec(found["compression"], found["level"]), [], 0
    for entry in found["shards"]:
        rows, kind = entry["rows"], entry["structure"]
        files = FORMATS[found["format"]](folder, start, rows, specs[kind], codec)
        pieces, at = {}, 0
        for spec, block_rows in zip(specs[kind], entry["block_rows"], strict=True):
            bounds, where = even_bounds(rows, block_rows), str(files.paths_of(spec)[0])
            checksums = cache(partial(_checksums, files, at, len(bounds) - 1))
            opener = partial(_segment, files, spec, entry["bytes"])
            pieces[spec.name] = Piece(where, files.access, bounds, opener, checksums)
            at += len(bounds) - 1
        parts.append(Contents(rows, shown[kind], pieces))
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


def _segment(files: ShardFiles, spec: Spec, sizes: dict[str, int]) -> Segment:
    for path in files.paths_of(spec):
        if path.name in sizes and (size := path.stat().st_size) != sizes[path.name]:
            raise ValueError(
                f"{path.name} has {size:,} bytes, and was written with {sizes[path.name]:,}"
            )
    return files.segment(spec)

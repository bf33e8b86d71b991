"""Opens a pack, or one of the user's own files, as parts that each hold some rows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from stoker.errors import StokerError
from stoker.storage import folders, manifest, split_names
from stoker.storage.formats import hdf5_files, matlab, npy, npz, parquet_files, tars
from stoker.storage.formats.base import Opened, Splits, reading
from stoker.storage.reading.packs import open_pack
from stoker.storage.split_names import OTHER

#: Files of named arrays, which may hold several splits.
_ARRAY_FILES: dict[str, Callable[[Path, list[str] | None], Splits]] = {
    ".npz": npz.splits_in,
    ".mat": matlab.splits_in,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), hdf5_files.splits_in),
}


def open_parts(path: Path, columns: list[str] | None, split: str | None) -> Opened:
    if not (splits := splits_at(path, columns)):
        if (path / manifest.NAME).is_file():
            manifest.read(path)
        raise StokerError(f"{path} is not a pack, nor a folder of Parquet or tar files")
    wanted = [split] if split is None or split in splits else split.split("+")
    with reading(path):
        opened = [splits[split_names.choose(path, splits, name)]() for name in wanted]
    if any(own.get("classes") != opened[0][1].get("classes") for _, own in opened):
        raise StokerError(
            f"the splits {split} of {path} differ in their classes. Open one of them."
        )
    return [part for parts, _ in opened for part in parts], opened[0][1]


def splits_at(path: Path, columns: list[str] | None) -> Splits:
    """Empty for a folder that holds neither packs nor parts."""
    if not path.exists():
        raise StokerError(f"{path} does not exist")
    suffix = path.suffix.lower()
    with reading(path):
        if path.is_dir():
            stored = folders.stored_splits(path)
            return {name: partial(_open, path, parts, columns) for name, parts in stored.items()}
        if suffix in _ARRAY_FILES:
            return _ARRAY_FILES[suffix](path, columns)
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")):
        raise StokerError(f"{path} is compressed whole, so it can't be shuffled. Decompress it.")
    if suffix not in (".npy", ".tar", *folders.PARQUET_SUFFIXES):
        raise StokerError(
            f"{path} is not a pack, nor a .npy, .npz, .h5, .mat, .parquet or .tar file"
        )
    return {OTHER: partial(_open, path.parent, [path], columns)}


def _open(folder: Path, paths: list[Path], columns: list[str] | None) -> Opened:
    first = paths[0]
    if first.is_dir():
        return open_pack(first, columns)
    if first.suffix.lower() == ".npy":
        return [npy.open_file(first, columns)], {}
    if first.suffix.lower() == ".tar":
        return tars.open_files(paths, columns), {}
    return parquet_files.open_files(folder, paths, columns)

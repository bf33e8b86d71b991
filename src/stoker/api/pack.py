"""`stoker.pack`."""

import os
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset, SubsetRandomSampler

from stoker import overlay
from stoker.api.result import Result
from stoker.api.target import Target, TargetData, sources_in
from stoker.errors import StokerError
from stoker.inspection.datasets import walk
from stoker.integrity.files.items import beside_splits, image_files
from stoker.report.schema import PackData, PackedSplit
from stoker.splits import Role
from stoker.storage.dataset import PackedDataset
from stoker.storage.folders import stored_splits
from stoker.storage.formats import codec_for
from stoker.storage.paths import datasets_at
from stoker.storage.samples.shrinking import Shrink
from stoker.storage.split_names import OTHER
from stoker.storage.writing import ownership
from stoker.storage.writing.packer import write_packs
from stoker.storage.writing.shard import Shards
from stoker.storage.writing.source import source_of


class PackResult(Result[PackData]):
    kind = "pack"

    def __fspath__(self) -> str:
        return self.data["path"]


def pack(
    dataset: Any,
    out: str | os.PathLike[str],
    format: str = "npy",
    compression: str | None = None,
    *,
    level: int | None = None,
    max_side: int | None = None,
    images_only: bool = False,
    assume_unchanged: bool = False,
    force: bool = False,
    cluster: str | None = None,
) -> PackResult:
    """Convert a dataset to standard files, which `PackedDataset(out)` reads back as they were.

    Args:
        dataset: A dataset, a loader or a data path. Its random transforms are left out.
        out: A new folder. If an earlier call left it unfinished, this one keeps the shards whose
            samples are unchanged. The splits of a data path go into `out/train`, `out/val`...
        format: "npy", "hdf5", "parquet", "tar", or "files" for loose files.
        compression: "gzip" or "zstd", for HDF5, Parquet and tar.
        level: Of the compression.
        max_side: Shrink images so that no side is longer. Masks, and torchvision's boxes and
            points, follow. A sample with other fields that may be in pixels is refused.
        images_only: With `max_side`, says that those fields don't depend on the images' size.
        assume_unchanged: When resuming, compare only the first and last sample of each shard.
        force: Replace a pack that is there.
        cluster: A Dask scheduler's address, whose workers share this file system.
    """
    start, folder, codec = (
        time.perf_counter(),
        Path(out).absolute(),
        codec_for(format, compression, level),
    )
    if max_side is not None and (type(max_side) is not int or max_side < 1):
        raise StokerError(f"max_side={max_side!r} is not a whole number above 0")
    if images_only and not max_side:
        raise StokerError("images_only means nothing without max_side. Omit it, or give both.")
    path, shrink = _path_of(dataset), Shrink(max_side, images_only) if max_side else None
    splits = _splits_in(dataset) if path else {}
    if len(splits) < 2:
        splits = {"": next(iter(splits.values())) if splits else dataset_in(dataset)}
    overlay.exempt(folder)
    folders = [folder / split for split in splits]
    _refuse_own_source([data for _, data in splits.values()], [folder, *folders])
    sources = [source_of(_for_one_pass(data), shrink) for _, data in splits.values()]
    not_packed = _not_packed(path, [data for _, data in splits.values()])
    packs = [(s, Shards(f, format, codec, s.like)) for s, f in zip(sources, folders, strict=True)]
    written = write_packs(packs, folder, force, assume_unchanged, cluster)
    each: list[PackedSplit] = [
        {
            "source": name,
            "path": str(own),
            "rows": manifest["rows"],
            "shards": len(manifest["shards"]),
            "resumed_rows": resumed,
            "bytes": _bytes_in(own),
        }
        for (name, _), own, (manifest, resumed) in zip(
            splits.values(), folders, written, strict=True
        )
    ]
    return PackResult(
        {
            "format": format,
            "compression": codec.name,
            "level": codec.level,
            "path": str(folder),
            "rows": sum(split["rows"] for split in each),
            "shards": sum(split["shards"] for split in each),
            "resumed_rows": sum(split["resumed_rows"] for split in each),
            "bytes": sum(split["bytes"] for split in each),
            "source": str(path) if len(each) > 1 else each[0]["source"],
            "splits": dict(zip(splits, each, strict=True)) if len(each) > 1 else {},
            "not_packed": not_packed,
            "left_out": sources[0].left_out,
            "runs": sources[0].runs,
            "seconds": time.perf_counter() - start,
        }
    )


def _refuse_own_source(datasets: list[Any], folders: list[Path]) -> None:
    resolved = [folder.resolve() for folder in folders]
    for part in walk(datasets):
        if isinstance(packed := part.value, PackedDataset):
            read = packed.path.resolve()
            own = stored_splits(read).values() if read.is_dir() else ()
            is_shard = read.parent in resolved and read in ownership.owned(read.parent)
            if is_shard or any(path.resolve() in resolved for path in chain([read], *own)):
                raise StokerError(f"{packed.path} is being read. Name another folder for the pack.")


def _not_packed(path: Path | None, datasets: list[Any]) -> list[str]:
    """The files or arrays of the source that are in none of its rows."""
    if isinstance(datasets[0], PackedDataset):
        return list(dict.fromkeys(name for dataset in datasets for name in dataset.unread))
    if path is None:
        return []
    taken = {file for folder in datasets for file, _ in folder.samples}
    skipped = (f for folder in datasets for f in image_files(folder.root) if f not in taken)
    return [*beside_splits(path), *(os.path.relpath(file, path) for file in skipped)]


def _for_one_pass(dataset: Any) -> Any:
    is_table = type(dataset) is PackedDataset and not dataset.window
    return dataset.for_one_pass() if is_table else dataset


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _path_of(given: Any) -> Path | None:
    path = (given.text if given.columns else given.path) if isinstance(given, Target) else given
    return Path(path) if isinstance(path, str | os.PathLike) else None


def _splits_in(path: Any) -> dict[str, tuple[str, Any]]:
    return {
        getattr(s.dataset, "split", None) or s.role or OTHER: (s.name, s.dataset)
        for s in sources_of(path, "")
    }


def sources_of(given: Any, name: str, role: Role | None = None) -> list[TargetData]:
    """The loaders or datasets of a target, a data path or an object."""
    if path := _path_of(given):
        opened = datasets_at(path, given.columns if isinstance(given, Target) else None)
        found = [TargetData(own, data, role=split) for own, data, split in opened]
        return found if len(found) > 1 else [replace(found[0], role=found[0].role or role)]
    return given.sources if isinstance(given, Target) else sources_in(given, name, role)


def dataset_in(given: Any) -> tuple[str, Any]:
    """A name and a dataset. Of several splits it picks training, and the name lists the rest."""
    if isinstance(given, list | tuple) and not any(
        isinstance(part, Dataset) or hasattr(part, "dataset") for part in given[:1]
    ):
        return "the list", given
    if type(given).__name__ == "DataFrame":
        raise StokerError("a DataFrame is not a dataset. Save it as Parquet, and give that path.")
    if not (sources := sources_of(given, type(given).__name__)):
        raise StokerError(f"a {type(given).__name__} is not a dataset, a loader or a data path")
    source = next((source for source in sources if source.role == "train"), sources[0])
    others = " or ".join(dict.fromkeys(s.name for s in sources if s.name != source.name))
    return f"{source.name} (not {others})" if others else source.name, _served(source)


def _served(source: TargetData) -> Any:
    """The dataset, cut down to the sampler's indices if it lists them, as a split often does."""
    batches = getattr(source.loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", getattr(source.loader, "sampler", None))
    listed = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    if not isinstance(listed, list | tuple | range | np.ndarray | torch.Tensor):
        return source.dataset
    indices = np.asarray(listed)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        return source.dataset
    return Subset(source.dataset, np.unique(indices).tolist())

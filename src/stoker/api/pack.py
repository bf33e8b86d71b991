"""`stoker.pack`."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset, SubsetRandomSampler

from stoker.anatomy import walk
from stoker.api.result import Result
from stoker.api.target import Source, Target, sources_in
from stoker.errors import StokerError
from stoker.storage.dataset import PackedDataset
from stoker.storage.formats import codec_for
from stoker.storage.writing.packer import write_pack
from stoker.storage.writing.shard import Shards
from stoker.storage.writing.source import source_of


class PackResult(Result):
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
    force: bool = False,
    cluster: str | None = None,
) -> PackResult:
    """Convert a dataset to standard files, which `PackedDataset(out)` reads back as they were.

    Args:
        dataset: A dataset, a loader or a data path. Its random transforms are left out.
        out: A new folder. If an earlier call left it unfinished, this one goes on from there.
        format: "npy", "hdf5", "parquet", "tar", or "files" for loose files.
        compression: "gzip" or "zstd", for HDF5, Parquet and tar.
        level: Of the compression.
        max_side: Shrink images so that no side is longer. Boxes and points are not scaled.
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
    name, dataset = dataset_in(dataset)
    for part in (dataset, *(part.value for part in walk(dataset))):
        if isinstance(part, PackedDataset) and part.path.resolve() == folder.resolve():
            raise StokerError(f"{out} is the pack that is being read. Name another folder.")
    source = source_of(dataset, max_side)
    written, resumed = write_pack(
        source, Shards(folder, format, codec, source.like), force, cluster
    )
    return PackResult(
        {key: written[key] for key in ("format", "compression", "level", "rows")}
        | {
            "source": name,
            "path": folder,
            "shards": len(written["shards"]),
            "resumed_rows": resumed,
        }
        | {"bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())}
        | {"left_out": source.left_out, "seconds": time.perf_counter() - start}
    )


def dataset_in(given: Any) -> tuple[str, Any]:
    """Its name, and the dataset. Of several splits, it is the one for training, and says so."""
    if isinstance(given, list | tuple) and not any(
        isinstance(part, Dataset) or hasattr(part, "dataset") for part in given[:1]
    ):
        return "the list", given
    if type(given).__name__ == "DataFrame":
        raise StokerError("a DataFrame is not a dataset. Save it as Parquet, and give that path.")
    sources = (
        given.sources if isinstance(given, Target) else sources_in(given, type(given).__name__)
    )
    if not sources:
        raise StokerError(f"a {type(given).__name__} is not a dataset, a loader or a data path")
    source = next((source for source in sources if source.role == "train"), sources[0])
    others = " or ".join(dict.fromkeys(s.name for s in sources if s.name != source.name))
    return f"{source.name} (not {others})" if others else source.name, _served(source)


def _served(source: Source) -> Any:
    """A sampler that lists indices is how a split is often made: the rest is not its data."""
    batches = getattr(source.loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", getattr(source.loader, "sampler", None))
    listed = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    if not isinstance(listed, list | tuple | range | np.ndarray | torch.Tensor):
        return source.dataset
    indices = np.asarray(listed)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        return source.dataset
    return Subset(source.dataset, np.unique(indices).tolist())

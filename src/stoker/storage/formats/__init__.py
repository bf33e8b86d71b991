"""The file formats. Each writes a shard's columns, and reads runs of rows back."""

from stoker.errors import StokerError, require
from stoker.storage.formats.base import ShardFiles
from stoker.storage.formats.compression import LEVELS, Codec
from stoker.storage.formats.hdf5 import Hdf5Shard
from stoker.storage.formats.members import FilesShard, TarShard
from stoker.storage.formats.npy import NpyShard
from stoker.storage.formats.parquet import ParquetShard

FORMATS: dict[str, type[ShardFiles]] = {
    "npy": NpyShard,
    "hdf5": Hdf5Shard,
    "parquet": ParquetShard,
    "tar": TarShard,
    "files": FilesShard,
}


def codec_for(format: str, compression: str | None, level: int | None) -> Codec:
    """Check that these can be written, here."""
    if format not in FORMATS:
        raise StokerError(f"there is no format {format!r}. Choose from {', '.join(FORMATS)}")
    if format == "hdf5":
        require("hdf5plugin" if compression == "zstd" else "h5py", "hdf5")
    if format == "parquet":
        require("pyarrow.parquet", "parquet")
    if compression in (None, "none"):
        if level is not None:
            raise StokerError(
                f"level {level} means nothing without a compression. Add gzip or zstd"
            )
        return Codec()
    if compression not in LEVELS:
        raise StokerError(f"there is no compression {compression!r}. Choose gzip, zstd or none")
    if not FORMATS[format].compressible:
        raise StokerError(
            f"the {format} format has no compression: NumPy could not read the files. "
            f"Omit {compression}, or choose hdf5, parquet or tar"
        )
    levels, default = LEVELS[compression]
    if level is not None and (type(level) is not int or level not in levels):
        raise StokerError(
            f"{compression} has no level {level!r}. Choose {levels[0]} to {levels[-1]}"
        )
    return Codec(compression, level or default)

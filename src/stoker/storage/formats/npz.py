"""Users' own .npz files. A stored array is mapped, and a compressed one is held in memory."""

import struct
import zipfile
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from stoker import machine, units
from stoker.errors import StokerError
from stoker.storage.formats import base, named_arrays, npy
from stoker.storage.formats.base import Splits
from stoker.storage.formats.stored_array import StoredArray

#: The lengths of a member's name and extra field, at the end of its local header.
_LOCAL_HEADER = struct.Struct("<26xHH")
#: Of the free memory, the most that one decompressed array may take.
MEMORY_SHARE = 0.5
#: So that two datasets of one file hold one copy.
_decompressed: WeakValueDictionary[tuple[Path, str, int, int], np.ndarray] = WeakValueDictionary()


def splits_in(path: Path, columns: list[str] | None) -> Splits:
    mapping, arrays = cache(partial(base.map_file, path)), {}

    def load(member: zipfile.ZipInfo, header: npy.NpyHeader) -> np.ndarray:
        if header.dtype.hasobject:
            raise StokerError(
                f"{member.filename} in {path} holds pickled Python objects, which could run code "
                f"when read. Save it as numbers or text, or leave it out with {base.COLUMNS}"
            )
        if member.compress_type != zipfile.ZIP_STORED:
            return _decompress(path, member)
        lengths = _LOCAL_HEADER.unpack_from(mapping().data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return header.view(mapping()[start : start + member.file_size])

    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX"):
                with archive.open(member) as file:
                    header = npy.NpyHeader.read(file)
                value = partial(load, member, header)
                column = partial(npy.column_of, path, value)
                arrays[member.filename[:-4]] = StoredArray(
                    header.shape, header.dtype, column, value
                )
    return named_arrays.splits_of(path, arrays, columns)


def _decompress(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    key = path, member.filename, member.CRC, path.stat().st_mtime_ns
    if (array := _decompressed.get(key)) is not None:
        return array
    if member.file_size > MEMORY_SHARE * machine.memory().available:
        raise StokerError(
            f"{member.filename} in {path} is compressed, and its {units.size(member.file_size)} "
            "would take over half of the free memory. Unzip the file, or save it with np.savez."
        )
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        array = _decompressed[key] = np.lib.format.read_array(file, allow_pickle=False)
    return array

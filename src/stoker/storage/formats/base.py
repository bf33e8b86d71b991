"""What the formats have in common."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.blocks import Block, ColumnSpec, RaggedRows, Segment, rows_within
from stoker.storage.formats.compression import Codec
from stoker.storage.manifest import DatasetAttributes
from stoker.storage.samples.structure import Node

#: "mapped": all rows are in view at no cost. "direct": read when asked for. "decoded": costly to
#: read, and so worth caching.
Access = Literal["mapped", "direct", "decoded"]
#: Manifests, checksums and indexes start with "_", which tells pyarrow that they are not data.
INDEX_FOLDER = "_index"
#: How a message names the option.
COLUMNS = "columns= or --columns"
_LARGEST_PRIVATE_MAPPING = 2**30
#: torch and pyarrow give these only as text.
_SYSTEM_ERRORS = tuple(map(os.strerror, (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EACCES)))


@dataclass
class ShardFiles:
    """One shard of a pack. Each format has a subclass."""

    folder: Path
    #: The number, in the pack, of its first row.
    start: int
    rows: int
    specs: list[ColumnSpec]
    codec: Codec

    compressible: ClassVar[bool] = True
    #: Whether each field of each sample is a file of its own.
    has_members: ClassVar[bool] = False
    suffix: ClassVar[str] = ""

    @property
    def stem(self) -> str:
        return f"{self.start:010d}"

    @property
    def path(self) -> Path:
        return self.folder / (self.stem + self.suffix)

    @property
    def access(self) -> Access:
        return "decoded" if self.codec.name else "mapped"

    def prepare(self, specs: Sequence[ColumnSpec]) -> None:
        """Called before `access` is asked, with the columns that will be read."""

    def index_path(self, suffix: str) -> Path:
        return self.folder / INDEX_FOLDER / (self.stem + suffix)

    def paths_of(self, spec: ColumnSpec) -> list[Path]:
        """The files to name when this column can't be read."""
        return [self.path]

    def block_rows(self, columns: dict[ColumnSpec, Block]) -> list[int]:
        """For each column, how many rows are read and verified together."""
        return [rows_within(sizes.BLOCK_BYTES, block) for block in columns.values()]

    def write(self, columns: dict[ColumnSpec, Block]) -> None:
        raise NotImplementedError

    def segment(self, spec: ColumnSpec) -> Segment:
        raise NotImplementedError


@dataclass(frozen=True)
class ColumnPiece:
    """One column of one shard, or of one of the user's files."""

    #: Names the file in an error.
    where: str
    access: Access
    #: The first row of each block, and then the number of rows.
    bounds: np.ndarray
    open: Callable[[], Segment]
    #: Gives each block's checksum. None for a file that has none, of which any rows can be read.
    checksums: Callable[[], np.ndarray] | None = None
    #: Gives the same rows in smaller blocks, for one thread that reads them in order.
    in_order: "Callable[[], ColumnPiece] | None" = None


@dataclass(frozen=True)
class PartContents:
    """What a shard or a file holds."""

    rows: int
    structure: Node
    pieces: dict[str, ColumnPiece]


#: The parts, and what is known of the dataset.
Opened = tuple[list[PartContents], DatasetAttributes]
#: What opens each split, by its name.
Splits = dict[str, Callable[[], Opened]]


def unreadable(where: object, error: Exception, detail: str) -> StokerError:
    """A file is not called damaged when it is the machine that has run out of something."""
    if cause := next((cause for cause in _SYSTEM_ERRORS if cause in str(error)), None):
        return StokerError(
            f"{where} can't be opened: {cause}. Check the limits on this process, such as "
            "`ulimit -n` and vm.max_map_count."
        )
    return StokerError(f"{where} is damaged, {detail}: {error}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (StokerError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Each library has its own.
        raise unreadable(path, error, "or is not what its name says") from error


def some(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def even_bounds(rows: int, block_rows: int) -> np.ndarray:
    return np.append(np.arange(0, rows, block_rows), rows)


def map_file(path: Path) -> np.ndarray:
    """A file's bytes. A mapping has no offset to share, so it is safe under fork."""
    size = path.stat().st_size
    if size > _LARGEST_PRIVATE_MAPPING:
        return np.memmap(path, np.uint8, "r").view(np.ndarray)
    # Unlike NumPy's, torch's mapping holds no descriptor, and a pack may have thousands of files.
    # But it is copy-on-write, and Linux refuses such a mapping if it exceeds memory.
    return torch.from_file(str(path), False, size, dtype=torch.uint8, device="cpu").numpy()


def flat_arrays(columns: dict[ColumnSpec, Block]) -> dict[str, np.ndarray]:
    """For formats that hold only arrays: a ragged column is its values and their offsets."""
    named = {}
    for spec, block in columns.items():
        if isinstance(block, RaggedRows):
            named[spec.name] = block.data.view(spec.dtype)
            named[offsets_name(spec)] = block.offsets // spec.dtype.itemsize
        else:
            named[spec.name] = block
    return named


def offsets_name(spec: ColumnSpec) -> str:
    return f"{spec.name}-offsets"


def flat_segment(
    spec: ColumnSpec, open_array: Callable[[str], Callable[[int, int], np.ndarray]]
) -> Segment:
    """Reads what `flat_arrays` made."""
    values = open_array(spec.name)
    if spec.shape is not None:
        return values
    offsets = open_array(offsets_name(spec))

    def read(start: int, stop: int) -> RaggedRows:
        edges = offsets(start, stop + 1)
        data = values(int(edges[0]), int(edges[-1]))
        return RaggedRows((edges - edges[0]) * spec.dtype.itemsize, data.view(np.uint8))

    return read


def chosen(path: Path, present: list[str], wanted: list[str] | None) -> list[str]:
    """The columns to read from a user's file."""
    if not present or wanted == []:
        raise StokerError(f"{path} holds nothing that has rows")
    for name in wanted or ():
        if name not in present:
            raise StokerError(f"{path} has no column {name!r}. It has: {some(present)}")
    return list(dict.fromkeys(wanted or present))

"""Reads Parquet and Arrow by the batch, and their images and recordings a row at a time."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image

from stoker.errors import StokerError, require
from stoker.integrity.audio.decoding import SUFFIXES as AUDIO_SUFFIXES
from stoker.integrity.files.hub_images import file_in
from stoker.integrity.tables.parts import BATCH_BYTES, BATCH_ROWS, Batch, Column, Part
from stoker.splits import is_image_name

ARROW_SUFFIX = ".arrow"
PEEKED_ROWS = 16
_AUDIO_STARTS = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"FORM", b"\xff\xfb", b"\xff\xf3")


@contextmanager
def opened(path: str) -> Iterator[Any]:
    parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
    is_arrow = path.lower().endswith(ARROW_SUFFIX)
    try:
        if is_arrow:
            yield _ArrowFile(arrow, path)
        else:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                yield file
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        kind = "an Arrow" if is_arrow else "a Parquet"
        raise StokerError(f"{path} is damaged, or is not {kind} file: {error}") from None


class _ArrowFile:
    """What is used here of a `ParquetFile`. It is mapped into memory, as one row group."""

    def __init__(self, arrow: Any, path: str) -> None:
        source = arrow.memory_map(path)
        has_footer = source.read(6) == b"ARROW1"
        source.seek(0)
        self.table = (arrow.ipc.open_file if has_footer else arrow.ipc.open_stream)(
            source
        ).read_all()
        self.schema_arrow = self.table.schema

    def read_row_group(self, group: int, columns: list[str], use_threads: bool) -> Any:
        return self.table.select(columns)

    def iter_batches(self, size: int, columns: list[str], use_threads: bool) -> Iterator[Any]:
        for batch in self.table.select(columns).to_batches(size):
            batch.validate(full=True)  # Damaged offsets would otherwise crash the process.
            yield batch


class StoredFiles:
    """A column of files. It holds no handle, so a child can read it, a row group at a time."""

    def __init__(self, path: str, column: str, bounds: np.ndarray) -> None:
        self._path, self._column, self._bounds = path, column, bounds

    def __getitem__(self, row: int) -> bytes | str | None:
        global _latest
        group = int(self._bounds.searchsorted(row, "right")) - 1
        if _latest[0] != (key := (self._path, self._column, group)):
            _latest = (None, None)
            with opened(self._path) as file:
                _latest = key, file.read_row_group(group, [self._column], use_threads=False)[0]
        return file_in(_latest[1][row - self._bounds[group]].as_py(), Path(self._path).parents[:2])


#: Shared by all parts, so that a child's memory does not grow with their number.
_latest: tuple[Any, Any] = (None, None)


def part_of(path: str, split: str, wanted: Sequence[str] | None) -> Part:
    with opened(path) as file:
        fields = [f for f in file.schema_arrow if wanted is None or f.name in wanted]
        kinds = {f.name: _kind_of_files(file, f.name) for f in fields if _holds_files(f.type)}
        names = [field.name for field in fields if field.name not in kinds]
        group_rows, n_bytes = _sizes(file, names)
    bounds = np.cumsum([0, *group_rows])
    size = int(np.clip(BATCH_BYTES * bounds[-1] // (n_bytes or 1), 1, BATCH_ROWS))
    part = Part(path, split, lambda: _batches(path, names, size))
    for name, kind in kinds.items():
        if kind:
            getattr(part, kind)[name] = StoredFiles(path, name, bounds)
    part.unread = [name for name, kind in kinds.items() if not kind]
    return part


def _sizes(file: Any, names: list[str]) -> tuple[list[int], int]:
    """The rows of each group, and about the bytes that these columns take once they are read."""
    if isinstance(file, _ArrowFile):
        return [len(file.table)], 8 * file.table.select(names).nbytes
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    chunks = (group.column(n) for group in groups for n in range(group.num_columns))
    wanted = {name.partition(".")[0] for name in names}
    read = [c for c in chunks if c.path_in_schema.partition(".")[0] in wanted]
    # Counting values too, as repeated ones take little room until they are decoded.
    n_bytes = sum(8 * max(c.total_uncompressed_size, c.num_values) for c in read)
    return [group.num_rows for group in groups], n_bytes


def _holds_files(kind: Any) -> bool:
    return "binary" in str(kind)


def _kind_of_files(file: Any, name: str) -> str | None:
    """The field of `Part` that it belongs in."""
    for batch in file.iter_batches(PEEKED_ROWS, columns=[name], use_threads=False):
        for value in batch[0].to_pylist():
            held = value.get("bytes") or value.get("path") if isinstance(value, dict) else value
            if isinstance(held, str) and (
                is_image_name(held) or held.lower().endswith(AUDIO_SUFFIXES)
            ):
                return "images" if is_image_name(held) else "recordings"
            if isinstance(held, bytes):
                with suppress(Exception), Image.open(io.BytesIO(held)):  # Plug-ins raise all sorts.
                    return "images"
                if held.startswith(_AUDIO_STARTS):
                    return "recordings"
        break
    return None


def _batches(path: str, names: list[str], size: int) -> Iterator[Batch]:
    folders = (folder.partition("=") for folder in Path(path).parent.parts)
    partitions = {key: unquote(value) for key, _, value in folders if value and key != "split"}
    with opened(path) as file:
        start = 0
        for batch in file.iter_batches(size, columns=names, use_threads=False):
            columns: dict[str, Column] = {key: [v] * len(batch) for key, v in partitions.items()}
            columns |= zip(batch.schema.names, map(_column, batch.columns), strict=True)
            yield Batch(range(start, start + len(batch)), columns)
            start += len(batch)


def _column(array: Any) -> Column:
    """Numbers become arrays, in which a missing one is NaN."""
    types = require("pyarrow", "parquet").types
    values = array = getattr(array, "storage", array)
    ends = np.arange(len(array) + 1)
    while hasattr(values, "flatten") and hasattr(values.type, "value_type"):
        if values.null_count:
            return array.to_pylist()
        lengths = getattr(values.type, "list_size", None) or np.asarray(values.value_lengths())
        ends = np.cumsum(np.r_[0, np.broadcast_to(lengths, len(values))])[ends]
        values = values.flatten()
    if not (types.is_floating(values.type) or types.is_integer(values.type)):
        return array.to_pylist()
    numbers = values.to_numpy(zero_copy_only=False)
    if values is array:
        return numbers
    is_even = len(set(np.diff(ends).tolist())) == 1
    return numbers.reshape(len(array), int(ends[1])) if is_even else np.split(numbers, ends[1:-1])

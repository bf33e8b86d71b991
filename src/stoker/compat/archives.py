"""The private names by which an open member of a zip or tar file tells where its bytes lie."""

import io
import sys
from _io import FileIO  # During a script's set-up, `io.FileIO` is a stand-in.
from contextlib import suppress
from typing import Any, NamedTuple

_STORED, _DEFLATED = 0, 8


class Member(NamedTuple):
    #: The archive's.
    descriptor: int
    start: int
    size: int
    #: Its size once inflated, or None if it is stored as it is.
    inflated_size: int | None = None
    crc: int | None = None


def member_of(file: Any) -> Member | None:
    """None for any other file, and if the archive is compressed as a whole or is not on a disk."""
    with suppress(AttributeError):  # The self-check: a name is gone, or the module isn't imported.
        if type(file) is sys.modules.get("zipfile").ZipExtFile:  # type: ignore[union-attr]
            return _in_zip(file)
    with suppress(AttributeError):
        if type(file) is sys.modules.get("tarfile").ExFileObject:  # type: ignore[union-attr]
            return _in_tar(file.raw)
    return None


def is_on_disk(file: Any) -> bool:
    """Whether it is what `open(path, "rb")` gives, and still open."""
    return type(file) is io.BufferedReader and not file.closed and type(file.raw) is FileIO


def is_uncompressed(stream: Any) -> bool:
    """For a tar file that was opened as a stream."""
    return getattr(stream.fileobj, "comptype", None) == "tar"


def _in_zip(file: Any) -> Member | None:
    archive, method = file._fileobj._file, file._compress_type
    if not is_on_disk(archive) or file._decrypter or method not in (_STORED, _DEFLATED):
        return None
    place = file._orig_compress_start, file._orig_compress_size
    inflated_size = file._orig_file_size if method == _DEFLATED else None
    return Member(archive.fileno(), *place, inflated_size, file._expected_crc)


def _in_tar(raw: Any) -> Member | None:
    is_whole = raw.map == [(True, 0, raw.size, raw.offset)]
    if not (is_whole and is_on_disk(raw.fileobj)):
        return None
    return Member(raw.fileobj.fileno(), raw.offset, raw.size)

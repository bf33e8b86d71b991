"""The data pages of a Parquet column chunk, decompressed and split into levels and values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np

from stoker.storage.formats.parquet_columns import arrow

#: Of a page.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
#: Encodings.
PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
INDEXED = _PLAIN_DICTIONARY, _RLE_DICTIONARY
#: Thrift's compact types.
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")


@dataclass(frozen=True)
class Page:
    count: int
    encoding: int
    repetitions: np.ndarray
    definitions: np.ndarray
    values: np.ndarray
    #: The chunk's entries, as plain bytes.
    dictionary: np.ndarray | None


def pages_of(file: np.ndarray, chunk: Any) -> Iterator[Page]:
    """For a column of lists, whose pages have both kinds of level."""
    start = min(chunk.dictionary_page_offset or len(file), chunk.data_page_offset)
    rest, dictionary = file[start : start + chunk.total_compressed_size], None
    while len(rest):
        header, at = _struct(rest.data, 0)
        kind, size, stored = header[1], header[2], header[3]
        if not 0 <= stored <= len(rest) - at or not 0 <= size <= chunk.total_uncompressed_size:
            raise ValueError("a page does not fit its chunk")
        body, rest = rest[at : at + stored], rest[at + stored :]
        if 4 in header and deflate.crc32(body) != header[4] % 2**32:
            raise ValueError("a checksum does not match")
        if kind == _DICTIONARY and header[7][2] in (PLAIN, _PLAIN_DICTIONARY):
            dictionary = _decompressed(body, size, chunk.compression)
        elif kind == _DATA and header[5][3] == header[5][4] == _RLE:
            repetitions, body = _prefixed(_decompressed(body, size, chunk.compression))
            definitions, body = _prefixed(body)
            yield Page(header[5][1], header[5][2], repetitions, definitions, body, dictionary)
        elif kind == _DATA_V2:
            own = header[8]
            repetitions, definitions, body = np.split(body, [own[6], own[6] + own[5]])
            if own.get(7, True):
                body = _decompressed(body, size - own[6] - own[5], chunk.compression)
            yield Page(own[1], own[4], repetitions, definitions, body, dictionary)
        else:
            raise ValueError("a page is of another kind")


def _decompressed(data: np.ndarray, size: int, codec: str) -> np.ndarray:
    if codec == "UNCOMPRESSED":
        return data
    if codec == "SNAPPY" and varint(data.data, 0)[0] != size:  # pyarrow would leave the rest unset.
        raise ValueError("a page has another size than its header says")
    return np.frombuffer(arrow().decompress(data, size, codec), np.uint8)


def _prefixed(data: np.ndarray) -> list[np.ndarray]:
    """The part whose length comes first, and the rest."""
    end = 4 + int.from_bytes(data[:4].data, "little")
    return [data[4:end], data[end:]]


def _struct(data: memoryview, at: int) -> tuple[dict[int, Any], int]:
    """Its numbers and structs by field, as parquet.thrift numbers them, and where it ends."""
    fields: dict[int, Any] = {}
    field = 0
    while byte := data[at]:
        field, kind, at = field + (byte >> 4), byte & 15, at + 1
        if byte < 16 or kind not in (_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT):
            raise ValueError("a header has an unusual field")
        if kind == _STRUCT:
            fields[field], at = _struct(data, at)
        elif kind in (_TRUE, _FALSE):
            fields[field] = kind == _TRUE
        else:
            number, at = varint(data, at)
            if kind == _BINARY:
                at += number
            else:
                fields[field] = number >> 1 ^ -(number & 1)
    return fields, at + 1


def varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    number = 0
    for shift in range(0, 64, 7):
        number |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return number, at
    raise ValueError("a number is too long")

"""Maps each channel's levels through a table, as Pillow's `ImageOps` does."""

from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, helper, int64s_at, memset
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import LANES, gather, load_bytes, store_bytes
from stoker.transforms.operations import Augmentation


class LookUpArgs(NamedTuple):
    #: An `Augmentation`: posterize, solarize, autocontrast or equalize.
    kind: int
    #: The number of bits, or the threshold.
    amount: float


class TableArgs(NamedTuple):
    #: Of 256 bytes for each channel, and three more that may be read.
    address: int


@helper
def _map(source: int, table: int, target: int, size: int) -> None:
    for at in range(0, size, LANES):
        store_bytes(target + at, gather(table, load_bytes(source + at)) & 255)


@kernel
def look_up(picture: Any, words: Any) -> None:
    args = unpack(LookUpArgs, words)
    kind, amount, size = args.kind, args.amount, picture.plane
    work = scratch(picture, WORK, 256 * 9)
    counts, table, source = int64s_at(work), bytes_at(work + 256 * 8), picture.address
    target = replace(picture, picture.height, picture.width, picture.channels)
    for channel in range(picture.channels):
        plane = bytes_at(source + channel * size)
        low, high = 0, 255
        if kind >= Augmentation.AUTOCONTRAST:
            memset(work, 0, 256 * 8)
            for at in range(size):
                counts[plane[at]] += 1
            while not counts[low]:
                low += 1
            while not counts[high]:
                high -= 1
        step = (size - counts[high]) // 255
        below, scale = step // 2, 255.0 / (high - low)
        for level in range(256):
            value = level
            if kind == Augmentation.POSTERIZE:
                value = level & -(1 << 8 - int(amount))
            elif kind == Augmentation.SOLARIZE:
                value = level if level < amount else 255 - level
            elif kind == Augmentation.AUTOCONTRAST and high > low:
                value = int(level * scale - low * scale)
            elif kind == Augmentation.EQUALIZE and step:
                value = below // step
                below += counts[level]
            table[level] = max(0, min(value, 255))
        _map(source + channel * size, work + 256 * 8, target + channel * size, size)


@kernel
def apply_table(picture: Any, words: Any) -> None:
    tables, source, size = unpack(TableArgs, words).address, picture.address, picture.plane
    target = replace(picture, picture.height, picture.width, picture.channels)
    for channel in range(picture.channels):
        _map(source + channel * size, tables + 256 * channel, target + channel * size, size)

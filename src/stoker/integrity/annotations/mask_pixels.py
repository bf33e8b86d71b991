"""Decodes one mask, and sums up its values. It runs in a child."""

import io
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stoker.integrity.files import decoding
from stoker.integrity.files.items import ImageItem

#: A mask has at most this many values, or this share of pixels equals the next, or nearly so.
FEW_VALUES, FLAT_SHARE, NOISE_LEVELS = 40, 0.6, 1
#: A pixel is a blend if it is in no 3x3 square of its value, and lies between a lower and a higher
#: one. Blends count if they are this share of the pixels on edges, and edges at most this of all.
BLENDED_SHARE, EDGE_SHARE = 0.08, 0.6
MAX_VALUES, JPEG_LEVELS = 300, 24
#: A blend of two colours then lies between them. Few colours share a sum.
_COLOUR_WEIGHTS = np.array([2989, 5871, 1141], np.int32)


class MaskSummary(NamedTuple):
    damage: str | None = None
    size: tuple[int, int] = (0, 0)
    #: Whether it has three channels. Its values then stand for colours.
    is_colour: bool = False
    values: frozenset[int] = frozenset()
    #: Those that fill a square of 3x3 pixels somewhere.
    solid: frozenset[int] = frozenset()
    #: Those of the blends.
    blended: frozenset[int] = frozenset()
    is_jpeg: bool = False

    @property
    def is_black_and_white(self) -> bool:
        """Apart from its edges."""
        levels = np.array([*self.solid, max(self.values)]) / (
            _COLOUR_WEIGHTS.sum() if self.is_colour else 1
        )
        return bool((np.minimum(levels, 255 - levels) < JPEG_LEVELS).all())


def load(path: str) -> tuple[np.ndarray, Image.Image]:
    """One number for each pixel, and the image."""
    data = decoding.contents((), ImageItem(path, ""))
    with decoding.explaining_damage(data):
        image = Image.open(io.BytesIO(data))
        if len(image.getbands()) == 1:
            pixels = np.asarray(image)
            return (pixels != 0).view(np.uint8) if image.mode == "1" else pixels, image
        return np.asarray(image.convert("RGB")) @ _COLOUR_WEIGHTS, image


def looks_like_mask(_: Any, path: str) -> bool | None:
    try:
        pixels, image = load(path)
    except (decoding.DamagedImage, decoding.UnsupportedImage):
        return None
    rows = pixels[:: 1 + len(pixels) // 64].astype(np.float64)
    noise = NOISE_LEVELS * (_COLOUR_WEIGHTS.sum() if len(image.getbands()) > 1 else 1)
    flat = np.abs(np.diff(rows)) <= (noise if image.format == "JPEG" else 0)
    return bool(len(np.unique(rows)) <= FEW_VALUES or flat.mean() >= FLAT_SHARE)


def summarise(_: Any, path: str) -> MaskSummary:
    try:
        pixels, image = load(path)
    except decoding.DamagedImage as damage:
        return MaskSummary(str(damage))
    except decoding.UnsupportedImage:
        return MaskSummary("it is in a format that Pillow can't decode")
    pixels = np.nan_to_num(pixels) if pixels.dtype.kind == "f" else pixels
    low, high = _nearby(pixels, np.minimum), _nearby(pixels, np.maximum)
    edges = low != high
    # One pixel of each run is enough to find the values, and far quicker to sort.
    starts = ~edges
    starts[:, 1:] &= edges[:, :-1]
    solid, n_edges = np.unique(pixels[starts]), np.count_nonzero(edges)
    blends = pixels[(low < pixels) & (pixels < high) & _nearby(edges, np.minimum)]
    is_blended = len(blends) >= BLENDED_SHARE * n_edges and n_edges <= EDGE_SHARE * pixels.size
    is_colour, is_jpeg = len(image.getbands()) > 1, image.format == "JPEG"
    every, blended = np.union1d(pixels[edges], solid), np.unique(blends if is_blended else [])
    return MaskSummary(
        None, image.size, is_colour, _some(every), _some(solid), _some(blended), is_jpeg
    )


def _nearby(pixels: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """The least or the greatest in each pixel's 3x3 square."""
    padded = np.pad(pixels, 1, "edge")
    rows = reduce(pick, (padded[:-2], padded[1:-1], padded[2:]))
    return reduce(pick, (rows[:, :-2], rows[:, 1:-1], rows[:, 2:]))


def _some(values: np.ndarray) -> frozenset[int]:
    return frozenset(values[:: 1 + len(values) // MAX_VALUES].tolist())

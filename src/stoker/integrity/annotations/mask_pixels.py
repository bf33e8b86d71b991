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
#: A value is blended if it fills no 3x3 square, and this share of it is between lower and higher.
BETWEEN_SHARE = 0.7
#: Blends count if they are this share of the pixels on edges, and edges at most this of the mask.
BLENDED_SHARE, EDGE_SHARE = 0.08, 0.6
MAX_VALUES = 300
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
    #: Those that lie only along edges, between a lower and a higher value.
    blended: frozenset[int] = frozenset()
    is_jpeg: bool = False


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
    solid, on_edges = np.unique(pixels[starts]), pixels[edges]
    values, places, counts = np.unique(on_edges, return_inverse=True, return_counts=True)
    between = np.bincount(places, (low[edges] < on_edges) & (on_edges < high[edges]), len(values))
    blended = ~np.isin(values, solid) & (between >= BETWEEN_SHARE * counts)
    blended &= counts[blended].sum() >= BLENDED_SHARE * len(on_edges)
    blended &= len(on_edges) <= EDGE_SHARE * pixels.size
    is_colour, is_jpeg = len(image.getbands()) > 1, image.format == "JPEG"
    every, blends = _some(np.union1d(values, solid)), _some(values[blended])
    return MaskSummary(None, image.size, is_colour, every, _some(solid), blends, is_jpeg)


def _nearby(pixels: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """The least or the greatest in each pixel's 3x3 square."""
    padded = np.pad(pixels, 1, "edge")
    rows = reduce(pick, (padded[:-2], padded[1:-1], padded[2:]))
    return reduce(pick, (rows[:, :-2], rows[:, 1:-1], rows[:, 2:]))


def _some(values: np.ndarray) -> frozenset[int]:
    return frozenset(values[:: 1 + len(values) // MAX_VALUES].tolist())

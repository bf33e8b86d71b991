"""Hue shifts through HSV, rounded at each point where the library rounds."""

from typing import Any, NamedTuple

import numpy as np

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, float32, float64, helper, int32
from stoker.transforms.kernels.picture import kernel, replace
from stoker.transforms.operations import Arithmetic

_ZERO, _ONE = np.float32(0), np.float32(1)


class HueArgs(NamedTuple):
    #: In turns, from -0.5 to 0.5.
    shift: float
    arithmetic: int


@helper
def _hue_terms(r: Any, g: Any, b: Any, top: Any, by: Any) -> Any:
    """The hue in sixths of a turn is the first, plus the second, minus the third."""
    first, second = (b, g) if r == top else (r, b) if g == top else (g, r)
    start = _ZERO if r == top else float32(2) if g == top else float32(4)
    return start, (top - first) / by, (top - second) / by


@helper
def _by_sector(sector: Any, top: Any, middle: Any, low: Any) -> Any:
    """Red, green and blue. Each is high for two of the six sectors, and low for two."""
    red = top if sector == 0 or sector >= 5 else low if 2 <= sector <= 3 else middle
    green = top if 1 <= sector <= 2 else low if 4 <= sector <= 5 else middle
    blue = top if 3 <= sector <= 4 else low if sector <= 1 or sector == 6 else middle
    return red, green, blue


@kernel
def shift_hue(picture: Any, words: Any) -> None:
    """Goes through HSV bytes, as Pillow does."""
    if picture.channels == 1:
        return
    args = unpack(HueArgs, words)
    source, size, shift = bytes_at(picture.address), picture.plane, int32(args.shift * 255)
    target = bytes_at(replace(picture, picture.height, picture.width, picture.channels))
    for at in range(size):
        r, g, b = float32(source[at]), float32(source[size + at]), float32(source[2 * size + at])
        top = max(r, g, b)
        spread = top - min(r, g, b)
        start, plus, minus = _hue_terms(r, g, b, top, max(spread, _ONE))
        turn = float32(float64(start) + float64(plus) - float64(minus)) * (1 / 6) + 1.0
        hue = int32(int32(float32(turn - 1.0 if turn >= 1.0 else turn) * 255.0) + shift & 255)
        vivid = float32(int32(spread / max(top, _ONE) * 255.0)) / float32(255)
        exact = float32(hue) * float32(6) / float32(255)
        sector = int32(exact)
        part = exact - float32(sector)
        middle = top * (_ONE - vivid * (part if sector & 1 else _ONE - part))
        red, green, blue = _by_sector(sector, top, middle, top * (_ONE - vivid))
        target[at] = int32(red + float32(0.5))
        target[size + at] = int32(green + float32(0.5))
        target[2 * size + at] = int32(blue + float32(0.5))


@helper
def _divided(value: Any, divisor: float, divides: bool) -> Any:
    return float32(value) / float32(divisor) if divides else float32(value) * float32(1 / divisor)


@helper
def _wrapped(turn: Any) -> Any:
    return turn - _ONE if turn >= _ONE else turn + _ONE if turn < _ZERO else turn


@kernel
def shift_hue_in_floats(picture: Any, words: Any) -> None:
    """Goes through HSV in float32."""
    if picture.channels == 1:
        return
    args = unpack(HueArgs, words)
    source, size, shift = bytes_at(picture.address), picture.plane, float32(args.shift)
    target = bytes_at(replace(picture, picture.height, picture.width, picture.channels))
    divides, to_bytes = args.arithmetic == Arithmetic.FLOAT, float32(255.999)
    for at in range(size):
        r, g = _divided(source[at], 255.0, divides), _divided(source[size + at], 255.0, divides)
        b = _divided(source[2 * size + at], 255.0, divides)
        top = max(r, g, b)
        spread = top - min(r, g, b)
        start, plus, minus = _hue_terms(r, g, b, top, spread if spread else _ONE)
        turn = _wrapped(_divided(start + plus - minus, 6.0, divides) + _ONE)
        exact, vivid = _wrapped(turn + shift) * float32(6), spread / (top if spread else _ONE)
        sector = int32(exact)
        part = exact - float32(sector)
        rising = _ONE - vivid * (_ONE - part) if divides else vivid * part + (_ONE - vivid)
        middle = top * (_ONE - vivid * part if sector & 1 else rising)
        red, green, blue = _by_sector(sector, top, middle, top * (_ONE - vivid))
        target[at] = int32(red * to_bytes)
        target[size + at] = int32(green * to_bytes)
        target[2 * size + at] = int32(blue * to_bytes)

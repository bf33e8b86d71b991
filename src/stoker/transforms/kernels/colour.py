"""Colour operations, rounded as their `Arithmetic` says."""

from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import bytes_at, float32, helper, memmove
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import LANES, floats, fma, ints, load_bytes, store_bytes
from stoker.transforms.operations import Arithmetic, Augmentation


class GreyArgs(NamedTuple):
    channels: int
    arithmetic: int


class ReorderArgs(NamedTuple):
    #: The channel that goes to each place, in hexadecimal digits from the lowest.
    order: int


class BlendArgs(NamedTuple):
    #: An `Augmentation`: brightness, contrast, saturation or sharpness.
    kind: int
    factor: float
    arithmetic: int


@helper
def _write_grey(source: int, size: int, channels: int, arithmetic: int, target: int) -> None:
    if channels == 1:
        memmove(target, source, size)
        return
    for at in range(0, size, LANES):
        red, green = load_bytes(source + at), load_bytes(source + size + at)
        blue = load_bytes(source + 2 * size + at)
        if arithmetic >= Arithmetic.PILLOW:
            store_bytes(target + at, (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16)
        elif arithmetic == Arithmetic.FLOAT_RECIPROCAL_FMA:
            mixed = fma(floats(blue), 0.114, fma(floats(green), 0.587, floats(red) * 0.2989))
            store_bytes(target + at, ints(mixed))
        else:
            mixed = floats(red) * 0.2989 + floats(green) * 0.587 + floats(blue) * 0.114
            store_bytes(target + at, ints(mixed))


@kernel
def grey(picture: Any, words: Any) -> None:
    args = unpack(GreyArgs, words)
    source, size, channels = picture.address, picture.plane, picture.channels
    target = replace(picture, picture.height, picture.width, args.channels)
    _write_grey(source, size, channels, args.arithmetic, target)
    for channel in range(1, picture.channels):
        memmove(target + channel * size, target, size)


@kernel
def reorder(picture: Any, words: Any) -> None:
    source, size, order = picture.address, picture.plane, unpack(ReorderArgs, words).order
    target = replace(picture, picture.height, picture.width, picture.channels)
    for place in range(picture.channels):
        memmove(target + place * size, source + (order >> 4 * place & 15) * size, size)


@helper
def _write_smooth(source: int, height: int, width: int, target: int) -> None:
    """A 3x3 mean that counts the middle five times. The border stays."""
    memmove(target, source, width)
    for y in range(1, height - 1):
        line, out = source + y * width, target + y * width
        for x in range(1, width - 1, LANES):
            total = load_bytes(line + x) * 4
            for dy in range(-1, 2):
                at = line + dy * width + x
                total = total + load_bytes(at - 1) + load_bytes(at) + load_bytes(at + 1)
            store_bytes(out + x, ints(floats(total) / 13 + 0.5))
        bytes_at(out)[0], bytes_at(out)[width - 1] = bytes_at(line)[0], bytes_at(line)[width - 1]
    memmove(target + (height - 1) * width, source + (height - 1) * width, width)


@helper
def _mixed(own: Any, base: Any, factor: float, arithmetic: int) -> Any:
    if arithmetic == Arithmetic.PILLOW:
        return ints(base + (own - base) * factor)
    if arithmetic == Arithmetic.PILLOW_FMA:
        return ints(fma(own - base, factor, base))
    if arithmetic == Arithmetic.FLOAT_RECIPROCAL_FMA:
        return ints(fma(base, 1 - factor, own * factor))
    return ints(own * factor + base * (1 - factor))


@helper
def _contrast_is_certain(picture: Any, total: int, factor: float, arithmetic: int) -> bool:
    """Whether each level gives one byte, in whatever way torch rounds. It uses the work buffer."""
    size, count = picture.plane, picture.plane * picture.channels
    # A float32 sum is exact up to 2**24. Above that, each of the last additions may round: those
    # across vector lanes and threads, and in a large image those of one lane's blocks.
    error = total * (20 + size // 2**16) / 2**24 if total > 2**24 else 0.0
    # The values left over by torch's vector loop, on any of its threads, may go without the FMA.
    on_leftovers = Arithmetic.FLOAT_RECIPROCAL.value if count % 32 or count > 2**15 else arithmetic
    work = scratch(picture, WORK, 5 * 256)
    levels, tables = bytes_at(work), bytes_at(work + 256)
    for level in range(256):
        levels[level] = level
    for case in range(4):
        mean = float32(total + (error if case & 1 else -error)) / float32(size)
        rounding = on_leftovers if case & 2 else arithmetic
        for at in range(0, 256, LANES):
            mixed = _mixed(floats(load_bytes(work + at)), floats(ints(0)) + mean, factor, rounding)
            store_bytes(work + 256 + case * 256 + at, mixed)
    differences = 0
    for at in range(3 * 256):
        differences += tables[at] != tables[at + 256]
    return differences == 0


@kernel
def blend(picture: Any, words: Any) -> None:
    """Moves the image away from black, its mean, its grey version or its smoothed version."""
    args = unpack(BlendArgs, words)
    kind, factor, arithmetic = args.kind, args.factor, args.arithmetic
    source, size, channels = picture.address, picture.plane, picture.channels
    if kind == Augmentation.SATURATION and channels == 1:
        return
    other, level = scratch(picture, WORK, size), 0.0
    if kind == Augmentation.CONTRAST or kind == Augmentation.SATURATION:
        _write_grey(source, size, channels, arithmetic, other)
    if kind == Augmentation.CONTRAST:
        total, greys = 0, bytes_at(other)
        for at in range(size):
            total += greys[at]
        if arithmetic >= Arithmetic.PILLOW:
            level = int(total / size + 0.5)
        else:
            level = float32(total) / float32(size)
            picture.failed |= not _contrast_is_certain(picture, total, factor, arithmetic)
    target = replace(picture, picture.height, picture.width, channels)
    flat = floats(ints(0)) + level
    for channel in range(channels):
        plane = source + channel * size
        if kind == Augmentation.SHARPNESS:
            _write_smooth(plane, picture.height, picture.width, other)
        for at in range(0, size, LANES):
            own = floats(load_bytes(plane + at))
            base = floats(load_bytes(other + at)) if kind >= Augmentation.SATURATION else flat
            store_bytes(target + channel * size + at, _mixed(own, base, factor, arithmetic))

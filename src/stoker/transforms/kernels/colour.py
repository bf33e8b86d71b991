"""Colour operations, with the bytes of the library that an "arithmetic" argument names."""

from typing import Any

from numba import float32

from stoker.transforms.kernels.native import bytes_at, helper, int64s_at, memmove, memset
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import LANES, floats, fma, ints, load_bytes, store_bytes

#: The arithmetic of torchvision on tensors, or of Pillow. With FMA, `a * b + c` is rounded once.
V1, V2, V2_FMA, PILLOW, PILLOW_FMA = range(5)
#: What `blend` moves an image away from. The first three are in the order of ColorJitter.
BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS = range(4)
POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = range(4)


@helper
def _write_grey(source: int, size: int, channels: int, arithmetic: int, target: int) -> None:
    if channels == 1:
        memmove(target, source, size)
        return
    for at in range(0, size, LANES):
        red, green = load_bytes(source + at), load_bytes(source + size + at)
        blue = load_bytes(source + 2 * size + at)
        if arithmetic >= PILLOW:
            store_bytes(target + at, (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16)
        elif arithmetic == V2_FMA:
            mixed = fma(floats(blue), 0.114, fma(floats(green), 0.587, floats(red) * 0.2989))
            store_bytes(target + at, ints(mixed))
        else:
            mixed = floats(red) * 0.2989 + floats(green) * 0.587 + floats(blue) * 0.114
            store_bytes(target + at, ints(mixed))


@kernel
def grey(picture: Any, arguments: Any) -> None:
    """Arguments: channels to give, arithmetic."""
    source, size, channels = picture.address, picture.plane, picture.channels
    target = replace(picture, picture.height, picture.width, int(arguments[0]))
    _write_grey(source, size, channels, int(arguments[1]), target)
    for channel in range(1, picture.channels):
        memmove(target + channel * size, target, size)


@kernel
def reorder(picture: Any, arguments: Any) -> None:
    """Argument: the channel that goes to each place, in hexadecimal digits from the lowest."""
    source, size = picture.address, picture.plane
    target = replace(picture, picture.height, picture.width, picture.channels)
    for place in range(picture.channels):
        memmove(target + place * size, source + (int(arguments[0]) >> 4 * place & 15) * size, size)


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
    if arithmetic == PILLOW:
        return ints(base + (own - base) * factor)
    if arithmetic == PILLOW_FMA:
        return ints(fma(own - base, factor, base))
    if arithmetic == V2_FMA:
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
    on_leftovers = V2 if count % 32 or count > 2**15 else arithmetic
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
def blend(picture: Any, arguments: Any) -> None:
    """Arguments: what to move away from, factor, arithmetic."""
    kind, factor, arithmetic = int(arguments[0]), arguments[1], int(arguments[2])
    source, size, channels = picture.address, picture.plane, picture.channels
    if kind == SATURATION and channels == 1:
        return
    other, level = scratch(picture, WORK, size), 0.0
    if kind in (CONTRAST, SATURATION):
        _write_grey(source, size, channels, arithmetic, other)
    if kind == CONTRAST:
        total, greys = 0, bytes_at(other)
        for at in range(size):
            total += greys[at]
        if arithmetic >= PILLOW:
            level = int(total / size + 0.5)
        else:
            level = float32(total) / float32(size)
            picture.failed |= not _contrast_is_certain(picture, total, factor, arithmetic)
    target = replace(picture, picture.height, picture.width, channels)
    flat = floats(ints(0)) + level
    for channel in range(channels):
        plane = source + channel * size
        if kind == SHARPNESS:
            _write_smooth(plane, picture.height, picture.width, other)
        for at in range(0, size, LANES):
            own = floats(load_bytes(plane + at))
            base = floats(load_bytes(other + at)) if kind >= SATURATION else flat
            store_bytes(target + channel * size + at, _mixed(own, base, factor, arithmetic))


@kernel
def look_up(picture: Any, arguments: Any) -> None:
    """Maps each channel through a table. Arguments: which, and its bits or threshold."""
    kind, amount, size = int(arguments[0]), arguments[1], picture.plane
    work = scratch(picture, WORK, 256 * 9)
    counts, table, source = int64s_at(work), bytes_at(work + 256 * 8), picture.address
    target = replace(picture, picture.height, picture.width, picture.channels)
    for channel in range(picture.channels):
        plane, out = bytes_at(source + channel * size), bytes_at(target + channel * size)
        low, high = 0, 255
        if kind >= AUTOCONTRAST:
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
            if kind == POSTERIZE:
                value = level & -(1 << 8 - int(amount))
            elif kind == SOLARIZE:
                value = level if level < amount else 255 - level
            elif kind == AUTOCONTRAST and high > low:
                value = int(level * scale - low * scale)
            elif kind == EQUALIZE and step:
                value = below // step
                below += counts[level]
            table[level] = max(0, min(value, 255))
        for at in range(size):
            out[at] = table[plane[at]]

"""Colour operations. Where an argument says "Pillow", 0 asks for the arithmetic used on tensors."""

from typing import Any

from numba import float32, float64, int32

from stoker.loader.images.kernels.native import bytes_at, helper, int64s_at, memmove, memset
from stoker.loader.images.kernels.picture import WORK, kernel, replace, scratch
from stoker.loader.images.kernels.vectors import LANES, floats, ints, load_bytes, store_bytes

#: What `blend` moves an image away from. The first three are in the order of ColorJitter.
BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS = range(4)
POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = range(4)


@helper
def _write_grey(source: int, size: int, channels: int, pillow: float, target: int) -> None:
    if channels == 1:
        memmove(target, source, size)
        return
    for at in range(0, size, LANES):
        red, green = load_bytes(source + at), load_bytes(source + size + at)
        blue = load_bytes(source + 2 * size + at)
        if pillow:
            store_bytes(target + at, (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16)
        else:
            mixed = floats(red) * 0.2989 + floats(green) * 0.587 + floats(blue) * 0.114
            store_bytes(target + at, ints(mixed))


@kernel
def grey(picture: Any, arguments: Any) -> None:
    """Arguments: channels to give, Pillow."""
    source, size, channels = picture.address, picture.plane, picture.channels
    target = replace(picture, picture.height, picture.width, int(arguments[0]))
    _write_grey(source, size, channels, arguments[1], target)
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


@kernel
def blend(picture: Any, arguments: Any) -> None:
    """Arguments: what to move away from, factor, Pillow."""
    kind, factor, pillow = int(arguments[0]), arguments[1], arguments[2]
    source, size, channels = picture.address, picture.plane, picture.channels
    if kind == SATURATION and channels == 1:
        return
    other, level = scratch(picture, WORK, size), 0.0
    if kind in (CONTRAST, SATURATION):
        _write_grey(source, size, channels, pillow, other)
    if kind == CONTRAST:
        total, greys = 0, bytes_at(other)
        for at in range(size):
            total += greys[at]
        level = int(total / size + 0.5) if pillow else total / size
    target, flat = (
        replace(picture, picture.height, picture.width, channels),
        floats(ints(0)) + level,
    )
    for channel in range(channels):
        plane = source + channel * size
        if kind == SHARPNESS:
            _write_smooth(plane, picture.height, picture.width, other)
        for at in range(0, size, LANES):
            own = floats(load_bytes(plane + at))
            base = floats(load_bytes(other + at)) if kind >= SATURATION else flat
            mixed = base + (own - base) * factor if pillow else own * factor + base * (1 - factor)
            store_bytes(target + channel * size + at, ints(mixed))


@kernel
def turn_hue(picture: Any, arguments: Any) -> None:
    """Argument: the turn, from -0.5 to 0.5. Pillow goes through HSV bytes, and so does this."""
    if picture.channels == 1:
        return
    source, size, shift = bytes_at(picture.address), picture.plane, int32(arguments[0] * 255)
    target = bytes_at(replace(picture, picture.height, picture.width, picture.channels))
    one = float32(1)
    for at in range(size):
        r, g, b = float32(source[at]), float32(source[size + at]), float32(source[2 * size + at])
        top = max(r, g, b)
        spread = top - min(r, g, b)
        first, second = (b, g) if r == top else (r, b) if g == top else (g, r)
        start = 0.0 if r == top else 2.0 if g == top else 4.0
        by = max(spread, one)
        sixths = float32(start + float64((top - first) / by) - float64((top - second) / by))
        turn = sixths * (1 / 6) + 1.0
        hue = int32(int32(float32(turn - 1.0 if turn >= 1.0 else turn) * 255.0) + shift & 255)
        vivid = float32(int32(spread / max(top, one) * 255.0)) / float32(255)
        exact = float32(hue) * float32(6) / float32(255)
        sector = int32(exact)
        part = exact - float32(sector)
        low = top * (one - vivid)
        middle = top * (one - vivid * (part if sector & 1 else one - part))
        # Each channel is high for two sectors of the six, and low for the two opposite.
        red = top if sector == 0 or sector >= 5 else low if 2 <= sector <= 3 else middle
        green = top if 1 <= sector <= 2 else low if 4 <= sector <= 5 else middle
        blue = top if 3 <= sector <= 4 else low if sector <= 1 or sector == 6 else middle
        target[at] = int32(red + float32(0.5))
        target[size + at] = int32(green + float32(0.5))
        target[2 * size + at] = int32(blue + float32(0.5))


@kernel
def turn_hue_in_floats(picture: Any, arguments: Any) -> None:
    """The same as it is done on tensors, where HSV is not rounded."""
    if picture.channels == 1:
        return
    source, size, shift = bytes_at(picture.address), picture.plane, float32(arguments[0] * 6 + 12)
    target = bytes_at(replace(picture, picture.height, picture.width, picture.channels))
    zero, one, six = float32(0), float32(1), float32(6)
    for channel in range(3):
        offset = shift + float32(5 - 2 * channel)
        for at in range(size):
            r, g = float32(source[at]), float32(source[size + at])
            b = float32(source[2 * size + at])
            top = max(r, g, b)
            spread = top - min(r, g, b)
            rise = g - b if r == top else b - r if g == top else r - g
            start = zero if r == top else float32(2) if g == top else float32(4)
            place = start + rise / max(spread, one) + offset
            place -= six * float32(int32(place / six))
            value = top - spread * max(zero, min(place, float32(4) - place, one))
            target[channel * size + at] = int32(value * float32(255.999 / 255))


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

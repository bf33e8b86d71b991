"""Kernels that change each pixel on its own: HSV conversions, look-up tables and normalising."""

from stoker.adapters.cv2.kernels.code import (
    F32,
    I16,
    I32,
    U8,
    Value,
    in_blocks,
    load_channels,
    loop,
    store_channels,
)
from stoker.adapters.cv2.kernels.compiler import features

#: OpenCV divides by multiplying with a reciprocal that has this many bits after the point.
_BITS = 12
#: Of hues, in a whole turn.
_HUES = 180
#: The bytes of an AVX-512 register.
REGISTER = 64


def to_hsv(source: Value, target: Value, count: Value, blue_first: Value) -> None:
    for at, lanes in in_blocks(count, REGISTER):
        blue, green, red = _ordered(load_channels(source + at * 3, 3, lanes), blue_first)
        top = blue.at_least(green).at_least(red)
        spread = top - blue.at_most(green).at_most(red)
        b, g, r, wide = (each.to(I16) for each in (blue, green, red, spread))
        from_others = (b - r + wide * 2).where(top.compare("==", green), r - g + wide * 4)
        sixths = (g - b).where(top.compare("==", red), from_others)
        hue = _scaled(sixths, _HUES // 6, spread).to(I16)
        hue = hue.where(hue.compare(">=", 0), hue + _HUES)
        store_channels(target + at * 3, [hue.to(U8), _scaled(spread, 255, top).to(U8), top])


def _ordered(planes: list[Value], as_they_are: Value) -> list[Value]:
    first, middle, last = planes
    keeps = as_they_are.spread(first.lanes or 1).compare("!=", 0)
    return [first.where(keeps, last), middle, last.where(keeps, first)]


def _scaled(value: Value, factor: int, divisor: Value) -> Value:
    below = divisor.at_least(1).to(F32)
    reciprocal = (below.like(float(factor << _BITS)) / below + 0.5).to(I32)
    return (value.to(I32) * reciprocal + (1 << _BITS - 1)) >> _BITS


def from_hsv(
    source: Value, target: Value, height: Value, width: Value, done: Value, blue_first: Value
) -> None:
    """Only the first `done` pixels of each row, which is a multiple of `REGISTER`."""
    with loop(height) as y, loop(done, REGISTER) as x:
        at = (y * width + x) * 3
        planes = _colours(*load_channels(source + at, 3, REGISTER))
        store_channels(target + at, _ordered(planes, blue_first))


def _colours(hue: Value, saturation: Value, value: Value) -> list[Value]:
    """Blue, green and red. Each is high for two of the six sectors, and low for two."""
    exact = hue.to(F32) * (6 / _HUES)
    s, v = saturation.to(F32) * (1 / 255), value.to(F32) * (1 / 255)
    one, whole = s.like(1.0), exact.to(I32)
    part = exact - whole.to(F32)
    falling = part.where((whole & 1).compare("!=", 0), one - part)
    shares = one - s, (s * -1.0).apply("fma", falling, one)
    low, middle = ((v * share * 255.0).to(I32).to(U8) for share in shares)
    sector = whole.to(U8)
    sector = sector.at_most(sector - 6)

    def channel(first_high: int) -> Value:
        since = sector + (6 - first_high)
        since = since.at_most(since - 6)
        return value.where(since.compare("<", 2), low.where((since - 3).compare("<", 2), middle))

    return [channel(3), channel(1), channel(5)]


def has_wide_registers() -> bool:
    return "avx512bw" in features()


def has_table_instructions() -> bool:
    return "avx512vbmi" in features()


def look_up(source: Value, target: Value, count: Value, tables: Value, *, channels: int) -> None:
    """`tables` has 256 bytes for each channel, one table after another."""
    for at, lanes in in_blocks(count, REGISTER if has_table_instructions() else 1):
        if lanes == 1:
            for channel in range(channels):
                level = (source + at * channels + channel).load(U8).to(at.element)
                (target + at * channels + channel).store((tables + channel * 256 + level).load(U8))
        else:
            planes = enumerate(load_channels(source + at * channels, channels, lanes))
            found = [_in_table(tables + channel * 256, plane) for channel, plane in planes]
            store_channels(target + at * channels, found)


def permuted(window: Value, places: Value) -> Value:
    """Bytes from among the 128 at an address. The highest bit of each place is ignored."""
    first, second = window.load(U8, REGISTER), (window + REGISTER).load(U8, REGISTER)
    return first.call("llvm.x86.avx512.vpermi2var.qi.512", places, second)


def _in_table(table: Value, levels: Value) -> Value:
    return permuted(table, levels).where(levels.compare("<", 128), permuted(table + 128, levels))


def normalize(source: Value, target: Value, count: Value, terms: Value, *, channels: int) -> None:
    """`(level - mean) * factor`. `terms` are float32: the channels' means, then their factors."""
    both = terms.load(F32, 2 * channels)
    for at, lanes in in_blocks(count, 16):
        means = both.pick([*range(channels)] * lanes)
        factors = both.pick([*range(channels, 2 * channels)] * lanes)
        levels = (source + at * channels).load(U8, lanes * channels).to(F32)
        (target + at * (4 * channels)).store((levels - means) * factors)

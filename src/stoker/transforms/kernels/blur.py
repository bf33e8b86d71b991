"""Gaussian blur, with the image mirrored at its edges."""

import math
from typing import Any, NamedTuple

from stoker.transforms.kernels.arguments import unpack
from stoker.transforms.kernels.native import doubles_at, floats_at
from stoker.transforms.kernels.picture import WORK, kernel, replace, scratch
from stoker.transforms.kernels.vectors import (
    LANES,
    floats,
    ints,
    load_bytes,
    load_floats,
    store_bytes,
    store_floats,
)


class BlurArgs(NamedTuple):
    x_radius: int
    y_radius: int
    sigma: float


@kernel
def blur(picture: Any, words: Any) -> None:
    args = unpack(BlurArgs, words)
    across, down, sigma = args.x_radius, args.y_radius, args.sigma
    source, height, width = picture.address, picture.height, picture.width
    reach = max(across, down)
    work = scratch(picture, WORK, 8 * (reach + 1) + 4 * (width + 2 * across + 2 * LANES))
    weights, start = doubles_at(work), work + 8 * (reach + 1) + 4 * across
    line, sum_across, sum_down = floats_at(start), -1.0, -1.0
    for tap in range(reach + 1):
        weights[tap] = math.exp(-0.5 * (tap / sigma) ** 2)
        sum_across += 2 * weights[tap] * (tap <= across)
        sum_down += 2 * weights[tap] * (tap <= down)
    target, scale = replace(picture, height, width, picture.channels), 1 / (sum_across * sum_down)
    for channel in range(picture.channels):
        plane = source + channel * height * width
        for y in range(height):
            for x in range(0, width, LANES):
                total = floats(load_bytes(plane + y * width + x))
                for tap in range(1, down + 1):
                    above, below = abs(y - tap), height - 1 - abs(height - 1 - y - tap)
                    pair = load_bytes(plane + above * width + x) + load_bytes(
                        plane + below * width + x
                    )
                    total = total + floats(pair) * weights[tap]
                store_floats(start + 4 * x, total)
            for tap in range(1, across + 1):
                line[-tap], line[width - 1 + tap] = line[tap], line[width - 1 - tap]
            for x in range(0, width, LANES):
                total = load_floats(start + 4 * x)
                for tap in range(1, across + 1):
                    sides = load_floats(start + 4 * (x - tap)) + load_floats(start + 4 * (x + tap))
                    total = total + sides * weights[tap]
                store_bytes(target + x, ints(total * scale + 0.5))
            target += width

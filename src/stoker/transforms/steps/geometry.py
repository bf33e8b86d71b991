"""Crops, padding, flips and resizes."""

import math
from dataclasses import replace
from typing import Any

import PIL
from numba import float32

from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms.kernels import padding
from stoker.transforms.kernels.draws import randint, uniform
from stoker.transforms.kernels.interpreter import VIEW, append, step
from stoker.transforms.kernels.native import Routine, helper, put
from stoker.transforms.kernels.padding import CONSTANT, EDGE, PADDING_MODES
from stoker.transforms.kernels.resize import BICUBIC, BILINEAR, LANCZOS, NEAREST, resize
from stoker.transforms.program import Form, Step
from stoker.transforms.steps.arithmetic import v2_resizes_bytes
from stoker.transforms.steps.builder import (
    Builder,
    fill_of,
    interpolation_of,
    is_v2,
    maybe,
    number,
    translates,
    whole_numbers,
)

#: By torchvision's names, and by Pillow's numbers.
FILTERS = {"nearest": NEAREST, "nearest-exact": NEAREST, "bilinear": BILINEAR}
FILTERS |= {"bicubic": BICUBIC, "lanczos": LANCZOS}
PILLOW_FILTERS = {0: NEAREST, 1: LANCZOS, 2: BILINEAR, 3: BICUBIC}
# Each pass rounds and clips, so their order shows. Pillow mixes columns first, but for these cases.
_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
_ROWS_FIRST_IF_FEWER = _PILLOW >= (13, 0)
_ROWS_FIRST_IF_TALL = (12, 2) <= _PILLOW < (13, 0)


@helper
def _crop(draft: Any, top: int, left: int, height: int, width: int) -> None:
    put(append(draft), (VIEW, top, left, height, width, 1, 1))
    draft.height, draft.width = height, width


@helper
def _resize(draft: Any, how: Any, height: int, width: int) -> None:
    """`how` holds the kernel, the filter, and whether the image is a tensor."""
    if height != draft.height or width != draft.width:
        # For one column, torch gives wrong values or raises.
        draft.failed |= how[2] != 0 and width == 1
        rows_lost, columns_lost = draft.height - height, draft.width - width
        if (
            not how[2]
            and rows_lost > 0
            and (
                (_ROWS_FIRST_IF_FEWER and rows_lost > 2 * columns_lost)
                or (_ROWS_FIRST_IF_TALL and draft.height > 100 * draft.width)
            )
        ):
            put(append(draft), (how[0], height, draft.width, how[1], how[2]))
        put(append(draft), (how[0], height, width, how[1], how[2]))
        draft.height, draft.width = height, width


@helper
def _pad(draft: Any, how: Any, left: int, top: int, right: int, bottom: int) -> None:
    """`how` holds the kernel (0 where bytes can't be padded), the mode and the fill."""
    if left or top or right or bottom:
        too_wide = max(left, right) >= draft.width or max(top, bottom) >= draft.height
        draft.failed |= not how[0] or (too_wide and how[1] > EDGE)
        put(append(draft), (how[0], left, top, right, bottom, how[1], how[2], how[3], how[4]))
        draft.height += top + bottom
        draft.width += left + right


@step
def _flip(draft: Any, arguments: Any) -> None:
    down, across = arguments[0], arguments[1]
    top, left = (draft.height - 1) * (down < 0), (draft.width - 1) * (across < 0)
    put(append(draft), (VIEW, top, left, draft.height, draft.width, down, across))


def flip_step(down: int, across: int) -> Step:
    return Step(_flip, (down, across), only_moves=True)


@step
def _crop_to(draft: Any, arguments: Any) -> None:
    _crop(draft, int(arguments[0]), int(arguments[1]), int(arguments[2]), int(arguments[3]))


def crop_step(top: int, left: int, height: int, width: int) -> Step:
    """The box lies inside the image."""
    return Step(_crop_to, (top, left, height, width), only_moves=True)


@translates("RandomHorizontalFlip", "RandomVerticalFlip")
def _random_flip(transform: Any, builder: Builder) -> None:
    directions = (1, -1) if "Horizontal" in type(transform).__name__ else (-1, 1)
    builder.add(*maybe(transform.p, [flip_step(*directions)]))


@step
def _resize_to(draft: Any, arguments: Any) -> None:
    """Arguments: how to resize, then height and width, or 0, the short side and the longest."""
    height, width = int(arguments[3]), int(arguments[4])
    if not height:
        old_short, old_long = min(draft.height, draft.width), max(draft.height, draft.width)
        short, long, longest = width, int(width * old_long / old_short), int(arguments[5])
        if 0 < longest < long:
            short, long = int(longest * short / long), longest
        height, width = (long, short) if draft.width <= draft.height else (short, long)
    _resize(draft, arguments, height, width)


def resize_step(radius: int, height: int, width: int) -> Step:
    """For a Pillow image."""
    return replace(_resampling(_resize_to, radius, False, height, width, 0), shrinks=True)


def _resampling(routine: Routine, radius: int, tensor: bool, *arguments: float) -> Step:
    how: Any = resize, radius, tensor
    return Step(routine, (*how, *arguments), operations=2, only_moves=radius == NEAREST)


def _resampling_for(transform: Any, form: Form, routine: Routine, *arguments: float) -> Step:
    name = interpolation_of(transform)
    radius = FILTERS[name] if isinstance(name, str) else PILLOW_FILTERS[name]
    if form.container == "pil":
        need(transform.antialias is not False, "it turns off antialiasing for a Pillow image")
        return _resampling(routine, radius, False, *arguments)
    need(radius != NEAREST and transform.antialias, "it resizes a tensor without antialiasing")
    mode = next(key for key, value in FILTERS.items() if value == radius)
    exact = is_v2(transform) and v2_resizes_bytes(mode)
    # Floats are not clipped between the two passes, which matters where weights are negative.
    need(exact or radius == BILINEAR, f"it resizes a tensor by {mode} in floats")
    made = _resampling(routine, radius, True, *arguments)
    return replace(made, approximate=not exact)


@translates("Resize")
def _resize_transform(transform: Any, builder: Builder) -> None:
    size, longest = whole_numbers(transform.size, 1), transform.max_size
    if longest is not None:
        need(len(size) == 1 and whole_numbers(longest, size[0] + 1), "its max_size is unusual")
    height, width = size if len(size) != 1 else (0, size[0])
    made = _resampling_for(transform, builder.form, _resize_to, height, width, longest or 0)
    builder.add(replace(made, shrinks=True))


@helper
def draw_sides(draft: Any, scale: Any, log_ratio: Any) -> Any:
    """For a random share of the area, and a ratio: the rounded roots of product and quotient."""
    area = draft.height * draft.width * uniform(draft.state, scale[0], scale[1])
    ratio = math.exp(uniform(draft.state, log_ratio[0], log_ratio[1]))
    # torch's exp is not always the nearest float32. That matters for about one box in 100,000.
    low, high = float32(ratio * (1 - 2**-26)), float32(ratio * (1 + 2**-26))
    first, second = round(math.sqrt(area * low)), round(math.sqrt(area / low))
    draft.failed |= first != round(math.sqrt(area * high))
    draft.failed |= second != round(math.sqrt(area / high))
    return first, second


@step
def _random_resized_crop(draft: Any, arguments: Any) -> None:
    """Arguments: how to resize, size, and the ranges of scale, ratio and the ratio's logarithm."""
    full_height, full_width = draft.height, draft.width
    scale, log_ratio = (arguments[5], arguments[6]), (arguments[9], arguments[10])
    thin, wide = arguments[7], arguments[8]
    for _ in range(10):
        width, height = draw_sides(draft, scale, log_ratio)
        if 0 < width <= full_width and 0 < height <= full_height:
            top = randint(draft.state, full_height - height + 1)
            left = randint(draft.state, full_width - width + 1)
            break
    else:
        height, width = full_height, full_width
        if width / height < thin:
            height = round(width / thin)
        elif width / height > wide:
            width = round(height * wide)
        top, left = (full_height - height) // 2, (full_width - width) // 2
        draft.failed |= not height or not width
    _crop(draft, top, left, height, width)
    _resize(draft, arguments, int(arguments[3]), int(arguments[4]))


@translates("RandomResizedCrop")
def _random_resized_crop_transform(transform: Any, builder: Builder) -> None:
    height, width = whole_numbers(transform.size, 1)
    (least, most), (thin, wide) = map(number, transform.scale), map(number, transform.ratio)
    need(0 <= least <= most and 0 < thin <= wide, "its ranges are unusual")
    ranges = (least, most, thin, wide, *vision.log_ratio(transform))
    made = _resampling_for(transform, builder.form, _random_resized_crop, height, width, *ranges)
    builder.add(replace(made, random=True, operations=3))


@step
def _center_crop(draft: Any, arguments: Any) -> None:
    """Arguments: how to pad, height, width."""
    height, width = int(arguments[5]), int(arguments[6])
    down, across = max(0, height - draft.height), max(0, width - draft.width)
    _pad(draft, arguments, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
    _crop(
        draft, round((draft.height - height) / 2), round((draft.width - width) / 2), height, width
    )


@translates("CenterCrop")
def _center_crop_transform(transform: Any, builder: Builder) -> None:
    height, width = whole_numbers(transform.size, 1)
    normalised = builder.form.scaling and builder.form.scaling.mean
    how = (0 if normalised else padding.pad, CONSTANT, 0, 0, 0)
    builder.add(
        Step(_center_crop, (*how, height, width), operations=2, shrinks=True, only_moves=True)
    )


@step
def _pad_by(draft: Any, arguments: Any) -> None:
    """Arguments: how to pad, left, top, right, bottom."""
    left, top = int(arguments[5]), int(arguments[6])
    _pad(draft, arguments, left, top, int(arguments[7]), int(arguments[8]))


@translates("Pad")
def _pad_transform(transform: Any, builder: Builder) -> None:
    how = _how_to_pad(transform, builder.form)
    builder.add(Step(_pad_by, (*how, *_sides(transform.padding)), only_moves=True))


def _sides(amounts: Any) -> list[int]:
    """Left, top, right and bottom."""
    sides = whole_numbers(amounts, 0)
    need(len(sides) in (1, 2, 4), "its padding is unusual")
    return (sides * 4)[:4]


def _how_to_pad(transform: Any, form: Form) -> tuple[Any, ...]:
    mode, fill = PADDING_MODES.index(transform.padding_mode), fill_of(transform, form)
    if form.scaling and mode == CONSTANT:
        need(not any(fill) and not form.scaling.mean, "it fills an image of floats")
    if form.container != "pil":
        given = vision.fills(transform)["others"]
        need(isinstance(given, int), "it fills a tensor with other than one whole number")
        need(mode == CONSTANT or not given, "it has both a fill and a padding mode")
    return padding.pad, mode, *fill


@step
def _random_crop(draft: Any, arguments: Any) -> None:
    """Arguments: how to pad, height, width, whether to pad if needed, and whether it is v2."""
    height, width = int(arguments[5]), int(arguments[6])
    down, across = max(0, height - draft.height), max(0, width - draft.width)
    # v1 pads twice and v2 once, which is the same unless the padding is a mirror image.
    draft.failed |= (down or across) and (not arguments[7] or arguments[1] > EDGE)
    _pad(draft, arguments, across, down, across, down)
    spare_rows, spare_columns = draft.height - height, draft.width - width
    draws_both = not arguments[8] and (spare_rows or spare_columns)
    top = randint(draft.state, spare_rows + 1) if spare_rows or draws_both else 0
    left = randint(draft.state, spare_columns + 1) if spare_columns or draws_both else 0
    _crop(draft, top, left, height, width)


@translates("RandomCrop")
def _random_crop_transform(transform: Any, builder: Builder) -> None:
    height, width = whole_numbers(transform.size, 1)
    pads = transform.padding is not None or transform.pad_if_needed
    how = _how_to_pad(transform, builder.form) if pads else (0,) * 5
    if transform.padding is not None:
        left, top, right, bottom = _sides(transform.padding)
        if is_v2(transform):  # It keeps them as left, right, top, bottom.
            top, right = right, top
        builder.add(Step(_pad_by, (*how, left, top, right, bottom), only_moves=True))
    options = (bool(transform.pad_if_needed), is_v2(transform))
    arguments = *how, height, width, *options
    builder.add(Step(_random_crop, arguments, random=True, operations=2, only_moves=True))

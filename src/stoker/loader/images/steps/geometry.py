"""Crops, padding, flips and resizes."""

import math
from typing import Any

import PIL
from numba import float32

from stoker.loader.images.kernels import padding
from stoker.loader.images.kernels.draws import randint, uniform
from stoker.loader.images.kernels.interpreter import VIEW, append, step
from stoker.loader.images.kernels.native import helper, put
from stoker.loader.images.kernels.padding import CONSTANT, EDGE, PADDING_MODES
from stoker.loader.images.kernels.resize import BICUBIC, BILINEAR, LANCZOS, NEAREST, resize
from stoker.loader.images.program import Form, Step
from stoker.loader.images.steps.builder import (
    Builder,
    choice,
    fill_of,
    is_v2,
    maybe,
    need,
    number,
    translates,
    whole_numbers,
)
from stoker.torch_private import vision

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
def _resize(draft: Any, kernel: float, radius: float, height: int, width: int) -> None:
    if height != draft.height or width != draft.width:
        rows_lost, columns_lost = draft.height - height, draft.width - width
        if rows_lost > 0 and (
            (_ROWS_FIRST_IF_FEWER and rows_lost > 2 * columns_lost)
            or (_ROWS_FIRST_IF_TALL and draft.height > 100 * draft.width)
        ):
            put(append(draft), (kernel, height, draft.width, radius))
        put(append(draft), (kernel, height, width, radius))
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
    return Step(_flip, (down, across))


@step
def _crop_to(draft: Any, arguments: Any) -> None:
    _crop(draft, int(arguments[0]), int(arguments[1]), int(arguments[2]), int(arguments[3]))


def crop_step(top: int, left: int, height: int, width: int) -> Step:
    """The box lies inside the image."""
    return Step(_crop_to, (top, left, height, width))


@translates("RandomHorizontalFlip", "RandomVerticalFlip")
def _random_flip(transform: Any, builder: Builder) -> None:
    directions = (1, -1) if "Horizontal" in type(transform).__name__ else (-1, 1)
    builder.add(*maybe(transform.p, [flip_step(*directions)]))


@step
def _resize_to(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, filter, then height and width, or 0, the short side and the longest."""
    height, width = int(arguments[2]), int(arguments[3])
    if not height:
        old_short, old_long = min(draft.height, draft.width), max(draft.height, draft.width)
        short, long, longest = width, int(width * old_long / old_short), int(arguments[4])
        if 0 < longest < long:
            short, long = int(longest * short / long), longest
        height, width = (long, short) if draft.width <= draft.height else (short, long)
    _resize(draft, arguments[0], arguments[1], height, width)


def resize_step(radius: int, height: int, width: int, longest: int = 0) -> Step:
    return Step(_resize_to, (resize, radius, height, width, longest), operations=2, shrinks=True)


@translates("Resize")
def _resize_transform(transform: Any, builder: Builder) -> None:
    size, longest = whole_numbers(transform.size, 1), transform.max_size
    if longest is not None:
        need(len(size) == 1 and whole_numbers(longest, size[0] + 1), "its max_size is unusual")
    height, width = size if len(size) != 1 else (0, size[0])
    builder.add(resize_step(_filter_of(transform, builder.form), height, width, longest or 0))


def _filter_of(transform: Any, form: Form) -> int:
    name = choice(transform.interpolation)
    radius = FILTERS.get(name) if isinstance(name, str) else PILLOW_FILTERS.get(name)
    if form.container == "pil":
        need(radius is not None and transform.antialias is not False, f"it resamples by {name}")
    else:  # torch's other filters differ from Pillow's by more than rounding.
        need(
            radius == BILINEAR and transform.antialias, "for tensors, only antialiased bilinear is"
        )
    return radius or NEAREST


@step
def _random_resized_crop(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, filter, size, and the ranges of scale, ratio and the ratio's logarithm."""
    full_height, full_width = draft.height, draft.width
    for _ in range(10):
        area = full_height * full_width * uniform(draft.state, arguments[4], arguments[5])
        ratio = float32(math.exp(uniform(draft.state, arguments[8], arguments[9])))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= full_width and 0 < height <= full_height:
            top = randint(draft.state, full_height - height + 1)
            left = randint(draft.state, full_width - width + 1)
            break
    else:
        height, width = full_height, full_width
        if width / height < arguments[6]:
            height = round(width / arguments[6])
        elif width / height > arguments[7]:
            width = round(height * arguments[7])
        top, left = (full_height - height) // 2, (full_width - width) // 2
        draft.failed |= not height or not width
    _crop(draft, top, left, height, width)
    _resize(draft, arguments[0], arguments[1], int(arguments[2]), int(arguments[3]))


@translates("RandomResizedCrop")
def _random_resized_crop_transform(transform: Any, builder: Builder) -> None:
    height, width = whole_numbers(transform.size, 1)
    (least, most), (thin, wide) = map(number, transform.scale), map(number, transform.ratio)
    need(0 <= least <= most and 0 < thin <= wide, "its ranges are unusual")
    ranges = (least, most, thin, wide, *vision.log_ratio(transform))
    arguments: Any = (resize, _filter_of(transform, builder.form), height, width, *ranges)
    builder.add(Step(_random_resized_crop, arguments, random=True, operations=3))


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
    builder.add(Step(_center_crop, (*how, height, width), operations=2, shrinks=True))


@step
def _pad_by(draft: Any, arguments: Any) -> None:
    """Arguments: how to pad, left, top, right, bottom."""
    left, top = int(arguments[5]), int(arguments[6])
    _pad(draft, arguments, left, top, int(arguments[7]), int(arguments[8]))


@translates("Pad")
def _pad_transform(transform: Any, builder: Builder) -> None:
    builder.add(Step(_pad_by, (*_how_to_pad(transform, builder.form), *_sides(transform.padding))))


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
        need(isinstance(transform.fill, int), "it fills a tensor with more than one number")
        need(mode == CONSTANT or not transform.fill, "it has both a fill and a padding mode")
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
        builder.add(Step(_pad_by, (*how, left, top, right, bottom)))
    options = (bool(transform.pad_if_needed), is_v2(transform))
    builder.add(Step(_random_crop, (*how, height, width, *options), random=True, operations=2))

"""Steps that resize."""

import math
from typing import Any, NamedTuple

from stoker.compat.rounding import HEIGHT_FIRST_IF_IT_LOSES_MORE, HEIGHT_FIRST_IF_TALL
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.draws import randint, uniform
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import Routine, float32, helper
from stoker.transforms.kernels.resize import ResizeArgs, resize
from stoker.transforms.operations import Filter, Range, Resampler
from stoker.transforms.steps.base import Step, check_sizes, lower, ordered
from stoker.transforms.steps.crops import add_crop

_Resizing = ops.Resize | ops.ResizeShortSide | ops.RandomResizedCrop


class _Method(NamedTuple):
    kernel: Routine
    filter: Filter
    as_torch: bool


def _method(op: _Resizing) -> _Method:
    as_torch, filter = op.resampler is not Resampler.PILLOW, Filter(op.filter)
    need(not as_torch or filter != Filter.NEAREST, "it resizes a tensor without antialiasing")
    if op.resampler is Resampler.TORCH_FLOATS:
        # Floats are not clipped between the two passes, which matters where weights are negative.
        need(filter == Filter.BILINEAR, f"it resizes a tensor by {filter.name.lower()} in floats")
    return _Method(resize, filter, as_torch)


def _step(op: _Resizing, routine: Routine, args: tuple[Any, ...], **traits: Any) -> Step:
    approximate, only_moves = op.resampler is Resampler.TORCH_FLOATS, op.filter == Filter.NEAREST
    return Step(routine, args, approximate=approximate, only_moves=only_moves, **traits)


@helper
def _add_resize(draft: Any, method: _Method, height: int, width: int) -> None:
    if height == draft.height and width == draft.width:
        return
    # For one column, torch gives wrong values or raises.
    draft.failed |= method.as_torch and width == 1
    rows_lost, columns_lost = draft.height - height, draft.width - width
    height_first = (HEIGHT_FIRST_IF_IT_LOSES_MORE and rows_lost > 2 * columns_lost) or (
        HEIGHT_FIRST_IF_TALL and draft.height > 100 * draft.width
    )
    if height_first and rows_lost > 0 and not method.as_torch:
        first_pass = ResizeArgs(height, draft.width, method.filter, method.as_torch)
        write_call(append(draft), method.kernel, first_pass)
    args = ResizeArgs(height, width, method.filter, method.as_torch)
    write_call(append(draft), method.kernel, args)
    draft.height, draft.width = height, width


class _ResizeArgs(NamedTuple):
    """Either `height` and `width` are 0, or `short_side` is. `max_size` may be."""

    method: _Method
    height: int = 0
    width: int = 0
    short_side: int = 0
    max_size: int = 0


@step
def _resize(draft: Any, words: Any) -> None:
    args = unpack(_ResizeArgs, words)
    height, width = args.height, args.width
    if args.short_side:
        old_short, old_long = min(draft.height, draft.width), max(draft.height, draft.width)
        short, long = args.short_side, int(args.short_side * old_long / old_short)
        if 0 < args.max_size < long:
            short, long = int(args.max_size * short / long), args.max_size
        height, width = (long, short) if draft.width <= draft.height else (short, long)
    _add_resize(draft, args.method, height, width)


@lower.register
def _lower_resize(op: ops.Resize, form: Form) -> Step:
    need(min(op.height, op.width) > 0, "its size is not positive")
    args = _ResizeArgs(_method(op), op.height, op.width)
    return _step(op, _resize, args, max_calls=2, shrinks=True, repeats=op.repeats)


@lower.register
def _lower_resize_short_side(op: ops.ResizeShortSide, form: Form) -> Step:
    check_sizes(op.size, op.max_size or 1)
    args = _ResizeArgs(_method(op), short_side=op.size, max_size=op.max_size or 0)
    return _step(op, _resize, args, max_calls=2, shrinks=True)


@helper
def draw_sides(draft: Any, scale: Range, log_ratio: Range) -> Any:
    """Draw an area and a ratio. Returns `sqrt(area * ratio)` and `sqrt(area / ratio)`, rounded."""
    area = draft.height * draft.width * uniform(draft.state, scale.low, scale.high)
    ratio = math.exp(uniform(draft.state, log_ratio.low, log_ratio.high))
    # torch's exp is not always the nearest float32. That matters for about one box in 100,000.
    low, high = float32(ratio * (1 - 2**-26)), float32(ratio * (1 + 2**-26))
    first, second = round(math.sqrt(area * low)), round(math.sqrt(area / low))
    draft.failed |= first != round(math.sqrt(area * high))
    draft.failed |= second != round(math.sqrt(area / high))
    return first, second


def checked_scale(scale: Range) -> Range:
    need(ordered(scale).low >= 0, "its scale is negative")
    return scale


class _ResizedCropArgs(NamedTuple):
    method: _Method
    height: int
    width: int
    scale: Range
    ratio: Range
    log_ratio: Range


@step
def _random_resized_crop(draft: Any, words: Any) -> None:
    args = unpack(_ResizedCropArgs, words)
    full_height, full_width = draft.height, draft.width
    for _ in range(10):
        width, height = draw_sides(draft, args.scale, args.log_ratio)
        if 0 < width <= full_width and 0 < height <= full_height:
            top = randint(draft.state, full_height - height + 1)
            left = randint(draft.state, full_width - width + 1)
            break
    else:
        height, width = full_height, full_width
        if width / height < args.ratio.low:
            height = round(width / args.ratio.low)
        elif width / height > args.ratio.high:
            width = round(height * args.ratio.high)
        top, left = (full_height - height) // 2, (full_width - width) // 2
        draft.failed |= not height or not width
    add_crop(draft, top, left, height, width)
    _add_resize(draft, args.method, args.height, args.width)


@lower.register
def _lower_random_resized_crop(op: ops.RandomResizedCrop, form: Form) -> Step:
    check_sizes(op.height, op.width)
    need(ordered(op.ratio).low > 0, "its ratio is not positive")
    ranges = checked_scale(op.scale), op.ratio, ordered(op.log_ratio)
    args = _ResizedCropArgs(_method(op), op.height, op.width, *ranges)
    return _step(op, _random_resized_crop, args, random=True, max_calls=3)

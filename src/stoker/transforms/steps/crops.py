"""Steps that crop, pad and flip."""

from typing import Any, NamedTuple

from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels import padding
from stoker.transforms.kernels.arguments import ViewArgs, unpack, write_call
from stoker.transforms.kernels.draws import randint
from stoker.transforms.kernels.interpreter import VIEW, append, step
from stoker.transforms.kernels.native import Routine, helper
from stoker.transforms.kernels.padding import PadArgs
from stoker.transforms.operations import PaddingMode
from stoker.transforms.steps.base import Step, check_sizes, checked_fill, lower


class _Border(NamedTuple):
    #: None if an image that needs padding is not fused.
    kernel: Routine | None
    mode: PaddingMode = PaddingMode.CONSTANT
    fill: tuple[int, int, int] = (0, 0, 0)


def _border(border: ops.Border, form: Form) -> _Border:
    if form.scaling and border.mode == PaddingMode.CONSTANT:
        need(not any(border.fill) and not form.scaling.mean, "it fills an image of floats")
    return _Border(padding.pad, PaddingMode(border.mode), checked_fill(border.fill))


@helper
def add_crop(draft: Any, top: int, left: int, height: int, width: int) -> None:
    write_call(append(draft), VIEW, ViewArgs(top, left, height, width, 1, 1))
    draft.height, draft.width = height, width


@helper
def _add_pad(draft: Any, border: _Border, left: int, top: int, right: int, bottom: int) -> None:
    if left or top or right or bottom:
        too_wide = max(left, right) >= draft.width or max(top, bottom) >= draft.height
        draft.failed |= not border.kernel or (too_wide and border.mode > PaddingMode.EDGE)
        args = PadArgs(left, top, right, bottom, border.mode, border.fill)
        write_call(append(draft), border.kernel, args)
        draft.height += top + bottom
        draft.width += left + right


class _FlipArgs(NamedTuple):
    horizontal: bool
    vertical: bool


@step
def _flip(draft: Any, words: Any) -> None:
    args = unpack(_FlipArgs, words)
    top, down = (draft.height - 1, -1) if args.vertical else (0, 1)
    left, across = (draft.width - 1, -1) if args.horizontal else (0, 1)
    write_call(append(draft), VIEW, ViewArgs(top, left, draft.height, draft.width, down, across))


@lower.register
def _lower_flip(op: ops.Flip, form: Form) -> Step:
    return Step(_flip, _FlipArgs(op.horizontal, op.vertical), only_moves=True, repeats=op.repeats)


class _CropArgs(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@step
def _crop(draft: Any, words: Any) -> None:
    box = unpack(_CropArgs, words)
    draft.failed |= box.top + box.height > draft.height or box.left + box.width > draft.width
    add_crop(draft, box.top, box.left, box.height, box.width)


@lower.register
def _lower_crop(op: ops.Crop, form: Form) -> Step:
    need(min(op.top, op.left) >= 0 and min(op.height, op.width) > 0, "its box is not in the image")
    return Step(
        _crop, _CropArgs(op.top, op.left, op.height, op.width), only_moves=True, repeats=op.repeats
    )


class _PadArgs(NamedTuple):
    border: _Border
    left: int
    top: int
    right: int
    bottom: int


@step
def _pad(draft: Any, words: Any) -> None:
    args = unpack(_PadArgs, words)
    _add_pad(draft, args.border, args.left, args.top, args.right, args.bottom)


@lower.register
def _lower_pad(op: ops.Pad, form: Form) -> Step:
    sides = op.left, op.top, op.right, op.bottom
    check_sizes(*sides, least=0)
    return Step(
        _pad, _PadArgs(_border(op.border, form), *sides), only_moves=True, repeats=op.repeats
    )


class _CenterCropArgs(NamedTuple):
    border: _Border
    height: int
    width: int


@step
def _center_crop(draft: Any, words: Any) -> None:
    args = unpack(_CenterCropArgs, words)
    down, across = max(0, args.height - draft.height), max(0, args.width - draft.width)
    _add_pad(draft, args.border, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
    top, left = round((draft.height - args.height) / 2), round((draft.width - args.width) / 2)
    add_crop(draft, top, left, args.height, args.width)


@lower.register
def _lower_center_crop(op: ops.CenterCrop, form: Form) -> Step:
    check_sizes(op.height, op.width)
    normalised = form.scaling and form.scaling.mean  # No byte then stands for 0.0.
    args = _CenterCropArgs(_Border(None if normalised else padding.pad), op.height, op.width)
    return Step(_center_crop, args, max_calls=2, shrinks=True, only_moves=True)


class _RandomCropArgs(NamedTuple):
    border: _Border
    height: int
    width: int
    draws_both: bool


@step
def _random_crop(draft: Any, words: Any) -> None:
    args = unpack(_RandomCropArgs, words)
    down, across = max(0, args.height - draft.height), max(0, args.width - draft.width)
    # A library may pad one axis at a time, which gives other pixels if the padding is mirrored.
    draft.failed |= down + across > 0 and args.border.mode > PaddingMode.EDGE
    _add_pad(draft, args.border, across, down, across, down)
    spare_rows, spare_columns = draft.height - args.height, draft.width - args.width
    draws_both = args.draws_both and spare_rows + spare_columns > 0
    top = randint(draft.state, spare_rows + 1) if spare_rows or draws_both else 0
    left = randint(draft.state, spare_columns + 1) if spare_columns or draws_both else 0
    add_crop(draft, top, left, args.height, args.width)


@lower.register
def _lower_random_crop(op: ops.RandomCrop, form: Form) -> Step:
    check_sizes(op.height, op.width)
    border = _border(op.pad_if_needed, form) if op.pad_if_needed else _Border(None)
    args = _RandomCropArgs(border, op.height, op.width, op.draws_both)
    return Step(_random_crop, args, random=True, max_calls=2, only_moves=True)

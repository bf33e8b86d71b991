"""Steps that rotate and warp."""

import math
from typing import Any, NamedTuple

from stoker.compat.rounding import pillow_uses_fma
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.draws import uniform
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import Routine, helper
from stoker.transforms.kernels.vectors import fma
from stoker.transforms.kernels.warp import FIXED_LIMIT, WarpArgs, warp_nearest, warp_smooth
from stoker.transforms.operations import AffineFormula, Filter, Range
from stoker.transforms.steps.base import (
    OptionalRange,
    Step,
    checked_fill,
    lower,
    optional_range,
    ordered,
)


class WarpMethod(NamedTuple):
    kernel: Routine
    cubic: bool
    fill: tuple[int, int, int]
    formula: AffineFormula


def warp_method(warp: ops.Warp) -> WarpMethod:
    need(warp.filter != Filter.LANCZOS, "a warp has no Lanczos filter")
    kernel = warp_nearest if warp.filter == Filter.NEAREST else warp_smooth
    need(kernel is warp_nearest or not pillow_uses_fma(), "this build of Pillow rounds differently")
    return WarpMethod(kernel, warp.filter == Filter.BICUBIC, checked_fill(warp.fill), warp.formula)


@helper
def _add_warp(draft: Any, method: WarpMethod, matrix: Any, offset: Any) -> None:
    """`matrix` is the 2x2 matrix from the output to the input, row by row."""
    (xx, xy, yx, yy), (x0, y0) = matrix, offset
    widest = max(abs(xx) + abs(xy), abs(yx) + abs(yy)) * max(draft.height, draft.width)
    draft.failed |= not widest + max(abs(x0), abs(y0)) < FIXED_LIMIT
    args = WarpArgs(xx, xy, x0, yx, yy, y0, method.fill, method.cubic)
    write_call(append(draft), method.kernel, args)


@helper
def _offset(matrix: Any, centre: Any, shift: Any) -> Any:
    (xx, xy, yx, yy), (centre_x, centre_y), (shift_x, shift_y) = matrix, centre, shift
    x, y = -centre_x - shift_x, -centre_y - shift_y
    return xx * x + xy * y + centre_x, yx * x + yy * y + centre_y


@helper
def _to_15_places(value: float) -> float:
    """Python's `round(value, 15)`, which goes by the exact product."""
    product = value * 1e15
    whole, error = round(product), fma(value, 1e15, -product)
    if error and abs(product - whole) == 0.5:
        whole = math.floor(product) + (error > 0)
    return whole / 1e15


@helper
def add_rotation(draft: Any, method: WarpMethod, degrees: float, centre: Any) -> None:
    angle = -math.radians(degrees % 360.0)
    cos, sin = _to_15_places(math.cos(angle)), _to_15_places(math.sin(angle))
    matrix = cos, sin, -sin, cos
    _add_warp(draft, method, matrix, _offset(matrix, centre, (0.0, 0.0)))


@helper
def add_affine(
    draft: Any, method: WarpMethod, angles: Any, scale: float, centre: Any, shift: Any
) -> None:
    """`angles` are the rotation and both shears, in degrees."""
    degrees, shear_x, shear_y = angles
    factored = method.formula == AffineFormula.FACTORED
    turn, lean = math.radians(degrees), math.radians(shear_y)
    cos, sin, stretch = math.cos(turn - lean), math.sin(turn - lean), math.cos(lean)
    a, c, tan = cos / stretch, sin / stretch, math.tan(math.radians(shear_x))
    top, bottom = (a * tan, c * tan) if factored else (cos * tan / stretch, sin * tan / stretch)
    xx, xy = (math.cos(turn) - bottom) / scale, (top + math.sin(turn)) / scale
    yx, yy = -c / scale, a / scale
    offset = _offset((xx, xy, yx, yy), centre, shift)
    if factored:
        (centre_x, centre_y), (shift_x, shift_y) = centre, shift
        x, y = centre_x + shift_x, centre_y + shift_y
        offset = centre_x - xx * x - xy * y, centre_y - yx * x - yy * y
    _add_warp(draft, method, (xx, xy, yx, yy), offset)


class _OptionalPair(NamedTuple):
    given: bool
    x: float
    y: float


def _optional_pair(pair: tuple[float, float] | None) -> _OptionalPair:
    return _OptionalPair(True, *pair) if pair else _OptionalPair(False, 0, 0)


@helper
def _centre(draft: Any, centre: _OptionalPair) -> Any:
    return (centre.x, centre.y) if centre.given else (draft.width / 2, draft.height / 2)


class _RotationArgs(NamedTuple):
    method: WarpMethod
    centre: _OptionalPair
    degrees: Range


@step
def _random_rotation(draft: Any, words: Any) -> None:
    args = unpack(_RotationArgs, words)
    degrees = uniform(draft.state, args.degrees.low, args.degrees.high)
    add_rotation(draft, args.method, degrees, _centre(draft, args.centre))


@lower.register
def _lower_rotation(op: ops.RandomRotation, form: Form) -> Step:
    args = _RotationArgs(warp_method(op.warp), _optional_pair(op.centre), ordered(op.degrees))
    return Step(_random_rotation, args, random=True, only_moves=op.warp.filter == Filter.NEAREST)


class _AffineArgs(NamedTuple):
    method: WarpMethod
    centre: _OptionalPair
    degrees: Range
    translate: _OptionalPair
    scale: OptionalRange
    shear_x: OptionalRange
    shear_y: OptionalRange


@helper
def _draw_or(draft: Any, bounds: OptionalRange, default: float) -> float:
    return uniform(draft.state, bounds.low, bounds.high) if bounds.given else default


@step
def _random_affine(draft: Any, words: Any) -> None:
    args = unpack(_AffineArgs, words)
    degrees, x, y = uniform(draft.state, args.degrees.low, args.degrees.high), 0.0, 0.0
    if args.translate.given:
        across, down = args.translate.x * draft.width, args.translate.y * draft.height
        x = 1.0 * round(uniform(draft.state, -across, across))
        y = 1.0 * round(uniform(draft.state, -down, down))
    scale = _draw_or(draft, args.scale, 1.0)
    angles = degrees, _draw_or(draft, args.shear_x, 0.0), _draw_or(draft, args.shear_y, 0.0)
    add_affine(draft, args.method, angles, scale, _centre(draft, args.centre), (x, y))


@lower.register
def _lower_affine(op: ops.RandomAffine, form: Form) -> Step:
    need(min(op.translate or (0,)) >= 0, "its translation is negative")
    need(min(op.scale or (1,)) > 0, "its scale is not positive")
    args = _AffineArgs(
        warp_method(op.warp),
        _optional_pair(op.centre),
        ordered(op.degrees),
        _optional_pair(op.translate),
        *map(optional_range, (op.scale, op.shear_x, op.shear_y)),
    )
    return Step(_random_affine, args, random=True, only_moves=op.warp.filter == Filter.NEAREST)

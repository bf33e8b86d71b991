"""RandomRotation and RandomAffine, on Pillow images."""

import math
from typing import Any

from stoker.loader.images.kernels.draws import uniform
from stoker.loader.images.kernels.interpreter import append, step
from stoker.loader.images.kernels.native import helper, put
from stoker.loader.images.kernels.warp import FIXED_LIMIT, warp_nearest, warp_smooth
from stoker.loader.images.program import Form, Step
from stoker.loader.images.steps.builder import Builder, choice, fill_of, need, number, translates

#: By torchvision's names, and by Pillow's numbers: the kernel, and whether it is bicubic.
_FILTERS: dict[Any, tuple[Any, int]] = {"nearest": (warp_nearest, 0), 0: (warp_nearest, 0)}
_FILTERS |= {"bilinear": (warp_smooth, 0), 2: (warp_smooth, 0)}
_FILTERS |= {"bicubic": (warp_smooth, 1), 3: (warp_smooth, 1)}
DEGREE = math.pi / 180


def how_to_warp(transform: Any, form: Form) -> tuple[Any, ...]:
    """The first five arguments of a step that warps: kernel, bicubic, and the fill."""
    need(form.container == "pil", "its input is a tensor")
    return *_FILTERS[choice(transform.interpolation)], *fill_of(transform, form)


@helper
def _warp(draft: Any, how: Any, m: Any, centre: Any, shift: Any) -> None:
    """`m` is the inverse's 2x2 matrix, row by row."""
    x, y = -centre[0] - shift[0], -centre[1] - shift[1]
    across, down = m[0] * x + m[1] * y + centre[0], m[2] * x + m[3] * y + centre[1]
    widest = max(abs(m[0]) + abs(m[1]), abs(m[2]) + abs(m[3])) * max(draft.height, draft.width)
    draft.failed |= not widest + max(abs(across), abs(down)) < FIXED_LIMIT
    put(
        append(draft),
        (how[0], m[0], m[1], across, m[2], m[3], down, how[2], how[3], how[4], how[1]),
    )


@helper
def rotate(draft: Any, how: Any, degrees: float, centre: Any) -> None:
    angle = -(degrees % 360.0) * DEGREE
    cos, sin = round(math.cos(angle) * 1e15) / 1e15, round(math.sin(angle) * 1e15) / 1e15
    _warp(draft, how, (cos, sin, -sin, cos), centre, (0.0, 0.0))


@helper
def affine(draft: Any, how: Any, angles: Any, scale: float, centre: Any, shift: Any) -> None:
    """`angles` are the rotation and both shears, in degrees."""
    turn, lean_x, lean_y = angles[0] * DEGREE, angles[1] * DEGREE, angles[2] * DEGREE
    cos, sin, stretch = math.cos(turn - lean_y), math.sin(turn - lean_y), math.cos(lean_y)
    b = -cos * math.tan(lean_x) / stretch - math.sin(turn)
    d = -sin * math.tan(lean_x) / stretch + math.cos(turn)
    inverse = d / scale, -b / scale, -(sin / stretch) / scale, cos / stretch / scale
    _warp(draft, how, inverse, centre, shift)


@helper
def _centre(draft: Any, arguments: Any) -> Any:
    return (arguments[6], arguments[7]) if arguments[5] else (draft.width / 2, draft.height / 2)


def _centre_and_degrees(transform: Any) -> tuple[float, ...]:
    x, y = map(number, transform.center or (0, 0))
    low, high = _range(transform.degrees)
    return transform.center is not None, x, y, low, high


def _range(bounds: Any) -> tuple[float, float]:
    low, high = map(number, bounds)
    need(low <= high, "a range runs backwards")
    return low, high


@step
def _random_rotation(draft: Any, arguments: Any) -> None:
    """Arguments: how to warp, whether there is a centre, the centre, the range of degrees."""
    degrees = uniform(draft.state, arguments[8], arguments[9])
    rotate(draft, arguments, degrees, _centre(draft, arguments))


@translates("RandomRotation")
def _random_rotation_transform(transform: Any, builder: Builder) -> None:
    need(not transform.expand, "it expands the image")
    arguments = *how_to_warp(transform, builder.form), *_centre_and_degrees(transform)
    builder.add(Step(_random_rotation, arguments, random=True))


@helper
def _drawn(draft: Any, arguments: Any, at: int, default: float) -> float:
    return uniform(draft.state, arguments[at + 1], arguments[at + 2]) if arguments[at] else default


@step
def _random_affine(draft: Any, arguments: Any) -> None:
    """As for a rotation; then translation, scale and both shears, each as (given, two numbers)."""
    degrees, x, y = uniform(draft.state, arguments[8], arguments[9]), 0.0, 0.0
    if arguments[10]:
        across, down = arguments[11] * draft.width, arguments[12] * draft.height
        x = 1.0 * round(uniform(draft.state, -across, across))
        y = 1.0 * round(uniform(draft.state, -down, down))
    scale = _drawn(draft, arguments, 13, 1.0)
    angles = degrees, _drawn(draft, arguments, 16, 0.0), _drawn(draft, arguments, 19, 0.0)
    affine(draft, arguments, angles, scale, _centre(draft, arguments), (x, y))


@translates("RandomAffine")
def _random_affine_transform(transform: Any, builder: Builder) -> None:
    arguments = [*how_to_warp(transform, builder.form), *_centre_and_degrees(transform)]
    across, down = map(number, transform.translate or (0, 0))
    need(across >= 0 and down >= 0 and min(transform.scale or [1]) > 0, "a range is unusual")
    arguments += [transform.translate is not None, across, down]
    shear = transform.shear or []
    for bounds in (transform.scale, shear[:2], shear[2:]):
        arguments += [bool(bounds), *_range(bounds or (0, 0))]
    builder.add(Step(_random_affine, tuple(arguments), random=True))

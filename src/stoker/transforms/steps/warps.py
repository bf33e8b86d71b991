"""RandomRotation and RandomAffine, on Pillow images."""

import math
from typing import Any

from stoker.fallback import need
from stoker.transforms.kernels.colour import PILLOW
from stoker.transforms.kernels.draws import uniform
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import Routine, helper, put
from stoker.transforms.kernels.vectors import fma
from stoker.transforms.kernels.warp import FIXED_LIMIT, warp_nearest, warp_smooth
from stoker.transforms.program import Form, Step
from stoker.transforms.steps.arithmetic import pillow_arithmetic
from stoker.transforms.steps.builder import (
    Builder,
    fill_of,
    interpolation_of,
    is_v2,
    number,
    translates,
)

#: By torchvision's names, and by Pillow's numbers: the kernel, and whether it is bicubic.
_FILTERS: dict[Any, tuple[Any, int]] = {"nearest": (warp_nearest, 0), 0: (warp_nearest, 0)}
_FILTERS |= {"bilinear": (warp_smooth, 0), 2: (warp_smooth, 0)}
_FILTERS |= {"bicubic": (warp_smooth, 1), 3: (warp_smooth, 1)}
#: A place in what `how_to_warp` gives.
IS_V2 = 5


def how_to_warp(transform: Any, form: Form) -> tuple[Any, ...]:
    """The first arguments of a step that warps: kernel, bicubic, the fill, and whether it is v2."""
    need(form.container == "pil", "its input is not a Pillow image")
    kernel, cubic = _FILTERS[interpolation_of(transform)]
    need(kernel is warp_nearest or pillow_arithmetic() == PILLOW, "this Pillow rounds otherwise")
    return kernel, cubic, *fill_of(transform, form), is_v2(transform)


def _warp_step(routine: Routine, *arguments: Any) -> Step:
    return Step(routine, arguments, random=True, only_moves=arguments[0] is warp_nearest)


@helper
def _warp(draft: Any, how: Any, m: Any, offset: Any) -> None:
    """`m` is the inverse's 2x2 matrix, row by row."""
    across, down = offset
    widest = max(abs(m[0]) + abs(m[1]), abs(m[2]) + abs(m[3])) * max(draft.height, draft.width)
    draft.failed |= not widest + max(abs(across), abs(down)) < FIXED_LIMIT
    put(
        append(draft),
        (how[0], m[0], m[1], across, m[2], m[3], down, how[2], how[3], how[4], how[1]),
    )


@helper
def _offset(m: Any, centre: Any, shift: Any) -> Any:
    x, y = -centre[0] - shift[0], -centre[1] - shift[1]
    return m[0] * x + m[1] * y + centre[0], m[2] * x + m[3] * y + centre[1]


@helper
def _to_15_places(value: float) -> float:
    """Python's `round(value, 15)`, which goes by the exact product."""
    product = value * 1e15
    whole, error = round(product), fma(value, 1e15, -product)
    if error and abs(product - whole) == 0.5:
        whole = math.floor(product) + (error > 0)
    return whole / 1e15


@helper
def rotate(draft: Any, how: Any, degrees: float, centre: Any) -> None:
    angle = -math.radians(degrees % 360.0)
    cos, sin = _to_15_places(math.cos(angle)), _to_15_places(math.sin(angle))
    m = cos, sin, -sin, cos
    _warp(draft, how, m, _offset(m, centre, (0.0, 0.0)))


@helper
def affine(draft: Any, how: Any, angles: Any, scale: float, centre: Any, shift: Any) -> None:
    """`angles` are the rotation and both shears, in degrees.

    v1 and v2 order the arithmetic differently, and the last bit can decide a pixel.
    """
    turn, lean_y = math.radians(angles[0]), math.radians(angles[2])
    cos, sin, stretch = math.cos(turn - lean_y), math.sin(turn - lean_y), math.cos(lean_y)
    a, c, tan = cos / stretch, sin / stretch, math.tan(math.radians(angles[1]))
    upper, lower = (a * tan, c * tan) if how[IS_V2] else (cos * tan / stretch, sin * tan / stretch)
    m = (math.cos(turn) - lower) / scale, (upper + math.sin(turn)) / scale, -c / scale, a / scale
    offset = _offset(m, centre, shift)
    if how[IS_V2]:
        x, y = centre[0] + shift[0], centre[1] + shift[1]
        offset = centre[0] - m[0] * x - m[1] * y, centre[1] - m[2] * x - m[3] * y
    _warp(draft, how, m, offset)


@helper
def _centre(draft: Any, arguments: Any) -> Any:
    return (arguments[7], arguments[8]) if arguments[6] else (draft.width / 2, draft.height / 2)


def _centre_and_degrees(transform: Any) -> tuple[float, ...]:
    centre = (0, 0) if transform.center is None else transform.center
    # With NumPy's float32 here, torchvision's arithmetic would be in float32.
    need(all(isinstance(value, int | float) for value in centre), "its centre is unusual")
    x, y = map(number, centre)
    low, high = _range(transform.degrees)
    return transform.center is not None, x, y, low, high


def _range(bounds: Any) -> tuple[float, float]:
    low, high = map(number, bounds)
    need(low <= high, "a range runs backwards")
    return low, high


@step
def _random_rotation(draft: Any, arguments: Any) -> None:
    """Arguments: how to warp, whether there is a centre, the centre, the range of degrees."""
    degrees = uniform(draft.state, arguments[9], arguments[10])
    rotate(draft, arguments, degrees, _centre(draft, arguments))


@translates("RandomRotation")
def _random_rotation_transform(transform: Any, builder: Builder) -> None:
    need(not transform.expand, "it expands the image")
    arguments = *how_to_warp(transform, builder.form), *_centre_and_degrees(transform)
    builder.add(_warp_step(_random_rotation, *arguments))


@helper
def _drawn(draft: Any, arguments: Any, at: int, default: float) -> float:
    return uniform(draft.state, arguments[at + 1], arguments[at + 2]) if arguments[at] else default


@step
def _random_affine(draft: Any, arguments: Any) -> None:
    """As for a rotation; then translation, scale and both shears, each as (given, two numbers)."""
    degrees, x, y = uniform(draft.state, arguments[9], arguments[10]), 0.0, 0.0
    if arguments[11]:
        across, down = arguments[12] * draft.width, arguments[13] * draft.height
        x = 1.0 * round(uniform(draft.state, -across, across))
        y = 1.0 * round(uniform(draft.state, -down, down))
    scale = _drawn(draft, arguments, 14, 1.0)
    angles = degrees, _drawn(draft, arguments, 17, 0.0), _drawn(draft, arguments, 20, 0.0)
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
    builder.add(_warp_step(_random_affine, *arguments))

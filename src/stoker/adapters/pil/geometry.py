"""Stand-ins for Pillow's resizes, crops, flips, warps and padding."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from PIL import Image

from stoker.adapters.pil.noting import (
    WORTH_COPYING_PIXELS,
    colour,
    integers,
    is_large,
    is_number,
    named,
    noted,
)
from stoker.patching.patches import Patch
from stoker.transforms import operations as ops
from stoker.transforms.kernels.interpreter import MAX_PIXELS
from stoker.transforms.kernels.warp import FIXED_LIMIT
from stoker.transforms.operations import PILLOW_FILTERS, Filter

#: A side that this share of all resizes ask for is taken to be the same in every epoch.
USUAL_SIDE_SHARE = 0.25

_ACROSS, _DOWN, _BOTH = (
    ops.Flip(*axes, repeats=False) for axes in ((True, False), (False, True), (True, True))
)
_TURNS: dict[int, tuple[ops.Edit, ...]] = {
    Image.Transpose.FLIP_LEFT_RIGHT: (_ACROSS,),
    Image.Transpose.FLIP_TOP_BOTTOM: (_DOWN,),
    Image.Transpose.ROTATE_180: (_BOTH,),
    Image.Transpose.ROTATE_90: (ops.Transpose(), _DOWN),
    Image.Transpose.ROTATE_270: (ops.Transpose(), _ACROSS),
    Image.Transpose.TRANSPOSE: (ops.Transpose(),),
    Image.Transpose.TRANSVERSE: (ops.Transpose(), _BOTH),
}
#: How often each side was asked for. Under 0 is the number of resizes.
_sides: Counter[int] = Counter()


def _filter(resample: Any) -> Filter | None:
    return PILLOW_FILTERS.get(resample) if isinstance(resample, int) else None


def _resize(resize: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    given = named(("size", "resample"), args, kwargs)
    size, resample = integers(given.get("size"), 2), given.get("resample")
    filter = Filter.BICUBIC if resample is None else _filter(resample)
    if not size or min(size) < 1 or filter is None:
        return resize(image, *args, **kwargs)
    width, height = size
    largest = max(image.width * image.height, width * height, image.width * height)
    if not WORTH_COPYING_PIXELS <= largest <= MAX_PIXELS:
        return resize(image, *args, **kwargs)
    for side in {0, width, height}:
        _sides[side] += 1
    repeats = max(_sides[width], _sides[height]) > USUAL_SIDE_SHARE * _sides[0]
    edit = ops.Resize(height, width, filter, repeats=repeats)
    costly = filter != Filter.NEAREST  # To pick pixels is quicker than to copy them all.
    return noted(
        "Image.resize",
        image,
        (edit,),
        lambda i: resize(i, *args, **kwargs),
        (width, height),
        costly,
    )


def _crop(crop: Callable[..., Any], image: Any, box: Any = None) -> Any:
    left, top, right, bottom = integers(box, 4) or (0, 0, 0, 0)
    if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
        return crop(image, box)
    width, height = right - left, bottom - top
    edit = ops.Crop(top, left, height, width, repeats=False)
    return noted("Image.crop", image, (edit,), lambda i: crop(i, box), (width, height))


def _transpose(transpose: Callable[..., Any], image: Any, method: Any) -> Any:
    if not isinstance(method, int) or (edits := _TURNS.get(method)) is None:
        return transpose(image, method)
    size = image.size[::-1] if type(edits[0]) is ops.Transpose else image.size
    return noted("Image.transpose", image, edits, lambda i: transpose(i, method), size)


def _transform(transform: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    """`Image.rotate` ends in this too."""
    given = named(("size", "method", "data", "resample", "fill", "fillcolor"), args, kwargs)
    if (edit := _affine(image, given)) is None:
        return transform(image, *args, **kwargs)
    costly = edit.warp.filter != Filter.NEAREST and is_large(image)
    return noted(
        "Image.transform", image, (edit,), lambda i: transform(i, *args, **kwargs), None, costly
    )


def _affine(image: Any, given: dict[str, Any]) -> ops.Affine | None:
    method, data, fill = given.get("method"), given.get("data"), given.get("fillcolor")
    if not isinstance(method, int) or method != Image.Transform.AFFINE:
        return None
    if type(data) not in (list, tuple) or image.mode not in ("L", "RGB"):
        return None
    assert data is not None
    if len(data) != 6 or not all(map(is_number, data)):
        return None
    xx, xy, x0, yx, yy, y0 = matrix = tuple(map(float, data))
    reach = (abs(xx) + abs(xy) + abs(yx) + abs(yy)) * max(image.size) + abs(x0) + abs(y0)
    filter, fill = (
        _filter(given.get("resample", 0)),
        colour(0 if fill is None else fill, image.mode),
    )
    if filter in (None, Filter.LANCZOS) or fill is None or not reach < FIXED_LIMIT:
        return None
    assert filter is not None
    is_same_size = integers(given.get("size"), 2) == image.size
    return ops.Affine(matrix, ops.Warp(filter, fill)) if is_same_size else None


def _expand(expand: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = named(("image", "border", "fill"), args, kwargs)
    image, border = given.get("image"), given.get("border", 0)
    widths = (border,) * 4 if type(border) is int else border if type(border) is tuple else ()
    sides = integers(widths * 2 if len(widths) == 2 else widths, 4)
    if not (sides and isinstance(image, Image.Image) and image.mode in ("L", "RGB")):
        return expand(*args, **kwargs)
    left, top, right, bottom = sides
    size, fill = (left + image.width + right, top + image.height + bottom), given.get("fill", 0)
    if (levels := colour(fill, image.mode)) is None or size[0] * size[1] > MAX_PIXELS:
        return expand(*args, **kwargs)
    edit = ops.Pad(left, top, right, bottom, ops.Border(fill=levels), repeats=False)
    return noted(
        "ImageOps.expand", image, (edit,), lambda i: expand(i, border, fill), size, keeps_info=False
    )


METHODS = [
    Patch(Image.Image, "resize", _resize),
    Patch(Image.Image, "crop", _crop),
    Patch(Image.Image, "transpose", _transpose),
    Patch(Image.Image, "transform", _transform),
]
FUNCTIONS: dict[str, Callable[..., Any]] = {"PIL.ImageOps.expand": _expand}

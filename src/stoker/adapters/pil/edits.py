"""Pillow's resizes, crops and flips, noted on a lazy image.

`torchvision.transforms.functional`, and v2 transforms that are given masks or boxes, work on
Pillow images through these.
"""

import operator
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from PIL import Image

from stoker.adapters.pil import loading
from stoker.compat.pillow import allows_lazy_images
from stoker.decoding import jpeg
from stoker.fallback import need
from stoker.patching import rendering
from stoker.patching.lazy_images import LazyImage, is_plain, new_image
from stoker.patching.opened import lazy_of
from stoker.patching.patches import Patch
from stoker.patching.pixels import Pixels
from stoker.transforms.kernels import native
from stoker.transforms.kernels.interpreter import MAX_PIXELS
from stoker.transforms.operations import PILLOW_FILTERS, Crop, Filter, Flip, Resize

#: Pillow resizes fewer pixels than this in less time than it takes to set a kernel going.
WORTH_RESIZING_PIXELS = 96 * 96
#: A side that this share of all resizes ask for is taken to be the same in every epoch.
USUAL_SIDE_SHARE = 0.25
#: An image that is cropped more often is being cut into tiles, which Pillow does sooner.
MAX_EDITS = 4

NOTE = "Its resizes, crops and flips of Pillow images are fused."
_FLIPS = {
    Image.Transpose.FLIP_LEFT_RIGHT: Flip(horizontal=True),
    Image.Transpose.FLIP_TOP_BOTTOM: Flip(vertical=True),
}
#: How often each side was asked for. Under 0 is the number of resizes.
_sides: Counter[int] = Counter()


def patches() -> list[Patch]:
    """Loads the kernels too, so that forked workers inherit them. Raises NotKnown."""
    need(not native.OBSTACLE, native.OBSTACLE)
    need(allows_lazy_images(), "this Pillow keeps its pixels in a way that stoker doesn't know")
    rendering.load_kernels()
    jpeg.decoder()
    edits: dict[str, Any] = {"resize": _resize, "crop": _crop, "transpose": _transpose}
    return loading.patches() + [Patch(Image.Image, name, edit) for name, edit in edits.items()]


def _resize(resize: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    wanted = _resizing(image, args, kwargs)
    if wanted is None:
        return resize(image, *args, **kwargs)
    width, height, filter = wanted
    lazy = lazy_of(image)
    if lazy is None:
        if filter == Filter.NEAREST:  # To pick pixels is quicker than to copy them all.
            return resize(image, *args, **kwargs)
        lazy = LazyImage(Pixels.of(image))
    _sides.update({0, width, height})
    repeats = max(_sides[width], _sides[height]) > USUAL_SIDE_SHARE * _sides[0]
    lazy = lazy.then(Resize(height, width, filter, repeats=repeats))
    return new_image(lazy, image.mode, (width, height), image.info)


def _resizing(image: Any, args: Any, kwargs: dict[str, Any]) -> tuple[int, int, Filter] | None:
    """The width, height and filter of a resize that the kernel can do, and does sooner."""
    given = dict(zip(("size", "resample"), args, strict=False), **kwargs)
    if len(given) != len(args) + len(kwargs) or not given.keys() <= {"size", "resample"}:
        return None
    size, resample = _integers(given.get("size"), 2), given.get("resample")
    resample = Image.Resampling.BICUBIC if resample is None else resample
    if not size or min(size) < 1 or not isinstance(resample, int) or resample not in PILLOW_FILTERS:
        return None
    before, after = image.width * image.height, size[0] * size[1]
    largest = max(before, after, image.width * size[1])
    suits = before and WORTH_RESIZING_PIXELS <= largest <= MAX_PIXELS and is_plain(image)
    return (size[0], size[1], PILLOW_FILTERS[resample]) if suits else None


def _crop(crop: Callable[..., Any], image: Any, box: Any = None) -> Any:
    left, top, right, bottom = _integers(box, 4) or (0, 0, 0, 0)
    inside = 0 <= left < right <= image.width and 0 <= top < bottom <= image.height
    if not inside or (lazy := _editable(image)) is None:
        return crop(image, box)
    width, height = right - left, bottom - top
    lazy = lazy.then(Crop(top, left, height, width))
    return new_image(lazy, image.mode, (width, height), image.info)


def _transpose(transpose: Callable[..., Any], image: Any, method: Any) -> Any:
    flip = _FLIPS.get(method) if isinstance(method, int) else None  # type: ignore[call-overload]
    if flip is None or (lazy := _editable(image)) is None:
        return transpose(image, method)
    lazy = lazy.then(flip)
    return new_image(lazy, image.mode, image.size, image.info)


def _editable(image: Any) -> LazyImage | None:
    suits = is_plain(image) and image.width * image.height <= MAX_PIXELS
    lazy = lazy_of(image) if suits else None
    return lazy if lazy and lazy.uses < MAX_EDITS else None


def _integers(values: Any, count: int) -> list[int] | None:
    with suppress(TypeError):
        if type(values) in (list, tuple) and len(values) == count:
            return list(map(operator.index, values))
    return None

"""Pillow's resizes, crops and flips, added to an image's promise; and torchvision's `to_tensor`.

`torchvision.transforms.functional`, and v2 transforms that are given masks or boxes, work on
Pillow images through these.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from PIL import Image

from stoker.fallback import need
from stoker.patching import lazy_images, single
from stoker.patching.lazy_images import Promise
from stoker.patching.patches import Patch, by_name
from stoker.patching.pillow import is_plain, promise_of
from stoker.patching.pixels import Pixels
from stoker.transforms.kernels import native
from stoker.transforms.kernels.interpreter import MAX_PIXELS
from stoker.transforms.program import Form, Program, Scaling
from stoker.transforms.steps.geometry import PILLOW_FILTERS

#: Pillow resizes fewer pixels than this in less time than it takes to set a kernel going.
WORTH_RESIZING_PIXELS = 96 * 96
#: A side that this share of all resizes ask for is taken to be the same in every epoch.
USUAL_SIDE_SHARE = 0.25
#: An image that is cropped more often is being cut into tiles, which Pillow does sooner.
MAX_EDITS = 4

_FLIPS = {Image.Transpose.FLIP_LEFT_RIGHT: (1, -1), Image.Transpose.FLIP_TOP_BOTTOM: (-1, 1)}
_TO_TENSOR = {n: Program((), Form("tensor", n, Scaling(divisor=255))) for n in (1, 3)}
#: How often each side was asked for. Under 0 is the number of resizes.
_sides: Counter[int] = Counter()


def patches(namespaces: Iterable[ModuleType]) -> list[Patch]:
    """Loads the kernels too, so that forked workers inherit them. Raises NotKnown."""
    edits: dict[str, Any] = {"resize": _resize, "crop": _crop, "transpose": _transpose}
    found = [Patch(Image.Image, name, shortcut) for name, shortcut in edits.items()]
    need(not native.OBSTACLE, native.OBSTACLE)
    single.load_edits()
    _TO_TENSOR[3].load()
    return found + by_name({"torchvision.transforms.functional.to_tensor": _to_tensor}, namespaces)


def _resize(resize: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    wanted = _resizing(image, args, kwargs)
    if wanted is None:
        return resize(image, *args, **kwargs)
    width, height, radius = wanted
    promise = promise_of(image)
    if promise is None:
        if not radius:  # To pick pixels is quicker than to copy them all.
            return resize(image, *args, **kwargs)
        promise = Promise(Pixels.of(image))
    _sides.update({0, width, height})
    repeats = max(_sides[width], _sides[height]) > USUAL_SIDE_SHARE * _sides[0]
    promise = promise.then(("resize", radius, height, width, repeats))
    return lazy_images.new_image(promise, image.mode, (width, height), image.info)


def _resizing(image: Any, args: Any, kwargs: dict[str, Any]) -> tuple[int, int, int] | None:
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
    if not inside or (promise := _editable(image)) is None:
        return crop(image, box)
    width, height = right - left, bottom - top
    promise = promise.then(("crop", top, left, height, width))
    return lazy_images.new_image(promise, image.mode, (width, height), image.info)


def _transpose(transpose: Callable[..., Any], image: Any, method: Any) -> Any:
    directions = _FLIPS.get(method) if isinstance(method, int) else None  # type: ignore[call-overload]
    if directions is None or (promise := _editable(image)) is None:
        return transpose(image, method)
    promise = promise.then(("flip", *directions))
    return lazy_images.new_image(promise, image.mode, image.size, image.info)


def _editable(image: Any) -> Promise | None:
    suits = is_plain(image) and image.width * image.height <= MAX_PIXELS
    promise = promise_of(image) if suits else None
    return promise if promise and promise.uses < MAX_EDITS else None


def _integers(values: Any, count: int) -> list[int] | None:
    with suppress(TypeError):
        if type(values) in (list, tuple) and len(values) == count:
            return list(map(operator.index, values))
    return None


def _to_tensor(to_tensor: Callable[..., Any], pic: Any) -> Any:
    form = single.form_of(pic)
    if form and form.container in ("pil", "array") and torch.get_default_dtype() is torch.float32:
        made = single.run(_TO_TENSOR[form.channels], pic)
        if made is not None:
            return made
    return to_tensor(pic)

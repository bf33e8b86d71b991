"""Stand-ins for Pillow's tables of levels, its enhancers and its Gaussian blur."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from PIL import Image, ImageEnhance, ImageFilter

from stoker.adapters.pil.noting import MAX_USES, is_large, is_number, is_sound, noted
from stoker.fallback import Event
from stoker.patching.lazy_images import LazyImage, is_plain, lazy_part, new_image
from stoker.patching.opened import lazy_of
from stoker.patching.patches import Patch, fetch
from stoker.patching.pixels import BANDS
from stoker.transforms import operations as ops
from stoker.transforms.kernels.interpreter import MAX_PIXELS
from stoker.transforms.operations import Augmentation

_ENHANCERS = {
    Augmentation.BRIGHTNESS: ImageEnhance.Brightness,
    Augmentation.CONTRAST: ImageEnhance.Contrast,
    Augmentation.SATURATION: ImageEnhance.Color,
    Augmentation.SHARPNESS: ImageEnhance.Sharpness,
}
#: The others start from a new image, which has no `info`.
_KEEPING_INFO = (Augmentation.SATURATION, Augmentation.SHARPNESS)


def _point(point: Callable[..., Any], image: Any, *args: Any, **kwargs: Any) -> Any:
    """`ImageOps.solarize`, `posterize` and `invert` end in this too."""
    table = None
    if len(args) == 1 and not kwargs and type(args[0]) in (list, tuple):
        with suppress(TypeError, ValueError):  # Pillow rounds and clips such levels.
            table = bytes(args[0])
    if table is None or len(table) != 256 * BANDS.get(image.mode, 0):
        return point(image, *args, **kwargs)
    return noted("Image.point", image, (ops.LookUp(table),), lambda i: point(i, *args))


def _by_histogram(edit: ops.Edit, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs or not isinstance(args[0], Image.Image):
        return function(*args, **kwargs)
    return noted(f"ImageOps.{function.__name__}", args[0], (edit,), function)


def _filter(apply: Callable[..., Any], image: Any, filter: Any) -> Any:
    own = vars(filter) if type(filter) is ImageFilter.GaussianBlur else {}
    if own.keys() != {"radius"} or not isinstance(own["radius"], int | float) or not own["radius"]:
        return apply(image, filter)
    edit = ops.BoxBlur(float(own["radius"]))
    return noted("GaussianBlur", image, (edit,), lambda i: apply(i, filter), None, is_large(image))


def _start_enhancer(kind: Augmentation, start: Callable[..., None], own: Any, image: Any) -> None:
    """An enhancer blends its image with the same at factor 0, which is lazy here."""
    suits = isinstance(image, Image.Image) and is_plain(image) and min(image.size) > 2
    if suits and (kind != Augmentation.SATURATION or image.mode == "RGB"):
        lazy = lazy_of(image) if image.width * image.height <= MAX_PIXELS else None
        if lazy and lazy.uses < MAX_USES and type(own) is _ENHANCERS[kind]:
            info = image.info if kind in _KEEPING_INFO else {}
            own.image = image
            if kind == Augmentation.SATURATION:
                vars(own)["intermediate_mode"] = "L"
            own.degenerate = new_image(
                lazy.then(ops.Enhance(kind, 0)), image.mode, image.size, info
            )
            return
    start(own, image)


def _blend(blend: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    kind = _enhancement(*args) if len(args) == 3 and not kwargs else None
    if kind is None:
        return blend(*args, **kwargs)
    base, image, factor = args
    enhancer, lazy, edit = _ENHANCERS[kind], lazy_part(image), ops.Enhance(kind, float(factor))
    name = f"ImageEnhance.{enhancer.__name__}"
    if not is_sound(name, image, (edit,), lambda i: enhancer(i).enhance(factor), image.size):
        return blend(*args)
    assert lazy is not None
    fetch.resources.tally[Event.FUSED_EDIT] += 1
    pixels, edits = lazy.parts
    return new_image(LazyImage(pixels, (*edits, edit)), image.mode, image.size, base.info)


def _enhancement(base: Any, image: Any, factor: Any) -> Augmentation | None:
    """The kind of enhancer that has made `base` of this image, if both are still lazy."""
    if not (isinstance(base, Image.Image) and isinstance(image, Image.Image) and is_number(factor)):
        return None
    made, own = lazy_part(base), lazy_part(image)
    if not (made and own and made.parts[0] is own.parts[0] and made.parts[1]):
        return None
    *before, last = made.parts[1]
    is_base = type(last) is ops.Enhance and last.factor == 0 and tuple(before) == own.parts[1]
    return last.kind if is_base else None  # type: ignore[union-attr]


METHODS = [
    Patch(Image.Image, "point", _point),
    Patch(Image.Image, "filter", _filter),
    Patch(Image, "blend", _blend),
    *(Patch(each, "__init__", partial(_start_enhancer, kind)) for kind, each in _ENHANCERS.items()),
]
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "PIL.ImageOps.autocontrast": partial(_by_histogram, ops.AutoContrast()),
    "PIL.ImageOps.equalize": partial(_by_histogram, ops.Equalize()),
}

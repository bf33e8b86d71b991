"""Calls of image processors, served from the cache.

The usual processors resize and crop each image on its own, and then scale its levels. Each image is
cached as the bytes between the two, which take a quarter of the floats' memory. Any other
processor's call on one image is cached whole.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker import spot_checks
from stoker.adapters.transformers.draws import may_draw
from stoker.adapters.transformers.levels import Levels
from stoker.fallback import Fallback, NotKnown, need
from stoker.patching.patches import fetch
from stoker.patching.pure_calls import attempts, fingerprint, kept, kept_each

MAX_TABLES = 64
_GENERAL = ("BaseImageProcessor", "TorchvisionBackend", "PilBackend")
#: These have steps of their own, and still scale the levels last. Detectors then pad with zeros.
_CLASSIFIERS = ("ConvNext",)
_DETECTORS = ("Detr", "ConditionalDetr", "DeformableDetr", "Yolos", "RTDetr", "GroundingDino")
_UNSCALED = {"do_rescale": False, "do_normalize": False}
_ONLY_SCALED = {"do_resize": False, "do_center_crop": False, "do_pad": False}
_ONLY_SCALED |= {"do_convert_rgb": False, "input_data_format": "channels_first"}  # type: ignore[dict-item]

_tables: dict[Any, Levels] = {}


def call(original: Callable[..., Any], processor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for `__call__` and `preprocess`."""
    run, settings = partial(original, processor, *args, **kwargs), dict(kwargs)
    images = args[0] if args else settings.pop("images", None)
    images = list(images) if type(images) in (list, tuple) else [images]
    if attempts.thread.is_inside or not (images and all(map(_is_image, images))):
        return run()
    made = _Call(partial(original, processor), processor, settings)
    try:
        need(not may_draw(processor.__class__), "it may draw random numbers")
        need(not settings.get("masks_path"), "it reads masks from files")
        if len(args) <= 1 and (result := made.narrowly(images)) is not None:
            return result
    except (NotKnown, Fallback) as reason:
        fetch.resources.tally.fell_back(f"{made.name} is not cached, as {reason}")
        return attempts.inside(run)
    if len(images) > 1 or any(map(_names_a_file, (*args[1:], settings.get("segmentation_maps")))):
        return attempts.inside(run)
    # `do_reduce_labels` overwrites the zeros of the caller's mask, if it has any.
    return kept(made.name, (processor, args, kwargs), run, may_edit=True)


class _Call:
    def __init__(self, process: Callable[..., Any], processor: Any, settings: dict[str, Any]):
        self._process, self._processor, self._settings = process, processor, settings
        self.name = f"transformers.{type(processor).__name__}"

    def narrowly(self, images: list[Any]) -> Any:
        """The result, by way of bytes in the cache. None for a call that has no such way."""
        family, tensors = _family(self._processor.__class__), self._setting("return_tensors")
        is_scaled = self._setting("do_rescale") or self._setting("do_normalize")
        if not (is_scaled and all(map(_has_bytes, images)) and self._setting("device") is None):
            return None
        if family == "classifier" and not self._setting("do_pad") and tensors in ("pt", "np", None):
            return self._checked(self._by_image, images)
        if family == "detector" and len(images) == 1 and tensors == "pt":
            return self._checked(self._padded, images)
        return None

    def _setting(self, name: str) -> Any:
        return self._settings.get(name, getattr(self._processor, name, None))

    def _checked(self, way: Callable[[list[Any]], Any], images: list[Any]) -> Any:
        if spot_checks.is_due(self.name, len(images)):
            ours = way(images[:1])
            theirs = attempts.inside(partial(self._process, images[:1], **self._settings))
            if fingerprint(ours) != fingerprint(theirs):
                tally, what = fetch.resources.tally, f"the cached pixels of {self.name}"
                raise spot_checks.turn_off(self.name, what, "its own", "values or strides", tally)
        return way(images)

    def _by_image(self, images: list[Any]) -> Any:
        from transformers.image_processing_utils import BatchFeature

        found = kept_each(self.name, (self._processor, self._settings), images, self._unscaled)
        if found is None:
            return attempts.inside(partial(self._process, images, **self._settings))
        planes, tensors = list(map(torch.as_tensor, found)), self._setting("return_tensors")
        levels = self._levels(len(planes[0]))
        if tensors is None:
            need(len(set(map(len, planes))) == 1, "its images differ in their channels")
            rows = [levels.apply(it, torch.empty_like(it, dtype=torch.float32)) for it in planes]
            is_numpy = type(found[0]) is np.ndarray
            return BatchFeature({"pixel_values": [it.numpy() if is_numpy else it for it in rows]})
        need(len({each.shape for each in planes}) == 1, "its images differ in size")
        batch = fetch.resources.allocate_batch((len(planes), *planes[0].shape), torch.float32)
        for each, row in zip(planes, batch, strict=True):
            levels.apply(each, row)
        return BatchFeature({"pixel_values": batch if tensors == "pt" else batch.numpy()})

    def _unscaled(self, images: list[Any]) -> list[Any]:
        settings = self._settings | _UNSCALED | {"return_tensors": None}
        made = self._process(images, **settings)["pixel_values"]
        return [_compact(each) for each in made]

    def _padded(self, images: list[Any]) -> Any:
        """With the annotations, which the scaling of levels doesn't touch."""
        settings = self._settings | _UNSCALED
        inputs = self._processor, settings, images
        result = kept(self.name, inputs, lambda: _narrowed(self._process(images, **settings)))
        planes, mask = result["pixel_values"][0], result.get("pixel_mask")
        result["pixel_values"] = pixels = torch.empty((1, *planes.shape), dtype=torch.float32)
        self._levels(len(planes)).apply(planes, pixels[0])
        if mask is not None:
            height, width = int(mask[0, :, 0].sum()), int(mask[0, 0].sum())
            pixels[..., height:, :] = pixels[..., width:] = 0
            result["pixel_mask"] = mask.long()
        return result

    def _levels(self, channels: int) -> Levels:
        names = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
        scaling = {name: self._setting(name) for name in names}
        key = fingerprint((type(self._processor), channels, scaling))
        need(key, "stoker can't see all that it depends on")
        if (levels := _tables.get(key)) is None:
            if len(_tables) >= MAX_TABLES:
                _tables.clear()
            process = partial(self._process, **scaling, **_ONLY_SCALED)
            levels = _tables[key] = Levels(
                lambda ramp: attempts.inside(process, ramp)["pixel_values"][0],
                channels,
                scaling.get,
            )
        return levels


def _compact(planes: Any) -> Any:
    """A crop is a view of the whole image."""
    need(planes.dtype in (np.uint8, torch.uint8), "it resizes in floats")
    return planes.copy("K") if type(planes) is np.ndarray else planes.clone()


def _narrowed(result: Any) -> Any:
    need(result["pixel_values"].dtype is torch.uint8, "it resizes in floats")
    if "pixel_mask" in result:
        result["pixel_mask"] = result["pixel_mask"].to(torch.uint8)
    return result


@cache
def _family(kind: type) -> str | None:
    """A model's class that only sets defaults is the general one."""
    if not any(base.__name__ in _GENERAL[1:] for base in kind.__mro__):
        return None
    model = kind.__name__.removesuffix("Pil").removesuffix("ImageProcessor")
    if model in _DETECTORS:
        return "detector"
    own = kind.__mro__[: [base.__name__ in _GENERAL for base in kind.__mro__].index(True)]
    steps = {name for base in own for name, it in vars(base).items() if hasattr(it, "__get__")}
    return "classifier" if model in _CLASSIFIERS or steps <= {"__init__"} else None


def _is_image(value: Any) -> bool:
    is_array = type(value) in (np.ndarray, torch.Tensor)
    return value.ndim in (2, 3) if is_array else isinstance(value, Image.Image)


def _has_bytes(image: Any) -> bool:
    if isinstance(image, Image.Image):
        return image.mode in ("RGB", "L", "RGBA", "P", "CMYK")
    return image.dtype in (np.uint8, torch.uint8)


def _names_a_file(value: Any) -> bool:
    return (
        any(map(_names_a_file, value)) if type(value) in (list, tuple) else isinstance(value, str)
    )

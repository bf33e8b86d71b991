"""OpenCV's and torchvision's decoders, served from the cache."""

import enum
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

from stoker.loader.keys import key_of_bytes, key_of_file
from stoker.loader.shortcuts.patches import Patch, here

DECODERS = {
    "cv2": ("imread", "imdecode"),
    "torchvision.io": ("decode_image", "read_image", "decode_jpeg", "decode_png"),
}


def patches(namespaces: Iterable[ModuleType]) -> list[Patch]:
    """At home, and wherever the user's modules have imported them by name."""
    found: dict[int, Callable[..., Any]] = {}
    for home, names in DECODERS.items():
        if module := sys.modules.get(home):
            found |= {
                id(vars(module)[n]): _serving(f"{home}.{n}") for n in names if n in vars(module)
            }
            namespaces = [*namespaces, module]
    return [
        Patch(module, name, found[id(value)])
        for module in (dict.fromkeys(namespaces) if found else ())
        for name, value in list(vars(module).items())
        if id(value) in found
    ]


@cache
def _serving(name: str) -> Callable[..., Any]:
    return partial(_serve, name)


def _serve(name: str, decode: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    store, key = here.cache, _key(name, args, kwargs)
    if store is None or key is None:
        return decode(*args, **kwargs)
    as_tensor = name.startswith("torchvision")
    if (pixels := store.get_pixels(key)) is not None:
        return torch.from_numpy(pixels).permute(2, 0, 1) if as_tensor else pixels
    here.cache = None  # One decoder may call another.
    try:
        image = decode(*args, **kwargs)
    finally:
        here.cache = store
    pixels = image
    if as_tensor and type(image) is torch.Tensor and image.ndim == 3 and image.is_cpu:
        pixels = image.permute(1, 2, 0).numpy()
    is_plain = type(pixels) is np.ndarray and pixels.dtype == np.uint8 and pixels.ndim in (2, 3)
    if is_plain and pixels.size and pixels.flags.c_contiguous:
        store.put_bytes(key, pixels, *pixels.shape)
    return image


def _key(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | None:
    options = (*args[1:], *kwargs.values())
    if not args or not all(isinstance(option, int | str | enum.Enum) for option in options):
        return None
    source = args[0]
    if type(source) is torch.Tensor and source.is_cpu and source.dtype is torch.uint8:
        source = source.numpy()
    if type(source) is np.ndarray and source.dtype == np.uint8 and source.ndim == 1:
        key = key_of_bytes(source) if source.flags.c_contiguous else None
    elif isinstance(source, str | os.PathLike):
        try:
            key = key_of_file(os.stat(source))
        except (OSError, ValueError):
            return None
    else:
        return None
    return key and key + repr((name, args[1:], kwargs)).encode()

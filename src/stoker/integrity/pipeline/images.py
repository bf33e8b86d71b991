"""Tells which of a sample's fields is a picture, and turns it into one that a person can see."""

import re
from typing import Any

import numpy as np

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import Fields

#: Names of fields that are shaped like pictures, but have rules of their own.
NOT_PICTURES = re.compile(
    r"mask|label|target|seg|depth|heat|flow|spec|mel|feat|embed|audio|weight|attn|adj", re.I
)


def picture_field(fields: Fields) -> str | None:
    """The first field that holds an image. Later ones are often masks."""
    for path, value in fields.items():
        if not NOT_PICTURES.search(path) and as_channels(value) is not None:
            return path
    return None


def as_channels(value: Any) -> np.ndarray | None:
    """An image, or the first of a stack of them, as (channels, height, width)."""
    if not isinstance(value, np.ndarray) or not value.size:
        return None
    if value.dtype != np.uint8 and value.dtype.kind != "f":
        return None
    if value.ndim == 2 and value.dtype == np.uint8:
        value = value[None]
    while value.ndim > 3:
        value = value[0]
    if value.ndim != 3:
        return None
    if value.shape[0] not in (1, 3, 4):
        value = value.transpose(2, 0, 1)
    is_image = value.shape[0] in (1, 3, 4) and min(value.shape[1:]) >= limits.MIN_IMAGE_SIDE
    return value if is_image else None


def planes(value: Any) -> np.ndarray | None:
    """An array whose last two axes are height and width, with no axis of length one."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or not value.size:
        return None
    array = value.squeeze()
    if array.ndim > 2 and array.shape[-1] <= 4:
        array = np.moveaxis(array, -1, 0)
    return array if array.ndim > 1 and min(array.shape[-2:]) >= limits.MIN_IMAGE_SIDE else None


def visible(image: np.ndarray, normalize: Any = None) -> np.ndarray:
    """uint8 (height, width, 3), with `normalize` undone, or else stretched to fit."""
    pixels = np.nan_to_num(image[:3].astype(np.float32), posinf=0, neginf=0)
    if image.dtype == np.uint8:
        pixels /= 255
    elif normalize is not None and np.size(normalize.mean) in (1, len(pixels)):
        mean, std = (np.reshape(np.asarray(v), (-1, 1, 1)) for v in (normalize.mean, normalize.std))
        pixels = pixels * std + mean
    elif pixels.min() < 0 or pixels.max() > 1:
        pixels = (pixels - pixels.min()) / max(float(np.ptp(pixels)), 1e-12)
    pixels = np.broadcast_to(pixels, (3, *pixels.shape[1:]))
    return np.ascontiguousarray((pixels.clip(0, 1) * 255).round().transpose(1, 2, 0), np.uint8)

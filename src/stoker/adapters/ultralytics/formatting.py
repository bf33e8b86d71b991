"""The last step of ultralytics' pipelines, which turns BGR pixels into RGB planes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker.patching.copying import split_into
from stoker.patching.patches import Patch, on_method


def patches(augment: Any) -> list[Patch]:
    kind = augment.Format
    return on_method(kind, "_format_img", _format) if "_format_img" in vars(kind) else []


def _format(format_image: Callable[..., Any], step: Any, img: Any) -> Any:
    """The library gets the same pixels, already laid out as it wants them, so it copies nothing."""
    if type(img) is np.ndarray and img.shape[2:] == (3,):
        planes = np.empty((3, *img.shape[:2]), img.dtype)[::-1]
        if split_into(planes, img):
            img = planes.transpose(1, 2, 0)
    return format_image(step, img)

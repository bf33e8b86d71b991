"""Quicker code, with the same values, for functions that albumentations' transforms share."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from stoker.adapters.cv2.arguments import channels_of, noise
from stoker.adapters.cv2.colours import looked_up
from stoker.adapters.cv2.kernels import pixels
from stoker.adapters.cv2.kernels.compiler import compiled
from stoker.patching.copying import contiguous
from stoker.patching.replacements import Call, Replacement, Work

#: Far more than albumentations lets an identity matrix be off by.
_CLEARLY_MOVED = 1e-3
_IDENTITY = np.eye(3).ravel().tolist()


def _is_term(value: Any, channels: int) -> bool:
    if type(value) is np.ndarray:
        return value.dtype == np.float32 and value.shape == (channels,)
    return type(value) is float


def _normalize(img: Any, mean: Any, denominator: Any) -> Work | None:
    channels = channels_of(img)
    if 0 < channels <= 4 and _is_term(mean, channels) and _is_term(denominator, channels):
        return partial(_normalized, img, channels, mean, denominator)
    return None


def _normalized(image: Any, channels: int, mean: Any, factor: Any) -> Any:
    image, target = np.ascontiguousarray(image), np.empty(image.shape, np.float32)
    terms = np.empty((2, channels), np.float32)
    terms[0], terms[1] = mean, factor
    places = image.ctypes.data, target.ctypes.data, image.size // channels, terms.ctypes.data
    compiled(pixels.normalize, channels=channels)(*places)
    return target


def _normalize_examples() -> Iterator[Call]:
    mean, deviation = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)
    yield (noise(31, 45, 3), mean, 1 / deviation), {}


def _apply_tables(img: Any, value: Any, operation: Any, inplace: Any) -> Work | None:
    channels = channels_of(img)
    if channels not in (3, 4) or type(value) is not np.ndarray or value.shape != (channels,):
        return None
    # With a value for each channel, the library writes to the image only if it is made of planes.
    is_edited = inplace and img[..., 0].flags.c_contiguous
    return None if is_edited else partial(_with_tables, img, value, operation)


def _with_tables(image: Any, value: Any, operation: str) -> Any:
    tables = sys.modules["albucore.functions"].create_lut_array(image.dtype, value, operation)
    return looked_up(image, np.minimum(np.maximum(tables, 0), 255).astype(np.uint8))


def _table_examples() -> Iterator[Call]:
    for operation, values in {"add": [-9.7, 0.4, 21.6], "multiply": [0.83, 1.0, 1.27]}.items():
        yield (noise(31, 45, 3), np.array(values), operation, False), {}


def _is_identity(matrix: Any) -> Work | None:
    """`np.allclose` takes as long as the rest of a warp's Python."""
    if type(matrix) is np.ndarray and matrix.shape == (3, 3):
        pairs = zip(matrix.ravel().tolist(), _IDENTITY, strict=True)
        if any(abs(value - plain) > _CLEARLY_MOVED for value, plain in pairs):
            return bool
    return None


def _identity_examples() -> Iterator[Call]:
    yield (np.eye(3) + np.diag([0, 2 * _CLEARLY_MOVED, 0]),), {}


def _contiguous(arg: Any) -> Work | None:
    is_view = type(arg) is np.ndarray and not arg.flags.c_contiguous
    return partial(contiguous, arg) if is_view else None


def _contiguous_examples() -> Iterator[Call]:
    yield (np.rot90(noise(61, 83, 3)),), {}


NORMALIZE = Replacement(
    "albucore.functions.normalize_lut", _normalize, _normalize_examples, name="A.Normalize"
)
APPLY_TABLES = Replacement(
    "albucore.functions.apply_lut", _apply_tables, _table_examples, name="A.RGBShift"
)
IS_IDENTITY = Replacement(
    "albumentations.augmentations.geometric.functional.is_identity_matrix",
    _is_identity,
    _identity_examples,
    name="A.Affine's test of its matrix",
)
CONTIGUOUS = Replacement(
    "albumentations.core.utils.ensure_contiguous_output",
    _contiguous,
    _contiguous_examples,
    name="albumentations' quarter turns",
)

"""Copies of transposed and mirrored images, which NumPy and torch make one element at a time.

OpenCV is several times quicker, and is used if the program has imported it.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

#: Below this many elements, the plain copy takes less time than choosing another.
LEAST_ELEMENTS = 8192
_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32))
_TENSOR_DTYPES = (torch.uint8, torch.float32)
_MOST_CHANNELS = 4
#: `cv2.flip`'s argument, by whether the rows and the columns are reversed.
_FLIP_CODES = {(True, False): 0, (False, True): 1, (True, True): -1}


def copy_into(target: Any, source: Any) -> Any:
    """Copy a dense tensor or an array to a contiguous one of its shape and dtype. Returns that."""
    if type(source) is np.ndarray:
        if not (source.ndim == 3 and split_into(target, source.transpose(1, 2, 0))):
            np.copyto(target, source)
        return target
    is_image = source.ndim == 3 and source.stride(0) == 1 and source.dtype in _TENSOR_DTYPES
    if is_image and "cv2" in sys.modules and not source.is_neg():
        copy_into(target.numpy(), source.numpy())
        return target
    return target.copy_(source)


def stack_into(batch: torch.Tensor, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Copy dense tensors of one shape and dtype to the rows of a batch. Returns that."""
    if tensors[0].numel() < LEAST_ELEMENTS or all(each.is_contiguous() for each in tensors):
        return torch.stack(tuple(tensors), out=batch)
    for number, each in enumerate(tensors):
        copy_into(batch[number], each)
    return batch


def split_into(planes: Any, image: Any) -> bool:
    """Write the channels of an interleaved image to contiguous planes, if OpenCV can."""
    if not _is_interleaved(image):
        return False
    if image.strides[2] < 0:
        image, planes = image[..., ::-1], planes[::-1]
    sys.modules["cv2"].split(contiguous(image), list(planes))
    return True


def contiguous(image: Any) -> Any:
    """What `np.ascontiguousarray` gives for an array."""
    if image.flags.c_contiguous or not _is_interleaved(image) or min(image.strides[2:] or [0]) < 0:
        return np.ascontiguousarray(image)
    cv2, (down, across) = sys.modules["cv2"], image.strides[:2]
    upright = image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    if abs(down) < abs(across):
        upright = cv2.transpose(upright.swapaxes(0, 1))
    code = _FLIP_CODES.get((down < 0, across < 0))
    return np.ascontiguousarray(upright) if code is None else cv2.flip(upright, code)


def _is_interleaved(image: Any) -> bool:
    """Whether OpenCV is there, and this is rows of whole pixels, turned or mirrored in any way."""
    if image.ndim not in (2, 3) or image.size < LEAST_ELEMENTS or image.dtype not in _DTYPES:
        return False
    down, across, *channel = map(abs, image.strides)
    channels = image.shape[2] if channel else 1
    is_packed = channel in ([], [image.itemsize]) and min(down, across) == channels * image.itemsize
    is_usual = channels <= _MOST_CHANNELS and min(image.shape) > 1 and image.flags.aligned
    return is_packed and is_usual and hasattr(sys.modules.get("cv2"), "split")

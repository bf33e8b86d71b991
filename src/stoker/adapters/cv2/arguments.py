"""What the replacements for OpenCV's functions ask of their arguments."""

from typing import Any

import cv2
import numpy as np

from stoker.fallback import Fallback

#: For a smaller result, OpenCV has finished before a kernel has been called.
LEAST_BYTES = 128 * 128 * 3
#: OpenCV gives a thread 65,536 pixels. With work for more than two, its threads beat a kernel.
_MOST_UNSHARED_PIXELS = 2 << 16


def channels_of(image: Any) -> int:
    """0 unless it is an array of bytes, of two or three dimensions and not empty."""
    if type(image) is not np.ndarray or image.dtype != np.uint8 or not image.size:
        return 0
    return image.shape[2] if image.ndim == 3 else int(image.ndim == 2)


def noise(*shape: int) -> Any:
    """For examples."""
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def options() -> tuple[bool, bool]:
    """OpenCV's switches between its own implementations, which round in different ways."""
    return cv2.useOptimized(), cv2.ipp.useIPP()


def is_worthwhile(count: int, size: int) -> bool:
    """For a result with this many pixels, of `size` bytes each."""
    if not cv2.useOptimized():
        raise Fallback("the program has turned OpenCV's optimised code off")
    if count > _MOST_UNSHARED_PIXELS and cv2.getNumThreads() > 1:
        raise Fallback("OpenCV's own threads are quicker for large images")
    return count * size >= LEAST_BYTES


def is_size(size: Any) -> bool:
    return (
        type(size) in (tuple, list)
        and len(size) == 2
        and all(type(side) in (int, np.int64) and 0 < side < 2**15 for side in size)
    )

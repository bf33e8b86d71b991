"""Crops that are centred on a label's voxels, without listing the voxels.

MONAI lists the index of every voxel of each class, in int64, and then draws a few. Here it gets
sequences of the same lengths that find an index when it is asked for, so the draws are its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import RandCropByLabelClasses, RandCropByPosNegLabel, utils

from stoker import spot_checks
from stoker.fallback import Fallback
from stoker.patching.patches import Patch, fetch, on_method
from stoker.reading import is_dense

#: A mask is counted in blocks of this many voxels, and only one block is searched for a draw.
BLOCK_VOXELS = 2**16
#: With these, NumPy tests a value as torch does.
_DTYPES = (torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32)


class Indices:
    """`np.flatnonzero(mask)`, for code that takes its length and a few of its items."""

    def __init__(self, mask: np.ndarray) -> None:
        self._blocks = np.split(mask.ravel(), range(BLOCK_VOXELS, mask.size, BLOCK_VOXELS))
        self._starts = np.cumsum([0, *map(np.count_nonzero, self._blocks)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, place: int) -> np.int64:
        block = int(np.searchsorted(self._starts, place, "right")) - 1
        found = np.flatnonzero(self._blocks[block])
        return block * BLOCK_VOXELS + found[place - self._starts[block]]


def patches() -> list[Patch]:
    return [
        *on_method(RandCropByPosNegLabel, "randomize", _by_foreground),
        *on_method(RandCropByLabelClasses, "randomize", _by_classes),
    ]


def _by_foreground(
    randomize: Callable[..., None],
    crop: Any,
    label: Any = None,
    fg_indices: Any = None,
    bg_indices: Any = None,
    image: Any = None,
) -> None:
    given = fg_indices, bg_indices, crop.fg_indices, crop.bg_indices
    if all(each is None for each in given) and _is_covered(crop, label, image):
        arguments = label, image, crop.image_threshold
        found = _checked(_foreground_masks, utils.map_binary_to_indices, arguments)
        fg_indices, bg_indices = found or (None, None)
    randomize(crop, label, fg_indices, bg_indices, image)


def _by_classes(
    randomize: Callable[..., None],
    crop: Any,
    label: Any = None,
    indices: Any = None,
    image: Any = None,
) -> None:
    takes_all = indices is None and crop.indices is None and not crop.max_samples_per_class
    if takes_all and _is_covered(crop, label, image):
        classes = crop.num_classes
        if len(label) > 1 or (type(classes) is int and 0 < classes <= 2**8):
            arguments = label, classes, image, crop.image_threshold
            indices = _checked(_class_masks, utils.map_classes_to_indices, arguments)
    randomize(crop, label, indices, image)


def _is_covered(crop: Any, label: Any, image: Any) -> bool:
    if not _is_volume(label) or type(crop.image_threshold) not in (int, float):
        return False
    return image is None or (_is_volume(image) and image.shape[1:] == label.shape[1:])


def _is_volume(value: Any) -> bool:
    if type(value) is MetaTensor and not value.pending_operations:
        value = value.as_tensor()
    is_plain = type(value) is torch.Tensor and is_dense(value) and value.dtype in _DTYPES
    return is_plain and value.ndim > 1 and value.numel() > 0


def _checked(
    masks: Callable[..., Sequence[np.ndarray]], reference: Callable[..., Any], arguments: Any
) -> list[Indices] | None:
    """None if MONAI is to list them."""
    tally = fetch.resources.tally
    try:
        is_due = spot_checks.is_due(reference.__name__)
        found = masks(*arguments)
        if is_due and not all(map(_agrees, found, reference(*arguments))):
            what, difference = "the search for a crop's centre", "it finds other voxels"
            raise spot_checks.turn_off(reference.__name__, what, "MONAI", difference, tally)
    except Fallback as reason:
        tally.fell_back(reason)
        return None
    return list(map(Indices, found))


def _agrees(mask: np.ndarray, indices: Any) -> bool:
    return np.array_equal(np.flatnonzero(mask), _plain(indices).numpy())


def _foreground_masks(label: Any, image: Any, threshold: float) -> list[np.ndarray]:
    channels = _plain(label).numpy()
    foreground = _in_any_channel((channels[1:] if len(channels) > 1 else channels) != 0)
    return [foreground, _within(image, threshold)(~foreground)]


def _class_masks(label: Any, classes: int, image: Any, threshold: float) -> list[np.ndarray]:
    channels = _plain(label).numpy()
    masks = channels != 0 if len(channels) > 1 else (channels[0] == c for c in range(classes))
    return list(map(_within(image, threshold), masks))


def _within(image: Any, threshold: float) -> Callable[[np.ndarray], np.ndarray]:
    """Narrows a mask to the voxels over the threshold, which torch rounds in its own way."""
    if image is None:
        return np.asarray
    return partial(np.logical_and, _in_any_channel((_plain(image) > threshold).numpy()))


def _in_any_channel(masks: np.ndarray) -> np.ndarray:
    return masks[0] if len(masks) == 1 else np.logical_or.reduce(masks)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(torch.Tensor)

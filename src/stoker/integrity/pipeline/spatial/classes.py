"""The classes in a mask: which values fill areas, and which lie only along edges."""

from dataclasses import dataclass, replace

import numpy as np

from stoker.integrity.pipeline import limits


@dataclass(frozen=True)
class Classes:
    #: Of a map in colours, each colour is one number.
    values: frozenset[float]
    #: Those that fill an area.
    solid: frozenset[float]
    #: Those that mostly lie between a lower and a higher neighbour, as interpolation leaves them.
    blended: frozenset[float]
    #: The share of pixels that are not of the commonest value.
    foreground: float
    in_colours: bool = False


def classes_of(mask: np.ndarray) -> Classes:
    mask = mask.reshape(-1, *mask.shape[-2:])[:: 1 + mask.size // limits.MASK_PIXELS]
    values, numbers, counts = np.unique(mask, return_inverse=True, return_counts=True)
    numbers = numbers.reshape(mask.shape).astype(np.int32)
    inside, between = np.ones(mask.shape, bool), np.zeros(mask.shape, bool)
    for axis in (-1, -2):
        rise, fall = (np.roll(numbers, shift, axis) - numbers for shift in (1, -1))
        inside &= (rise == 0) & (fall == 0)
        between |= np.sign(rise) * np.sign(fall) < 0

    # Interpolated floats have thousands of values.
    is_kept = np.zeros(len(values), bool)
    is_kept[np.argsort(counts)[-2 * limits.MAX_MASK_CLASSES :]] = True

    def mostly(flags: np.ndarray, share: float) -> frozenset[float]:
        flagged = np.bincount(numbers[flags], minlength=len(values))
        return frozenset(values[(flagged >= share * counts) & is_kept].astype(float).tolist())

    return Classes(
        mostly(inside, 0),
        mostly(inside, limits.SOLID_SHARE),
        mostly(between, limits.BLENDED_SHARE),
        1 - counts.max() / mask.size,
    )


def stored_classes(source: np.ndarray) -> Classes | None:
    """None unless the file or array is a map of classes, and not a photograph or a soft mask."""
    if len(np.unique(source.ravel()[:: 1 + source.size // 4096])) > limits.MAX_MASK_CLASSES:
        return None
    is_rgb = source.dtype == np.uint8 and source.ndim == 3 and len(source) in (3, 4)
    in_colours = is_rgb and bool((source[:3] != source[0]).any())
    if is_rgb:
        source = np.tensordot([1 << 16, 1 << 8, 1], source[:3], 1) if in_colours else source[0]
    found = classes_of(source)
    if len(found.values) > min(limits.MAX_MASK_CLASSES, 2 * len(found.solid) + 2):
        return None
    values = frozenset(np.unique(source).astype(float).tolist())
    return replace(found, values=values, in_colours=in_colours)

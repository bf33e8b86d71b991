"""Tells a mask of holes, which fits any image, from a mask that describes its own."""

from itertools import permutations

import numpy as np

from stoker.integrity.pipeline.program import UserProgram
from stoker.integrity.pipeline.spatial.targets import Targets

_CUTS_HOLES = r"\b(im(g|age)s?|x|gt|real)\w* \* \(1(\.0)? - \w*mask"


def is_written_for_inpainting(program: UserProgram) -> bool:
    return bool(program.calls("(?i).*inpaint.*")) or program.step_has(_CUTS_HOLES)


def has_holes(targets: Targets) -> bool:
    """Whether one of the sample's images is another, with one of its masks blanked out."""
    images = [targets.image, *targets.images.values()]
    return any(
        _is_blanked(cut, whole, hole)
        for cut, whole in permutations(images, 2)
        for mask in targets.masks.values()
        if cut.shape == whole.shape and mask.shape == cut.shape[-2:]
        for hole, rest in permutations((mask == mask.max(), mask == mask.min()))
        if np.array_equal(cut[..., rest], whole[..., rest])
    )


def _is_blanked(cut: np.ndarray, whole: np.ndarray, hole: np.ndarray) -> bool:
    is_flat, was_flat = ((a[..., hole] == a[..., hole][..., :1]).all() for a in (cut, whole))
    return bool(is_flat and not was_flat)

"""Whether a Pillow image still has its `info` after a program, as it would in torchvision.

Steps that go through NumPy, or start from a new image, drop it. A later `exif_transpose` or `save`
reads it.
"""

from functools import lru_cache
from typing import Any

from stoker.transforms.compiler.layout import OPERATION_BYTES
from stoker.transforms.kernels.colour import blend, grey, reorder
from stoker.transforms.kernels.hue import shift_hue
from stoker.transforms.kernels.native import Routine
from stoker.transforms.kernels.padding import pad
from stoker.transforms.operations import Augmentation
from stoker.transforms.program import Program

_WORDS = OPERATION_BYTES // 8
_FROM_A_NEW_IMAGE = Augmentation.BRIGHTNESS, Augmentation.CONTRAST


def may_drop(program: Program) -> bool:
    return program.drops_info or bool(_dropping_kernels(program))


def is_dropped(program: Program, calls: Any, channels: int) -> bool:
    """`calls` were drawn for an image that starts with this many channels."""
    kernels, words = _dropping_kernels(program), calls.view(float)
    for address, first in zip(words[::_WORDS].tolist(), words[1::_WORDS].tolist(), strict=True):
        kernel = kernels.get(address)
        channels = first if kernel is grey else channels
        if (
            kernel in (pad, reorder)
            or (kernel in (grey, shift_hue) and channels == 3)
            or (kernel is blend and first in _FROM_A_NEW_IMAGE)
        ):
            return True
    return program.drops_info


@lru_cache(maxsize=64)
def _dropping_kernels(program: Program) -> dict[float, Routine]:
    """By address. Only the program's own, as a kernel is compiled when its address is asked for."""
    own = {value for step in program.steps for value in step.values}
    return {each.address: each for each in (blend, grey, reorder, shift_hue, pad) if each in own}

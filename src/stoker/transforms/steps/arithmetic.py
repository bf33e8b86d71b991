"""How the installed libraries round, where that depends on their build and on the processor.

Each probe runs once, draws no random number, and is too small to start torch's threads.
"""

import sys
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.fallback import need
from stoker.transforms.kernels.colour import PILLOW, PILLOW_FMA, V1, V2, V2_FMA
from stoker.transforms.program import Form
from stoker.transforms.steps.builder import is_v2


def arithmetic_of(transform: Any, form: Form) -> int:
    """What the colour kernels must reproduce for this transform."""
    if form.container == "pil":
        return pillow_arithmetic()
    if not is_v2(transform):
        return V1
    need(found := _v2_arithmetic(), "this build of torch rounds in an unknown way")
    return found


@cache
def pillow_arithmetic() -> int:
    """Compilers for ARM turn Pillow's `a + b * c` into a fused multiply-add."""
    # In float32 0.99 is a little too large, so 101 - 0.99 * 100 is 2 only with a rounded product.
    blended = Image.blend(Image.new("L", (1, 1), 101), Image.new("L", (1, 1), 1), 0.99)
    return PILLOW if blended.getpixel((0, 0)) == 2 else PILLOW_FMA


@cache
def _v2_arithmetic() -> int:
    """By how `add_(alpha=)` rounds, in its vector loop and in its scalar one. 0 if they differ."""
    values, alpha = np.linspace(1, 2, 202, dtype=np.float32), np.float32(0.587)
    results = {V2: values + values * alpha}
    results[V2_FMA] = (values + values.astype(np.float64) * alpha).astype(np.float32)
    whole, strided = torch.from_numpy(values.copy()), torch.from_numpy(values.repeat(2))[::2]
    for tensor in (whole, strided):
        tensor.add_(torch.from_numpy(values), alpha=float(alpha))
    matches = (k for k, v in results.items() if v.tolist() == whole.tolist() == strided.tolist())
    return next(matches, 0)


@cache
def v2_resizes_bytes(mode: str) -> bool:
    """Whether v2 gives uint8 images to torch as they are. Otherwise it converts them to floats."""
    functional = sys.modules["torchvision.transforms.v2.functional"]
    modes = sys.modules["torchvision.transforms"].InterpolationMode
    image = torch.from_numpy((np.arange(17 * 19) ** 2 % 251).astype(np.uint8)).view(1, 1, 17, 19)
    try:
        native = torch.nn.functional.interpolate(image, (11, 13), mode=mode, antialias=True)
        return torch.equal(functional.resize(image, [11, 13], modes(mode), antialias=True), native)
    except (RuntimeError, ValueError):  # Older versions have no Lanczos filter for tensors.
        return False

"""How the installed Pillow and torch round, where that depends on their build or the processor.

Each probe runs once, draws no random number, and is too small to start torch's threads.
"""

from functools import cache

import numpy as np
import PIL
import torch
from PIL import Image

# Each pass of a resize rounds and clips, so their order shows. Pillow resizes the width first,
# except where the height loses far more pixels, or the image is very tall.
_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
HEIGHT_FIRST_IF_IT_LOSES_MORE = _PILLOW >= (13, 0)
HEIGHT_FIRST_IF_TALL = (12, 2) <= _PILLOW < (13, 0)


@cache
def pillow_uses_fma() -> bool:
    """Compilers for ARM turn Pillow's `a + b * c` into a fused multiply-add."""
    # In float32 0.99 is a little too large, so 101 - 0.99 * 100 is 2 only with a rounded product.
    blended = Image.blend(Image.new("L", (1, 1), 101), Image.new("L", (1, 1), 1), 0.99)
    return blended.getpixel((0, 0)) != 2


@cache
def torch_add_uses_fma() -> bool | None:
    """Whether `add_(alpha=)` rounds once. None if its vector loop and its scalar loop differ."""
    values, alpha = np.linspace(1, 2, 202, dtype=np.float32), np.float32(0.587)
    results = {False: values + values * alpha}
    results[True] = (values + values.astype(np.float64) * alpha).astype(np.float32)
    whole, strided = torch.from_numpy(values.copy()), torch.from_numpy(values.repeat(2))[::2]
    for tensor in (whole, strided):
        tensor.add_(torch.from_numpy(values), alpha=float(alpha))
    matches = (k for k, v in results.items() if v.tolist() == whole.tolist() == strided.tolist())
    return next(matches, None)

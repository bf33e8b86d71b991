"""`NormalizeIntensity(nonzero=True)`, with NumPy to copy the voxels that a mask selects.

torch turns a mask into three int64 coordinates a voxel, once to read and once to write. The
arithmetic stays MONAI's, so the values are the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import NormalizeIntensity
from torch.overrides import TorchFunctionMode

from stoker import spot_checks
from stoker.fallback import Fallback
from stoker.patching.patches import Patch, fetch, on_method
from stoker.reading import is_dense

#: In a smaller image, watching each torch call costs more than is saved.
LEAST_VOXELS = 2**15
_READ, _WRITE = torch.Tensor.__getitem__, torch.Tensor.__setitem__


def patches() -> list[Patch]:
    return on_method(NormalizeIntensity, "__call__", _normalize)


def _normalize(normalize: Callable[..., Any], step: Any, img: Any) -> Any:
    if not (step.nonzero and torch.is_tensor(img) and img.numel() >= LEAST_VOXELS):
        return normalize(step, img)
    with _Masked():
        return normalize(step, img)


class _Masked(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (_READ, _WRITE) and (arrays := _arrays(args)):
            try:
                return _read(args, *arrays) if func == _READ else _write(*arrays)
            except Fallback as reason:
                fetch.resources.tally.fell_back(reason)
        return func(*args, **kwargs or {})


def _arrays(args: Any) -> list[np.ndarray] | None:
    """A float32 image, a mask of its shape, and for a write, a value for each selected voxel."""
    if not all(type(each) in (torch.Tensor, MetaTensor) for each in args):
        return None
    image, mask, *values = plain = [each.as_subclass(torch.Tensor) for each in args]
    is_mask = mask.dtype is torch.bool and mask.shape == image.shape
    is_float = all(each.dtype is torch.float32 for each in (image, *values))
    if not (is_mask and is_float and all(map(is_dense, plain))):
        return None
    arrays = [each.numpy() for each in plain]
    return None if values and values[0].shape != (np.count_nonzero(arrays[1]),) else arrays


def _read(args: Any, image: np.ndarray, mask: np.ndarray) -> torch.Tensor:
    selected = torch.from_numpy(image[mask])
    _check("reading", image, mask, selected.numpy())
    if type(args[0]) is type(args[1]) is torch.Tensor:
        return selected
    return MetaTensor.update_meta([selected.as_subclass(MetaTensor)], _READ, args, {})[0]


def _write(image: np.ndarray, mask: np.ndarray, values: np.ndarray) -> None:
    image[mask] = values
    _check("writing", image, mask, values)


def _check(action: str, image: np.ndarray, mask: np.ndarray, values: np.ndarray) -> None:
    """That these are the values which torch finds under the mask."""
    if spot_checks.is_due(what := f"{action} through a mask"):
        wanted = torch.from_numpy(image)[torch.from_numpy(mask)]
        if wanted.numpy().tobytes() != values.tobytes():
            raise spot_checks.turn_off(what, what, "torch", "other voxels", fetch.resources.tally)

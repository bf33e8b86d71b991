"""An image and its label are resampled on the same grid, which takes longer to make than to use."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from monai.transforms import ResampleToMatchd, Rotated, Spacingd, SpatialResampled
from torch.overrides import TorchFunctionMode

from stoker.patching.pure_calls import fingerprint

_RESAMPLERS = (ResampleToMatchd, Rotated, Spacingd, SpatialResampled)


def shared(steps: Sequence[Any]) -> AbstractContextManager[object]:
    """Only around known steps, none of which edits a grid."""
    repeats = any(type(step) in _RESAMPLERS and len(step.keys) > 1 for step in steps)
    return _LatestGrid() if repeats else nullcontext()


class _LatestGrid(TorchFunctionMode):
    _key: bytes | None = None
    _grid: torch.Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.nn.functional.affine_grid:
            return func(*args, **kwargs or {})
        key = fingerprint((args, kwargs))
        if key is None or key != self._key:
            self._key = self._grid = None  # A grid is six times the size of its volume.
            self._grid, self._key = func(*args, **kwargs or {}), key
        return self._grid

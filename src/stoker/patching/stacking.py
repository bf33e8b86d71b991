"""Lets a `collate_fn` build its large tensors in the loader's buffers, which saves a copy."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from stoker.patching.copying import stack_into
from stoker.reading import Allocate, fresh, is_dense

#: Each torch call costs a few microseconds more meanwhile, so a sample must have this many bytes.
LARGE_BYTES = 64 * 1024
_FIELDS, _DEPTH = 8, 2
_RESIZING = torch.Tensor.resize_, torch.Tensor.resize_as_
#: Beyond the first few, a call of torch's costs as much more as a copy of this many bytes.
FREE_CALLS, BYTES_A_CALL = 32, 16 * 1024


class Stacking:
    """Calls one `collate_fn`, with its large `torch.stack` and `torch.zeros` using `allocate`."""

    def __init__(self, allocate: Allocate) -> None:
        self._allocate, self._pays = allocate, allocate is not fresh

    def __call__(self, collate: Callable[[Any], Any], samples: Any) -> Any:
        if not (self._pays and type(samples) is list and samples and _is_large(samples[0])):
            return collate(samples)
        with _IntoBuffers(self._allocate) as mode:
            batch = collate(samples)
        self._pays = mode.placed_bytes >= (mode.calls - FREE_CALLS) * BYTES_A_CALL
        return batch


def _is_large(value: Any, depth: int = _DEPTH) -> bool:
    kind = type(value)
    if kind is torch.Tensor:
        return value.numel() * value.itemsize >= LARGE_BYTES
    if kind is np.ndarray:
        return value.nbytes >= LARGE_BYTES
    if not depth or kind not in (list, tuple, dict):
        return False
    for field in islice(value.values() if kind is dict else value, _FIELDS):
        if _is_large(field, depth - 1):
            return True
    return False


class _IntoBuffers(TorchFunctionMode):
    """Not a stand-in for `torch.stack`, as subclasses of Tensor ask whether a function is that."""

    def __init__(self, allocate: Allocate) -> None:
        super().__init__()
        self._allocate = allocate
        self.calls = self.placed_bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, made = kwargs or {}, None
        if func is torch.stack and args:
            made = self._stack(*args, **kwargs)
        elif func is torch.zeros and kwargs.keys() <= {"dtype"}:
            made = self._zeros(args, kwargs.get("dtype") or torch.get_default_dtype())
        self.calls += 1
        if made is not None:
            self.placed_bytes += made.nbytes
            return made
        target = args[0] if func in _RESIZING else kwargs.get("out")
        if (
            type(target) is not torch.Tensor
            or not is_dense(target)
            or target.untyped_storage().resizable()
        ):
            return func(*args, **kwargs)
        return _growing(target, lambda: func(*args, **kwargs))

    def _stack(self, tensors: Any, dim: Any = 0, **others: Any) -> torch.Tensor | None:
        if others or type(dim) is not int or dim or not all(map(_is_plain, tensors)) or not tensors:
            return None
        shape, dtype = tensors[0].shape, tensors[0].dtype
        is_even = all(each.shape == shape and each.dtype is dtype for each in tensors)
        if not is_even or tensors[0].nbytes * len(tensors) < LARGE_BYTES:
            return None
        return stack_into(self._allocate((len(tensors), *shape), dtype), tensors)

    def _zeros(self, size: Any, dtype: Any) -> torch.Tensor | None:
        shape = size[0] if len(size) == 1 and isinstance(size[0], tuple | list) else size
        is_usual = type(dtype) is torch.dtype and all(type(n) is int and n > 0 for n in shape)
        if not is_usual or math.prod(shape) < LARGE_BYTES or not torch.zeros(0, dtype=dtype).is_cpu:
            return None
        return self._allocate(tuple(shape), dtype).zero_()


def _growing(target: torch.Tensor, call: Callable[[], Any]) -> Any:
    """A buffer can't grow, so a tensor that must is first given memory of its own."""
    before = target.detach()
    try:
        return call()
    except RuntimeError as error:
        if "not resizable" not in str(error):
            raise
    target.set_(before.clone())  # type: ignore[call-overload]
    return call()


def _is_plain(tensor: Any) -> bool:
    """Contiguous, or an image with its channels moved first. Both give a contiguous stack."""
    if type(tensor) is not torch.Tensor or not is_dense(tensor):
        return False
    return tensor.is_contiguous() or (
        tensor.ndim == 3 and min(tensor.shape) > 1 and tensor.permute(1, 2, 0).is_contiguous()
    )

"""Measures batches and images by their types alone, so that none of the user's code runs."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from stoker.inspection.samples import leaf_values
from stoker.record.fetch_schema import TransformInput
from stoker.record.fetch_stats import FetchTotals

MAX_LEAVES = 20_000


def measure_batch(batch: Any, totals: FetchTotals) -> None:
    """Add the batch's rows, tensors, bytes and pixels an image to `totals`."""
    rows = pixels = frames = 0
    for leaf in islice(leaf_values(batch), MAX_LEAVES):
        totals.objects += 1
        if isinstance(leaf, str | bytes):
            totals.returned_bytes += len(leaf)
        elif _is_dense(leaf):
            totals.tensors += isinstance(leaf, torch.Tensor)
            totals.returned_bytes += leaf.nbytes
            rows = rows or (leaf.shape[0] if leaf.ndim else 0)
            pixels = pixels or (_pixels(leaf.shape[1:]) if leaf.ndim == 4 else 0)
            frames = frames or (_frames(leaf.shape[1:]) if leaf.ndim == 5 else 0)
    totals.weighed += 1
    totals.clip_frames += frames
    totals.rows += rows
    totals.pixels += pixels


def largest_array(batch: Any) -> Any:
    arrays = filter(_is_dense, islice(leaf_values(batch), 16))
    return max(arrays, key=lambda array: array.nbytes, default=None)


def describe_image(values: Iterable[Any]) -> TransformInput | None:
    """The size, type and layout of the first image or array among `values`."""
    for leaf in islice(leaf_values(list(values)), 16):
        if isinstance(leaf, Image):
            shape, dtype, strides, dense = leaf.size[::-1], leaf.mode, None, True
        elif not _is_dense(leaf):
            continue
        elif isinstance(leaf, np.ndarray):
            shape, dtype, dense = leaf.shape, str(leaf.dtype), leaf.flags.c_contiguous
            strides = [stride // leaf.itemsize for stride in leaf.strides]
        else:
            shape, dtype = tuple(leaf.shape), str(leaf.dtype).removeprefix("torch.")
            strides, dense = list(leaf.stride()), leaf.is_contiguous()
        return {
            "shape": list(shape),
            "dtype": dtype,
            "strides": strides,
            "contiguous": dense,
            "pixels": _pixels(shape),
        }
    return None


def _is_dense(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.layout is torch.strided and not value.is_nested
    return isinstance(value, np.ndarray)


def _frames(shape: Sequence[int]) -> int:
    """A clip's length, whether its channels come first or later."""
    return shape[1] if shape[0] in (1, 3) and not {1, 3} & {shape[1], shape[3]} else shape[0]


def _pixels(shape: Iterable[int]) -> int:
    """Height times width, wherever the channels are."""
    sides = sorted(shape)
    return math.prod(sides[-2:]) if len(sides) in (2, 3) else 0

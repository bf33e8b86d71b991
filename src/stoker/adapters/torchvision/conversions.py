"""Translators for conversions, Normalize and RandomErasing."""

from typing import Any

import numpy as np
import torch

from stoker.adapters.torchvision.attributes import (
    number,
    number_range,
    translates,
    with_probability,
)
from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

_TENSORS = ("tensor", "image")


@translates("ToTensor")
def _to_tensor(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container not in _TENSORS, "its input is a tensor already")
    return [ops.ToContainer("tensor"), ops.ToFloat(divisor=255)]


@translates("PILToTensor")
def _pil_to_tensor(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container == "pil", "its input is not a Pillow image")
    return [ops.ToContainer("tensor")]


@translates("ToImage")
def _to_image(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.ToContainer("image")]


@translates("ToPureTensor")
def _to_pure_tensor(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.ToContainer("tensor")] if form.container == "image" else []


@translates("ToPILImage")
def _to_pil_image(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container != "pil" and not form.scaling, "its input is not an array of bytes")
    need(transform.mode in (None, "RGB" if form.channels == 3 else "L"), "it changes the mode")
    return [ops.ToContainer("pil")]


@translates("ToDtype", "ConvertImageDtype")
def _to_dtype(transform: Any, form: Form) -> list[ops.Operation]:
    need(form.container in _TENSORS, "its input is not a tensor")
    if transform.dtype is (torch.float32 if form.scaling else torch.uint8):
        return []
    need(transform.dtype is torch.float32, "it converts to another type than float32")
    if not vision.is_v2(transform):
        return [ops.ToFloat(divisor=255)]
    return [ops.ToFloat(factor=1 / 255 if getattr(transform, "scale", True) else 1)]


@translates("Normalize")
def _normalize(transform: Any, form: Form) -> list[ops.Operation]:
    return [ops.Normalize(_numbers(transform.mean), _numbers(transform.std))]


def _numbers(values: Any) -> tuple[float, ...]:
    items = values.tolist() if isinstance(values, np.ndarray | torch.Tensor) else values
    items = items if isinstance(items, list | tuple) else [items]
    return tuple(number(item.item() if torch.is_tensor(item) else item) for item in items)


@translates("RandomErasing")
def _random_erasing(transform: Any, form: Form) -> list[ops.Operation]:
    value, ratio = transform.value, number_range(transform.ratio)
    need(value is not None and not isinstance(value, str), "it fills with noise")
    need(0 < ratio.low <= ratio.high, "its ratio is unusual")
    values = tuple(map(number, value if isinstance(value, list | tuple) else [value]))
    scale, log_ratio = number_range(transform.scale), number_range(vision.log_ratio(transform))
    return with_probability(transform, ops.Erase(scale, log_ratio, values))

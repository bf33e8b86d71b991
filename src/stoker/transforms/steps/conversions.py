"""Conversions and Normalize. They change only how the output is written."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stoker.fallback import NotKnown, need
from stoker.transforms.program import Form, Scaling
from stoker.transforms.steps.builder import Builder, is_v2, number, translates

TENSORS = ("tensor", "image")


@translates("ToTensor")
def _to_tensor(transform: Any, builder: Builder) -> None:
    need(builder.form.container not in TENSORS, "its input is a tensor already")
    builder.form = Form("tensor", builder.form.channels, Scaling(divisor=255))


@translates("PILToTensor")
def _pil_to_tensor(transform: Any, builder: Builder) -> None:
    need(builder.form.container == "pil", "its input is not a Pillow image")
    builder.form = replace(builder.form, container="tensor")


@translates("ToImage")
def _to_image(transform: Any, builder: Builder) -> None:
    builder.form = replace(builder.form, container="image")


@translates("ToPureTensor")
def _to_pure_tensor(transform: Any, builder: Builder) -> None:
    if builder.form.container == "image":
        builder.form = replace(builder.form, container="tensor")


@translates("ToPILImage")
def _to_pil_image(transform: Any, builder: Builder) -> None:
    form = builder.form
    need(form.container != "pil" and not form.scaling, "its input is not an array of bytes")
    need(transform.mode in (None, "RGB" if form.channels == 3 else "L"), "it changes the mode")
    need(not builder.retouches, "it follows RandomErasing")
    builder.form = replace(form, container="pil")


@translates("ToDtype", "ConvertImageDtype")
def _to_dtype(transform: Any, builder: Builder) -> None:
    form = builder.form
    need(form.container in TENSORS, "its input is not a tensor")
    if transform.dtype is (torch.float32 if form.scaling else torch.uint8):
        return
    need(transform.dtype is torch.float32, "it converts to another type than float32")
    need(not builder.retouches, "it follows RandomErasing")
    if not is_v2(transform):
        builder.form = Form("tensor", form.channels, Scaling(divisor=255))
    else:
        factor = 1 / 255 if getattr(transform, "scale", True) else 1
        builder.form = replace(form, scaling=Scaling(factor=factor))


@translates("Normalize")
def _normalize(transform: Any, builder: Builder) -> None:
    form, scaling = builder.form, builder.form.scaling
    need(not builder.retouches, "it follows RandomErasing")
    if scaling is None or scaling.mean is not None:
        raise NotKnown("its input is not freshly converted from bytes")
    mean, deviation = (_per_channel(v, form.channels) for v in (transform.mean, transform.std))
    need(all(deviation), "it divides by zero")
    builder.form = replace(form, scaling=replace(scaling, mean=mean, deviation=deviation))


def _per_channel(values: Any, channels: int) -> tuple[float, ...]:
    items = values.tolist() if isinstance(values, np.ndarray | torch.Tensor) else values
    items = items if isinstance(items, list | tuple) else [items]
    need(len(items) in (1, channels), "it has another number of channels")
    numbers = [number(item.item() if torch.is_tensor(item) else item) for item in items]
    return tuple(float(np.float32(value)) for value in numbers * channels)[:channels]

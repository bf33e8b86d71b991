"""The fields of a sample, and which of them may be measured in its images' pixels."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch

from stoker.storage import sizes
from stoker.storage.samples import arrays, containers

#: Width and height.
Size = tuple[int, int]

_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
#: Text that is only numbers, as Pascal VOC's is, or that holds a list of them, as JSON does.
_NUMBERS_IN_TEXT = re.compile(
    rf"^\s*{_NUMBER}(?:[\s,;]+{_NUMBER})*\s*$|[\[(]\s*{_NUMBER}(?:\s*,\s*{_NUMBER})+|^\s*[{{<].*",
    re.DOTALL,
)
_SIZE_NAME = re.compile(
    r"box|point|landmark|polygon|area|width|height|size|radius|diameter|cent(er|re)|coord|focal"
)
_LABEL_NAME = re.compile(
    r"(.*_)?(label|class|cls|category|target|id|idx|index|weight|score|name|path|key)_*"
)
#: An array with two sides longer than this is a map of the image, even at a lower resolution.
_SHORTEST_MAP_SIDE = 16


@dataclass(frozen=True)
class SampleField:
    #: As the user would spell it: `sample[1]['boxes']`.
    name: str
    #: The nearest name above it, in lower case.
    key: str
    value: Any


def of(value: Any, name: str = "sample", key: str = "", depth: int = 0) -> Iterator[SampleField]:
    if type(value) in (list, tuple) and (numbers := arrays.from_list(value)) is not None:
        value = numbers
    is_entered = isinstance(value, list | tuple | dict) and depth <= sizes.MAX_DEPTH
    if not is_entered or not (parts := containers.split(value)):
        yield SampleField(name, key, value)
        return
    header, children = parts
    for own, child in zip(containers.keys_of(header, len(children)), children, strict=True):
        nearest = own.lower() if isinstance(own, str) else key
        yield from of(child, f"{name}[{own!r}]", nearest, depth + 1)


def canvas_of(value: Any) -> Size | None:
    """The size of the image that a torchvision mask, boxes or points belong to."""
    if not type(value).__module__.startswith("torchvision.tv_tensors"):
        return None
    canvas = value.shape[-2:] if type(value).__name__ == "Mask" else vars(value).get("canvas_size")
    return (canvas[1], canvas[0]) if canvas else None


def first_in_pixels(
    found: Sequence[SampleField], image_sizes: Collection[Size]
) -> SampleField | None:
    """The first field that may depend on the images' size, and that can't be scaled with them.

    These don't depend on it: text, fractions, flags, a label for each object, single numbers that
    are named as labels, and one other number, as a position takes two.
    """
    objects = {len(field.value) for field in found if canvas_of(field.value)}
    unnamed = []
    for field in found:
        if canvas := canvas_of(field.value):
            if canvas not in image_sizes:
                return field
            continue
        numbers = _numbers_in(field.value)
        if _is_map(numbers.shape, image_sizes):
            return field
        if not (np.abs(numbers) > 1).any():
            continue
        if _SIZE_NAME.search(field.key):
            return field
        if numbers.ndim == 1 and numbers.dtype.kind in "iu" and len(numbers) in objects:
            continue
        if numbers.size > 1:
            return field
        if not (_LABEL_NAME.fullmatch(field.key) and field.name.endswith("']")):
            unnamed.append(field)
    return unnamed[0] if len(unnamed) > 1 else None


def _is_map(shape: tuple[int, ...], image_sizes: Collection[Size]) -> bool:
    sides = set(zip(shape[1:], shape, strict=False))
    is_flat = any(width * height in shape for width, height in image_sizes)
    return is_flat or any(min(size) > _SHORTEST_MAP_SIDE or size in image_sizes for size in sides)


def _numbers_in(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        plain = value.detach().as_subclass(torch.Tensor)
        value = (plain.float() if plain.is_floating_point() else plain).numpy(force=True)
    if isinstance(value, bytes):
        value = value.decode("ascii") if value.isascii() else ""
    if isinstance(value, str):
        text = " ".join(_NUMBERS_IN_TEXT.findall(value))
        return np.array(re.findall(_NUMBER, text), float)
    if not isinstance(value, Number | np.ndarray | np.generic):
        return np.empty(0)
    array = np.asarray(value)
    if array.dtype.names:
        return np.concatenate([_numbers_in(array[name]).ravel() for name in array.dtype.names])
    return array if array.dtype.kind in "biufc" else np.empty(0)

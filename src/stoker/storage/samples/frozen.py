"""A sample as a tree of copies, safe from a dataset that reuses its buffers, and as JSON."""

import hashlib
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.errors import StokerError
from stoker.storage import sizes
from stoker.storage.blocks import raw
from stoker.storage.samples import arrays, containers, images
from stoker.storage.samples.arrays import FrozenArray
from stoker.storage.samples.images import EncodedImage
from stoker.storage.samples.shrinking import Shrinker

_SCALARS = {type(None), bool, int, float}
_ARRAY_TYPES = (np.ndarray, np.memmap)


@dataclass(slots=True)
class FrozenContainer:
    header: containers.Header
    #: An array, for a long list of numbers of one type.
    children: Any


class Freezer:
    """Copies one sample, and counts its bytes and its values."""

    def __init__(self, opened: list[str | bytes], shrinker: Shrinker | None = None) -> None:
        self.opened, self.shrinker = opened, shrinker
        self.n_bytes = self.n_values = self.n_numbers = 0

    def freeze(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self.n_values += 1
        if kind in _SCALARS:
            self.n_bytes += 8
            self.n_numbers += 1
            return value
        if kind is str or kind is bytes:
            self.n_bytes += len(value)
            return value
        if kind is torch.Tensor and is_dense(value):
            return self._counted(arrays.from_tensor(value))
        if (kind in _ARRAY_TYPES or isinstance(value, np.generic)) and not value.dtype.hasobject:
            return self._counted(arrays.from_numpy(value))
        is_long = kind is list and len(value) > sizes.MAX_POSITIONS
        if is_long and (numbers := arrays.from_list(value)) is not None:
            self.n_bytes += numbers.nbytes
            return FrozenContainer(["list"], numbers)
        if kind is list and set(map(type, value)) <= _SCALARS:
            self.n_bytes += 8 * len(value)
            return FrozenContainer(["list"], value.copy())
        if isinstance(value, EncodedImage | Image.Image):
            value = self._image(value)
        elif self.shrinker:
            value = self.shrinker.annotation(value)
        if isinstance(value, EncodedImage):
            self.n_bytes += len(value.data)
            return value
        if depth > sizes.MAX_DEPTH:
            raise StokerError(f"it is nested more than {sizes.MAX_DEPTH} deep")
        header, children = containers.split(value) or _refuse(value)
        return FrozenContainer(header, [self.freeze(child, depth + 1) for child in children])

    def _counted(self, numbers: FrozenArray) -> FrozenArray:
        self.n_bytes += numbers.stored.nbytes
        self.n_numbers += 1
        return numbers

    def _image(self, given: EncodedImage | Image.Image) -> EncodedImage | Image.Image:
        file = images.as_encoded(given, self.opened) if isinstance(given, Image.Image) else None
        return self.shrinker.image(given, file or given) if self.shrinker else file or given


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def _refuse(value: Any) -> Any:
    name = type(value).__name__
    if isinstance(value, torch.Tensor | np.ndarray):
        name += f" ({getattr(value, 'layout', value.dtype)})"
    raise StokerError(
        f"it holds a {name}, which can't be stored without pickle. Return dense tensors, arrays, "
        "numbers, strings, bytes and images, in tuples, lists and dicts with str or int keys"
    )


def to_json(value: Any) -> bytes:
    """Whatever JSON has no word for is an object with the key "$"."""
    return json.dumps(_tagged(value), separators=(",", ":")).encode()


def from_json(data: bytes) -> Any:
    """The original value, not its frozen form."""
    return json.loads(data, object_hook=_untagged)


def digest(value: Any) -> str:
    total, pending = hashlib.sha256(), [value]
    while pending:
        match part := pending.pop():
            case FrozenContainer(header, np.ndarray() as numbers):
                part = FrozenArray("numbers", numbers.dtype.name, numbers)
            case FrozenContainer(header, children):
                pending += children
                part = (header, len(children))
        if isinstance(part, FrozenArray):
            total.update(raw(part.stored).data)
            part = (part.type, part.dtype, part.stored.shape)
        elif isinstance(part, EncodedImage):
            total.update(part.data)
            part = part.mode
        total.update(ascii(part).encode())
    return total.hexdigest()[:16]


def _tagged(value: Any) -> Any:
    match value:
        case FrozenContainer(["list"], np.ndarray() as numbers):
            return numbers.tolist()
        case FrozenContainer(["list"], children):
            return [_tagged(child) for child in children]
        case FrozenContainer(["dict", *keys], children) if all(
            type(k) is str and k != "$" for k in keys
        ):
            return dict(zip(keys, map(_tagged, children), strict=True))
        case FrozenContainer(header, children):
            return {"$": header, "items": [_tagged(child) for child in children]}
        case FrozenArray(kind, dtype, stored):
            header, data = [kind, dtype, *stored.shape], stored.tobytes()
        case EncodedImage(data, mode, converted):
            header = ["image", mode if converted else None]
        case bytes(data):
            header = ["bytes"]
        case _:
            return value
    return {"$": header, "base64": b64encode(data).decode()}


def _untagged(fields: dict[str, Any]) -> Any:
    if "$" not in fields:
        return fields
    if "items" in fields:
        return containers.join(fields["$"], fields["items"])
    data = b64decode(fields["base64"])
    match fields["$"]:
        case ["image", mode]:
            return images.decode(data, mode)
        case [kind, dtype, *shape]:
            stored = np.frombuffer(data, arrays.stored_dtype(dtype)).reshape(shape).copy()
            value = arrays.restored(kind, dtype, stored)
            return value[()] if kind == "scalar" else value
    return data

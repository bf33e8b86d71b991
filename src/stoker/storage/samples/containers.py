"""Values that hold other values: each splits into a header and children, and is joined again.

A header is a list of plain JSON values that starts with a type's name. Joining imports nothing
that a header names, and calls no code of the user's.
"""

import sys
from collections import OrderedDict, namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.errors import require
from stoker.storage.samples import scalars

Header = list[Any]
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_TV_TENSORS = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
_TV_ATTRIBUTES = ("format", "canvas_size", "clamping_mode")


def split(value: Any) -> tuple[Header, Sequence[Any]] | None:
    kind = type(value)
    if kind is tuple or kind is list:
        return [kind.__name__], value
    if kind is dict or kind is OrderedDict:
        if all(type(key) in (str, int) for key in value):
            return [kind.__name__, *value], list(value.values())
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        return ["namedtuple", kind.__module__, kind.__name__, *kind._fields], value
    elif isinstance(value, Image.Image):
        extras = [value.getpalette(None), value.palette.mode] if value.palette else [None, None]
        extras.append(value.info.get("transparency"))
        return ["pillow", value.mode], [
            np.asarray(value),
            *(extras if extras != [None] * 3 else []),
        ]
    elif kind.__module__.startswith("torchvision.tv_tensors") and kind.__name__ in _TV_TENSORS:
        own = {name: getattr(value, name) for name in _TV_ATTRIBUTES if hasattr(value, name)}
        children = [own[name].name if name == "format" else own[name] for name in own]
        return ["tv_tensor", kind.__name__, *own], [value.as_subclass(torch.Tensor), *children]
    elif scalar := scalars.split(value):
        return [scalar[0]], scalar[1]
    return None


def join(header: Header, children: Sequence[Any]) -> Any:
    match header:
        case ["tuple"]:
            return tuple(children)
        case ["list"]:
            return list(children)
        case [name, *keys] if name in _MAPPINGS:
            return _MAPPINGS[name](zip(keys, children, strict=True))
        case ["namedtuple", module, name, *fields]:
            return tuple.__new__(_named_tuple(module, name, tuple(fields)), children)
        case ["pillow", mode]:
            return _image(mode, *children)
        case ["tv_tensor", name, *keys] if name in _TV_TENSORS:
            kind = getattr(require("torchvision.tv_tensors", "vision"), name)
            return kind(children[0], **dict(zip(keys, children[1:], strict=True)))
        case [name] if name in scalars.JOINERS:
            return scalars.JOINERS[name](*children)
    raise ValueError(f"unknown container {header!r}")


def keys_of(header: Header, count: int) -> Sequence[str | int]:
    """What users call each child. The empty name is the container's own."""
    match header:
        case [name, *keys] if name in _MAPPINGS:
            return keys
        case ["namedtuple", _, _, *fields]:
            return fields
        case ["pillow", _]:
            return ["", "palette", "palette_mode", "transparency"][:count]
        case ["tv_tensor", _, *keys]:
            return ["", *keys]
    return range(count)


def _image(
    mode: str,
    pixels: np.ndarray,
    palette: list[int] | None = None,
    palette_mode: str = "RGB",
    transparency: Any = None,
) -> Image.Image:
    layout = "1;8" if mode == "1" else mode
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes(), "raw", layout)
    if palette is not None:
        image.putpalette(palette, palette_mode)
    if transparency is not None:
        image.info["transparency"] = transparency
    return image


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """The user's class if it is already imported, or else one that looks the same."""
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    if is_tuple and getattr(kind, "_fields", None) == fields:
        return kind
    return _look_alike(module, name, fields)


@cache
def _look_alike(module: str, name: str, fields: tuple[str, ...]) -> Any:
    kind: Any = namedtuple(name, fields, rename=True, module=module)  # type: ignore[misc]
    # It can't be imported by name, yet it has to pass between processes.
    header = ["namedtuple", module, name, *fields]
    kind.__reduce__ = lambda self: (join, (header, tuple(self)))  # type: ignore
    return kind

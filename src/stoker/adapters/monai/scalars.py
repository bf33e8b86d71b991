"""The immutable values in MONAI's metadata, to JSON and back. Reading them runs no code."""

import enum
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.utils import enums

from stoker.fallback import Fallback

#: JSON gives these back as they were.
PLAIN = frozenset({type(None), bool, int, float, str})
_ENUMS = {name: kind for name, kind in vars(enums).items() if isinstance(kind, enum.EnumType)}
_TORCH_DTYPES = {str(each): each for each in vars(torch).values() if type(each) is torch.dtype}
_PATH = type(Path())
_BUILDERS: dict[str, Callable[..., Any]] = {
    "enum": lambda kind, name: _ENUMS[kind][name],
    "scalar": lambda dtype, data: np.frombuffer(bytes.fromhex(data), dtype)[0],
    "text": np.str_,
    "size": torch.Size,
    "torch dtype": _TORCH_DTYPES.__getitem__,
    "dtype": np.dtype,
    "scalar type": lambda name: np.dtype(name).type,
    "bytes": bytes.fromhex,
    "path": _PATH,
}


def described(value: Any) -> list[Any]:
    """A tag, and then the arguments of its builder."""
    kind = type(value)
    if _ENUMS.get(kind.__name__) is kind:
        return ["enum", kind.__name__, value.name]
    if kind is np.str_:
        return ["text", str(value)]
    if isinstance(value, np.number | np.bool_):
        return ["scalar", value.dtype.str, value.tobytes().hex()]
    if kind is torch.Size:
        return ["size", list(value)]
    if kind is torch.dtype:
        return ["torch dtype", str(value)]
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return ["dtype", value.str]
    if kind is type and issubclass(value, np.number | np.bool_):
        return ["scalar type", np.dtype(value).char]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is _PATH:
        return ["path", str(value)]
    raise Fallback(f"a sample holds a {kind.__name__}")


def built(tag: str, *arguments: Any) -> Any:
    return _BUILDERS[tag](*arguments)

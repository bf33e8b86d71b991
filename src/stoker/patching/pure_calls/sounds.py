"""Decoded sound in its narrowest form. Most files have 16-bit samples, and decoders give floats."""

from typing import Any

import numpy as np
import torch

from stoker.cache import values

_STEP = 2.0**-15
#: This many samples from the middle are tried first, so that other sound costs next to nothing.
_TRIED = 64
#: The rest are checked in pieces that stay in the CPU's cache.
_PIECE = 2**15
_FLOATS = {torch.float32: "f4", np.dtype("f4"): "f4", np.dtype("f8"): "f8"}


def pack(sound: tuple[Any, Any]) -> tuple[Any, ...]:
    """For samples and their rate. They stay as they are unless 16 bits hold each one exactly."""
    samples, rate = sound
    is_writeable = torch.is_tensor(samples) or samples.flags.writeable
    if samples.dtype not in _FLOATS or values.dense(samples) is not samples or not is_writeable:
        return sound
    flat = _flat(samples)
    narrow, middle = np.empty(flat.size, np.int16), flat.size // 2
    parts = [
        slice(middle, middle + _TRIED),
        *(slice(n, n + _PIECE) for n in range(0, flat.size, _PIECE)),
    ]
    if not all(_narrowed(flat[part], narrow[part]) for part in parts):
        return sound
    shape, dtype, strides = values.layout_of(samples)
    return narrow, rate, shape, None if torch.is_tensor(samples) else dtype, strides


def unpack(stored: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(stored) == 2:
        return stored
    narrow, rate, shape, dtype, strides = stored
    samples = values.blank(shape, dtype or torch.float32, strides)
    _widen(narrow, _flat(samples))
    return samples, rate


def _flat(samples: Any) -> np.ndarray:
    return np.frombuffer(values.bytes_of(samples), _FLOATS[samples.dtype])


def _narrowed(wide: np.ndarray, narrow: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        narrow[:] = again = wide * (1 / _STEP)
    _widen(narrow, again)
    return again.tobytes() == wide.tobytes()


def _widen(narrow: np.ndarray, wide: np.ndarray) -> None:
    np.multiply(narrow, wide.dtype.type(_STEP), out=wide)

"""Tells whether a native tokenizer still has the same model, which its library doesn't say.

Each look at `Tokenizer.model` gives a new Python object, whose first field points at the model.
"""

import ctypes
import sys
from functools import cache
from typing import Any

_FIRST_FIELD = object.__basicsize__


def is_same_model(one: Any, other: Any) -> bool:
    """False too if that can't be told. Both are alive, so an address can't have been used again."""
    address = _address(one) if _shows_models() else None
    return address is not None and address == _address(other)


def _address(model: Any) -> int | None:
    """The field lies inside the object, and is only compared, never followed."""
    if type(model).__basicsize__ < _FIRST_FIELD + ctypes.sizeof(ctypes.c_void_p):
        return None
    return ctypes.c_void_p.from_address(id(model) + _FIRST_FIELD).value


@cache
def _shows_models() -> bool:
    """The self-check."""
    from tokenizers import Tokenizer, models

    if sys.implementation.name != "cpython":
        return False
    tokenizer = Tokenizer(models.BPE())
    first, again = tokenizer.model, tokenizer.model
    tokenizer.model = models.BPE()
    other = tokenizer.model
    return _address(first) == _address(again) != _address(other)

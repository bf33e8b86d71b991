"""Makes an error say which sample it is about."""

import reprlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from stoker.inspection.sample_paths import sample_path

#: Where exceptions keep the text that they show, if not in `args`.
TEXT_ATTRIBUTES = ("strerror", "reason", "msg", "message")
SHOWN_KEYS = 8


def plain_key(key: Any) -> Any:
    return key.item() if isinstance(key, np.generic | torch.Tensor) and key.ndim == 0 else key


def name_sample(dataset: Any, key: Any) -> str:
    path = sample_path(dataset, key)
    key = plain_key(key)
    shown = repr(key) if isinstance(key, str) else reprlib.repr(key)
    return f"index {shown}" + (f" ({path})" if path else "")


def name_batch(dataset: Any, keys: Sequence[Any]) -> str:
    keys = list(keys)
    names = ", ".join(name_sample(dataset, key) for key in keys[:SHOWN_KEYS])
    more = f" and {len(keys) - SHOWN_KEYS} more" if len(keys) > SHOWN_KEYS else ""
    return f"the batch of {names}{more}"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def located(error: BaseException, where: str) -> BaseException:
    """The same error with `where` in its message.

    StopIteration would end the epoch, so not that.
    """
    if isinstance(error, StopIteration):
        stopped = RuntimeError(f"StopIteration was raised at {where}, before the epoch's end")
        stopped.__cause__ = error
        return stopped
    suffix = f"[at {where}]"
    edits: list[tuple[str, Any]] = [
        (name, f"{text} {suffix}")
        for name in TEXT_ATTRIBUTES
        if isinstance(text := getattr(error, name, None), str)
    ]
    if len(error.args) > 1:
        edits.append(("args", (*error.args, suffix)))
    else:
        edits.append(("args", (" ".join([*map(str, error.args), suffix]),)))
    for name, value in edits:
        before, shown = getattr(error, name), str(error)
        with suppress(AttributeError):
            setattr(error, name, value)
            if str(error) != shown:
                return error
            setattr(error, name, before)
    error.add_note(f"Raised at {where}.")
    return error

"""What a reader of whole batches takes and gives."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

_CPU = torch.device("cpu")
Rows = NDArray[np.int64]
#: Gives a contiguous tensor to fill, whose storage covers only itself. Safe on any thread.
Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
#: Makes a collated batch, or one field of it, with no user code; or a `Pending` one if it draws.
#: Rows are not negative, and several threads may read at once. It raises `Fallback` for rows that
#: it doesn't cover. After any exception the engine fetches that batch the ordinary way, which
#: gives the right data or raises the user's own error.
Reader = Callable[[Rows], Any]


class _Waits(threading.local):
    #: How long this thread's readers have waited for slow storage, in all.
    seconds = 0.0


waits = _Waits()


def fresh(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=_CPU)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor is no more than its bytes, dtype, shape and strides."""
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
    )


class Pending(NamedTuple):
    """A batch, or a part of one, that waits for its random draws. They are made in sample order."""

    #: Draws for this many more samples, from a copy of a generator's state.
    draw: Callable[[int, torch.Tensor], None]
    #: Gives the value, once all have been drawn for.
    finish: Callable[[], Any]


def finished(value: Any) -> Any:
    return value.finish() if type(value) is Pending else value


def assembled(build: Callable[[list[Any]], Any], fields: list[Any]) -> Any:
    """`build(fields)`, put off if one of the fields is pending."""
    for each in fields:
        if type(each) is Pending:
            return Pending(each.draw, lambda: build(list(map(finished, fields))))
    return build(fields)

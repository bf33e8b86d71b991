"""Lets kernels draw from one of torch's generators.

Note [Never rewind]. Kernels draw on a copy of the generator's state, and count the words that they
use. The generator is then advanced by that many words, through torch. The copy is never written
back, which would undo the draws that another thread has made meanwhile.
"""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import torch

from stoker.compat import generator as layout
from stoker.reading import Pending

T = TypeVar("T")
_CPU = torch.device("cpu")
#: Keeps two of stoker's threads from drawing the same words.
_lock = threading.Lock()


def drawn(
    generator: torch.Generator, draw: Callable[[torch.Tensor], Any], finish: Callable[[], T]
) -> T:
    """Call `draw` with a state, and then `finish`. If either raises, global draws are undone."""
    if generator is not torch.default_generator:  # It is this thread's own.
        draw(state := generator.get_state())
        generator.set_state(state)
        return finish()
    with _lock:
        before, state = generator.get_state(), generator.get_state()
        used = layout.word_counter(state)
        used.value = 0
        draw(state)
        _scratch(used.value).random_(generator=generator)
    try:
        return finish()
    except BaseException:
        if layout.same_place(generator.get_state(), state):
            generator.set_state(before)
        raise


@lru_cache(maxsize=64)
def _scratch(words: int) -> torch.Tensor:
    """An inference tensor could not be written to later."""
    with torch.inference_mode(False):
        return torch.empty(words, dtype=torch.int32, device=_CPU)


def completed(batch: Any, samples: int, generator: torch.Generator) -> Any:
    """What a reader gave, with its draws made."""
    if type(batch) is not Pending:
        return batch
    return drawn(generator, lambda state: batch.draw(samples, state), batch.finish)


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)

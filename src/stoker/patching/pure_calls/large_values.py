"""State that is too large to hash for each call, such as a dataset's list of paths.

It is hashed whole once in each epoch. Each call checks that it is the same object and of the same
length, and hashes the items at the call's own arguments, as `paths[index]`. What is passed as an
argument may be one sample's data, so it is hashed again until it has stayed the same for a while.
"""

import mmap
import os
import pickle
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128_digest

from stoker.cache.keys import key_of_file
from stoker.patching.patches import fetch
from stoker.patching.pure_calls.classes import Unsure

LARGE_ITEMS, LARGE_BYTES = 256, 2**20
#: Pickling takes far longer than hashing.
LARGE_PICKLE_BYTES = 2**14
#: It keeps its values alive, and a program may make new ones all through an epoch.
MAX_REMEMBERED = 256
#: How often in a row that is. A call looks before and after it runs.
STEADY_LOOKS = 4
_CONTAINERS = (list, tuple, dict, set, frozenset)


def current_epoch() -> tuple[Any, int]:
    """Changes with each `iter()`, which plans anew, and with each epoch of a persistent worker.

    Each plan has resources of its own. They compare by value, so a plan is told by their id, and
    by a reference that dies before that id can be used again.
    """
    resources = fetch.resources
    return (id(resources), weakref.ref(resources)), resources.cache.epochs if resources.cache else 0


class _Memory:
    def __init__(self, epoch: Any = None) -> None:
        self.epoch = epoch
        #: By id and length: the value, so that its id is not used again, what was read of it, and
        #: how often in a row.
        self.found: dict[tuple[int, int], tuple[Any, Any, int]] = {}


def _found() -> dict[tuple[int, int], tuple[Any, Any, int]]:
    """It goes with the loader, and keeps nothing alive after that."""
    cache, epoch = fetch.resources.cache, current_epoch()
    memory = _memories.get(cache)
    if memory is None or memory.epoch != epoch or len(memory.found) > MAX_REMEMBERED:
        memory = _memories[cache] = _Memory(epoch)
    return memory.found


_memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()


def is_large(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return getattr(value, "is_sparse", False) or value.nbytes > LARGE_BYTES
    return type(value) in _CONTAINERS and len(value) > LARGE_ITEMS


def remembered(value: Any, read: Callable[[], tuple[Any, bool]], is_argument: bool) -> Any:
    """`read` gives the value's state, and whether that is worth remembering."""
    found, name = _found(), _name_of(value)
    _, before, looks = found.get(name, (None, None, 0))
    if looks >= (STEADY_LOOKS if is_argument else 1):
        return before
    state, is_costly = read()
    if is_costly:
        found[name] = value, state, looks + 1 if state == before else 1
    return state


def items_at(value: Any, indices: list[Any]) -> list[Any]:
    """Those that a function with these arguments is most likely to read."""
    if type(value) is dict:
        return [value.get(index) for index in indices]
    if not (
        type(value) in (list, tuple) or (type(value) in (np.ndarray, torch.Tensor) and value.ndim)
    ):
        return []
    numbers = (int(index) for index in indices if not isinstance(index, str))
    return [value[number] for number in numbers if -len(value) <= number < len(value)]


def pickled(value: Any, is_argument: bool) -> bytes | None:
    """A digest of an object that only its own pickle can describe. None if it has none."""

    def read() -> tuple[bytes | None, bool]:
        try:
            data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except Exception:  # Pickling runs the value's own code.
            return None, False
        return xxh3_128_digest(data), len(data) > LARGE_PICKLE_BYTES

    return remembered(value, read, is_argument)


def array_state(array: Any, is_argument: bool) -> Any:
    """For `describe`. An array that maps a file is known by that file, and is not read."""
    base = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    if isinstance(base, np.memmap) and isinstance(base.base, mmap.mmap) and base.mode == "r":
        with suppress(OSError, TypeError):
            if file := key_of_file(os.stat(base.filename)):  # type: ignore[arg-type]
                start = base.offset + array.ctypes.data - base.ctypes.data
                return "mapped", file, start, array.dtype.descr, array.shape, array.strides
    if type(array) is np.ndarray and array.dtype.kind not in "OVT":
        return NotImplemented
    if array.dtype.kind in "OVT":
        return "objects", array.dtype.descr, array.tolist()
    if type(array) is np.memmap:
        return (np.asarray(array),)
    return pickled(array, is_argument) or _unsure()


def _unsure() -> Any:
    raise Unsure


def _name_of(value: Any) -> tuple[int, int]:
    return id(value), len(value) if type(value) in _CONTAINERS else 0

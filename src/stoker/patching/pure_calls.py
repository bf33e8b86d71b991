"""Calls that decode a file, served from the cache."""

import enum
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from stoker.cache import plain_values, values, versions
from stoker.cache.budget import COPYING_BYTES_A_SECOND
from stoker.cache.client import Cache
from stoker.cache.disk import NewEntry, size_of
from stoker.cache.keys import key_of_bytes, key_of_file, pillow_settings
from stoker.fallback import Event
from stoker.patching.patches import fetch, suspended

_RESULTS = {"ndarray", "Tensor", "DataFrame", "tuple", "dict"}


def serve(call: Any, decode: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The stand-in for an adapter's `PureCall`."""
    is_pure = _is_setting((*args[1:], *kwargs.values())) and not any(map(kwargs.get, call.unless))
    key = None
    if args and is_pure and (call.positional or len(args) == 1):
        key = _key_of(args[0], call.takes_bytes)
    if key is None:
        return decode(*args, **kwargs)
    how = call.path, args[1:], kwargs, pillow_settings(), torch.get_default_dtype()
    return once(key + repr(how).encode(), partial(decode, *args, **kwargs), call.path)


def once(key: bytes | None, decode: Callable[[], Any], library: str = "") -> Any:
    """What `decode` gives, from the cache if it has been there before.

    It goes to the disk too if `library`, or a name in it, says whose version it depends on.
    """
    cache = fetch.resources.cache
    if cache is None or key is None:
        return decode()
    if (found := values.get(cache, key)) is not values.MISSING:
        fetch.resources.tally[Event.CACHE_HIT] += 1
        return found
    version = versions.of_library(library.partition(".")[0]) if cache.disk else None
    if version and (found := _from_disk(cache, key, version)) is not values.MISSING:
        return found
    start = time.perf_counter()
    with suspended():  # One decoder may call another.
        result = decode()
    seconds = time.perf_counter() - start
    if type(result).__name__ in _RESULTS and cache.wants(key):
        parts = values.serialized(result)
        if sum(map(len, parts)) < seconds * COPYING_BYTES_A_SECOND:
            values.put(cache, key, parts)
    if version and type(result).__name__ in _RESULTS and cache.disk_wants(key):
        _to_disk(cache, key, version, result, seconds)
    return result


def _from_disk(cache: Cache, key: bytes, version: bytes) -> Any:
    tally = fetch.resources.tally
    if not (hit := cache.disk and cache.disk.get(key, version, tally)):
        return values.MISSING
    result = plain_values.deserialized(hit.data)
    tally[Event.DISK_HIT] += 1
    if hit.again and cache.wants(key, len(hit.data)):
        values.put(cache, key, values.serialized(result))
    return result


def _to_disk(cache: Cache, key: bytes, version: bytes, result: Any, seconds: float) -> None:
    disk, parts = cache.disk, plain_values.serialized(result)
    if disk and parts and disk.pays(size_of(parts), seconds):
        disk.write([NewEntry(disk.path_of(key, version), parts, 0, seconds)], fetch.resources.tally)


def _is_setting(value: Any) -> bool:
    """Whether the value's `repr` tells it from any other, and using it runs no user code."""
    if type(value) in (tuple, list):
        return all(map(_is_setting, value))
    if isinstance(value, type):
        return value in (int, float, str) or issubclass(value, np.generic)
    return value is None or isinstance(value, int | float | str | enum.Enum | np.dtype)


def _key_of(source: Any, takes_bytes: bool) -> bytes | None:
    if isinstance(source, str | os.PathLike):
        try:
            return key_of_file(os.stat(source))
        except (OSError, ValueError):
            return None
    if type(source) is torch.Tensor and source.is_cpu and source.dtype is torch.uint8:
        source = source.numpy()
    is_bytes = type(source) is np.ndarray and source.dtype == np.uint8 and source.ndim == 1
    return key_of_bytes(source) if takes_bytes and is_bytes and source.flags.c_contiguous else None

"""Results of pure calls, on their way into and out of memory and the disk."""

from collections.abc import Callable
from typing import Any

from stoker.cache import plain_values, values, versions
from stoker.cache.client import Cache
from stoker.cache.disk import NewEntry, size_of
from stoker.fallback import Event
from stoker.patching.patches import fetch


def version_of(cache: Cache, name: str) -> bytes | None:
    """That of the library that `name` starts with. None if its results stay off the disk."""
    return versions.of_library(name.partition(".")[0]) if cache.disk else None


def find(
    cache: Cache, key: bytes, version: bytes | None, is_current: Callable[[Any], bool] | None = None
) -> Any:
    """A fresh copy, or `values.MISSING`. `is_current` may refuse what is found in memory."""
    tally = fetch.resources.tally
    if (found := values.get(cache, key)) is not values.MISSING:
        if is_current and not is_current(found):
            return values.MISSING
        tally[Event.CACHE_HIT] += 1
    elif version and cache.disk and (hit := cache.disk.get(key, version, tally)):
        found = plain_values.deserialized(hit.data)
        tally[Event.DISK_HIT] += 1
        is_wanted = hit.again and cache.wants(key, len(hit.data), hit.seconds)
        if is_wanted and (parts := values.serialized_exactly(found)):
            values.put(cache, key, parts, hit.seconds)
    return found


def is_wanted(cache: Cache, key: bytes, version: bytes | None) -> bool:
    return cache.wants(key) or (bool(version) and cache.disk_wants(key))


def store(
    cache: Cache,
    key: bytes,
    version: bytes | None,
    result: Any,
    seconds: float,
    pays: Callable[[int | None], bool],
) -> bool:
    """Whether it was stored anywhere. `pays` is given its size, or None if it has no copy."""
    if result is None:  # `cv2.imread` reports a failure so, and that may pass.
        return False
    on_disk = bool(version) and cache.disk_wants(key)
    parts = values.serialized_exactly(result)
    if not pays(None if parts is None else size_of(parts)) or parts is None:
        return False
    in_memory = values.put(cache, key, parts, seconds)
    return (on_disk and _to_disk(cache, key, version or b"", result, seconds)) or in_memory


def _to_disk(cache: Cache, key: bytes, version: bytes, result: Any, seconds: float) -> bool:
    disk, parts = cache.disk, plain_values.serialized(result)
    if not (disk and parts and disk.pays(size_of(parts), seconds)):
        return False
    disk.write([NewEntry(disk.path_of(key, version), parts, 0, seconds)], fetch.resources.tally)
    return True

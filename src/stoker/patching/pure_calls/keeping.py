"""Looks a call up, and makes and stores its result if it is not there."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from stoker.cache import values
from stoker.cache.budget import COPYING_BYTES_A_SECOND
from stoker.cache.client import Cache
from stoker.cache.keys import BY_CONTENT, BY_SETTINGS, pillow_settings
from stoker.patching.patches import fetch, suspended
from stoker.patching.pure_calls import results
from stoker.patching.pure_calls.fingerprints import Describe, fingerprint
from stoker.patching.pure_calls.impurity import Draws, shares_memory
from stoker.patching.pure_calls.ledger import Ledger, ledger_of

#: Each process checks this many of a call's first results for draws and for edited inputs.
CHECKED_CALLS = 2
_UNSEEN = "stoker can't see all that it depends on"


class _Thread(threading.local):
    #: Whether a pure call is running. Those that it makes itself would store the same data again.
    is_inside = False


_thread = _Thread()


def once(key: bytes | None, decode: Callable[[], Any], library: str = "") -> Any:
    """What `decode` gives, from the cache if it has been there before.

    It goes to the disk too if `library`, or a name in it, says whose version it depends on.
    """
    cache = fetch.resources.cache
    if cache is None or key is None:
        return decode()
    version = results.version_of(cache, library)
    if (found := results.find(cache, key, version)) is not values.MISSING:
        return found
    start = time.perf_counter()
    with suspended():  # One decoder may call another.
        result = decode()
    seconds = time.perf_counter() - start
    most = seconds * COPYING_BYTES_A_SECOND
    results.store(cache, key, version, result, seconds, lambda size: size < most)
    return result


def kept(
    name: str,
    inputs: Any,
    compute: Callable[[], Any],
    describe: Describe | None = None,
    source: bytes = BY_CONTENT,
) -> Any:
    """What `compute` gives, which must follow from `inputs`, for as long as caching it pays.

    Args:
        name: The call as users know it, starting with its library: "librosa.stft".
        inputs: All that the result depends on, in values that have a `fingerprint`.
        compute: Makes the result. It must draw no random number and edit none of `inputs`.
        describe: For `fingerprint`.
        source: The key of the file that it reads, if there is one. `BY_SETTINGS` marks a table
            that follows from a few numbers, which is served inside other pure calls too.
    """
    cache = fetch.resources.cache
    if cache is None or (_thread.is_inside and source != BY_SETTINGS):
        return compute()
    if not (ledger := ledger_of(cache, name)).admits(cache):
        return _uncached(name, ledger.reason, compute)
    start = time.perf_counter()
    if (key := _key(source, name, inputs, describe)) is None:
        return _without_key(ledger, name, compute)
    key_seconds, version = time.perf_counter() - start, results.version_of(cache, name)
    if (found := results.find(cache, key, version)) is not values.MISSING:
        ledger.hit()
        return found
    result, seconds = _computed(
        ledger, compute, lambda: key == _key(source, name, inputs, describe)
    )
    if not shares_memory(result, inputs):
        _store(cache, ledger, key, version, result, seconds, key_seconds)
    return result


def kept_each(
    name: str,
    settings: Any,
    items: Sequence[Any],
    compute: Callable[[list[Any]], Sequence[Any]],
    describe: Describe | None = None,
) -> list[Any] | None:
    """A result for each item of a batch. None if the call is not cached: then make it as written.

    `compute` is given the items that are not in the cache, and gives a result for each, which
    must not depend on the others. The other arguments are as for `kept`.
    """
    cache = fetch.resources.cache
    if cache is None or _thread.is_inside or not items:
        return None
    if not (ledger := ledger_of(cache, name)).admits(cache):
        return _uncached(name, ledger.reason, lambda: None)
    start = time.perf_counter()
    if (keys := _keys(name, settings, items, describe)) is None:
        return _without_key(ledger, name, lambda: None)
    key_seconds, version = time.perf_counter() - start, results.version_of(cache, name)
    found = [results.find(cache, key, version) for key in keys]
    missing = [number for number, each in enumerate(found) if each is values.MISSING]
    if len(missing) < len(items):
        ledger.hit(len(items) - len(missing))
    if missing:
        make = partial(compute, [items[number] for number in missing])
        made, seconds = _computed(
            ledger, make, lambda: keys == _keys(name, settings, items, describe)
        )
        shares = seconds / len(missing), key_seconds / len(items)
        for number, result in zip(missing, made, strict=True):
            found[number] = result
            if not shares_memory(result, items[number]):
                _store(cache, ledger, keys[number], version, result, *shares)
    return found


def _key(source: bytes, name: str, inputs: Any, describe: Describe | None) -> bytes | None:
    autocast = torch.is_autocast_enabled("cpu") and str(torch.get_autocast_dtype("cpu"))
    surroundings = str(torch.get_default_dtype()), autocast, pillow_settings()
    digest = fingerprint((name, surroundings, inputs), describe)
    return digest and source + digest


def _keys(
    name: str, settings: Any, items: Sequence[Any], describe: Describe | None
) -> list[bytes] | None:
    if (shared := _key(b"", name, settings, describe)) is None:
        return None
    digests = [fingerprint(item, describe) for item in items]
    return [BY_CONTENT + each + shared for each in digests if each] if all(digests) else None


def _computed(
    ledger: Ledger, compute: Callable[[], Any], is_unedited: Callable[[], bool]
) -> tuple[Any, float]:
    """The result and its seconds."""
    draws = Draws() if ledger.checked < CHECKED_CALLS else None
    start = time.perf_counter()
    result = _inside(compute)
    seconds = time.perf_counter() - start
    if draws:
        ledger.checked += 1
        if draws.generator():
            ledger.refusal = "it draws random numbers"
        elif not is_unedited():
            ledger.refusal = "it changes its arguments or its own settings"
    return result, seconds


def _store(
    cache: Cache,
    ledger: Ledger,
    key: bytes,
    version: bytes | None,
    result: Any,
    seconds: float,
    key_seconds: float,
) -> None:
    pays = partial(ledger.pays, seconds=seconds, key_seconds=key_seconds)
    is_stored = not ledger.refusal and results.store(cache, key, version, result, seconds, pays)
    if is_stored and key.startswith((BY_CONTENT, BY_SETTINGS)):
        ledger.stored(cache)


def _without_key(ledger: Ledger, name: str, compute: Callable[[], Any]) -> Any:
    """The attempt cost time for nothing, as the look-up of a cheap call does."""
    ledger.pays(0, 0.0, 0.0)
    fetch.resources.tally.fell_back(f"{name} is not cached, as {_UNSEEN}")
    return compute()


def _uncached(name: str, reason: str, compute: Callable[[], Any]) -> Any:
    if reason:
        fetch.resources.tally.fell_back(f"{name} is not cached, as {reason}")
    return _inside(compute)


def _inside(compute: Callable[[], Any]) -> Any:
    before, _thread.is_inside = _thread.is_inside, True
    try:
        return compute()
    finally:
        _thread.is_inside = before

"""The three ways to serve a call from the cache: by a key, by its inputs, and item by item."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from stoker.cache import values
from stoker.cache.budget import COPYING_BYTES_A_SECOND
from stoker.cache.keys import BY_CONTENT, BY_SETTINGS, pillow_settings
from stoker.inspection.code import is_user_file
from stoker.patching.patches import fetch, suspended
from stoker.patching.pure_calls import attempts, results
from stoker.patching.pure_calls.fingerprints import Describe, fingerprint
from stoker.patching.pure_calls.impurity import edit_mark, shares_memory

#: The user's line that makes a call is looked for this many frames up.
_MAX_FRAMES = 12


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
    if results.is_wanted(cache, key, version):
        results.store(cache, key, version, result, seconds, lambda size: (size or most) < most)
    return result


def kept(
    name: str,
    inputs: Any,
    compute: Callable[[], Any],
    describe: Describe | None = None,
    source: bytes = BY_CONTENT,
    pack: Callable[[Any], Any] | None = None,
    unpack: Callable[[Any], Any] | None = None,
    may_edit: bool = False,
) -> Any:
    """What `compute` gives, which must follow from `inputs`, for as long as caching it pays.

    Args:
        name: The call as users know it, starting with its library: "librosa.stft".
        inputs: All that the result depends on, in values that have a `fingerprint`.
        compute: Makes the result. It must draw no random number and edit none of `inputs`.
        describe: For `fingerprint`.
        source: The key of the file that it reads, if there is one. `BY_SETTINGS` marks a table
            that follows from a few numbers, which is served inside other pure calls too.
        pack: Gives the form in which a result is stored, or raises Fallback. A miss gives the
            result itself.
        unpack: Gives the result from that form.
        may_edit: Whether it edits `inputs` for some values, so that each miss must be checked.
    """
    if attempts.thread.is_inside and source != BY_SETTINGS:
        return compute()
    if (attempt := attempts.begin(name, _calling_line() if source == BY_CONTENT else "")) is None:
        return attempts.inside(compute)
    if (key := key_of(source, name, inputs, describe)) is None:
        attempt.give_up()
        return compute()
    if (found := attempt.find([key])[0]) is not values.MISSING:
        return unpack(found) if unpack else found
    result = attempt.run(compute, partial(edit_mark, inputs, describe), may_edit=may_edit)
    if shares_memory(result, inputs):
        attempt.give_up("it returns its input")
    else:
        attempt.store(key, result, pack)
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
    if attempts.thread.is_inside or not items or (attempt := attempts.begin(name)) is None:
        return None
    if (keys := _keys(name, settings, items, describe)) is None:
        attempt.give_up()
        return None
    return attempt.each(
        keys,
        items,
        compute,
        inputs=partial(edit_mark, (settings, items), describe),
        is_own=lambda result, item: not shares_memory(result, item),
    )


def key_of(source: bytes, name: str, inputs: Any, describe: Describe | None) -> bytes | None:
    autocast = torch.is_autocast_enabled("cpu") and str(torch.get_autocast_dtype("cpu"))
    raised = [repr(each[2]) for each in warnings.filters if each[0] == "error"]
    floats = str(torch.get_default_dtype()), autocast, _matmul_precision()
    surroundings = floats, pillow_settings(), raised
    digest = fingerprint((name, surroundings, inputs), describe)
    return digest and source + digest


def _matmul_precision() -> str:
    """A processor that has bfloat16 may multiply in it. The older getter raises in a newer torch
    once both ways to set it have been used.
    """
    setting = getattr(torch.backends.mkldnn, "matmul", None)
    return setting.fp32_precision if setting else torch.get_float32_matmul_precision()


def _keys(
    name: str, settings: Any, items: Sequence[Any], describe: Describe | None
) -> list[bytes] | None:
    if (shared := key_of(b"", name, settings, describe)) is None:
        return None
    digests = [fingerprint(item, describe) for item in items]
    return [BY_CONTENT + each + shared for each in digests if each] if all(digests) else None


def _calling_line() -> str:
    """One function may get whole clips on one line, and random crops on another."""
    frame: Any = sys._getframe(2)
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        if is_user_file(frame.f_code.co_filename):
            return f" {frame.f_code.co_filename}:{frame.f_lasti}"
        frame = frame.f_back
    return ""

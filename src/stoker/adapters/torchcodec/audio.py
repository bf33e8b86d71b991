"""Serves an `AudioDecoder` from the cache.

Samples may depend on what the decoder has read before, as a codec and a resampler have memory. So
the earlier calls are a part of the key, and a decoder makes those that were hits before it decodes.
"""

import copy
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torchcodec.decoders import AudioDecoder

from stoker.cache.keys import BY_CONTENT, key_of_bytes, key_of_file
from stoker.patching import pure_calls
from stoker.patching.patches import Patch, fetch, on_method

#: A decoder that is kept open for more calls than this is left to itself.
MAX_CALLS = 4
_GETTER = "get_samples_played_in_range"
_NAME = "torchcodec.AudioDecoder"
_WHOLE = 0, None


def patches() -> list[Patch]:
    return on_method(AudioDecoder, "__init__", _init)


def _init(init: Callable[..., None], decoder: Any, /, *args: Any, **options: Any) -> None:
    """The getter is the decoder's own attribute, so that it sees calls after the fetch too."""
    init(decoder, *args, **options)
    source = args[0] if args else options.pop("source")
    is_genuine = getattr(type(decoder), _GETTER).__module__.startswith("torchcodec.")
    if is_genuine and (key := _key_of(source)):
        # The copy shares the native decoder. The decoder itself would make a cycle.
        setattr(
            decoder, _GETTER, _Getter(getattr(copy.copy(decoder), _GETTER), source, key, options)
        )


def _key_of(source: Any) -> bytes | None:
    with suppress(OSError, ValueError):
        if isinstance(source, str | os.PathLike):
            return key_of_file(os.stat(source))
    return key_of_bytes(source) if type(source) is bytes else None


class _Getter:
    def __init__(self, get: Callable[..., Any], source: Any, key: bytes, options: Any) -> None:
        self._get, self._source, self._key, self._options = get, source, key, options
        self._calls: list[tuple[Any, Any]] = []
        #: How many of them the decoder has really made.
        self._made = 0

    def __call__(self, start_seconds: Any = 0.0, stop_seconds: Any = None) -> Any:
        call = start_seconds, stop_seconds
        if start_seconds == stop_seconds:  # It gives no samples, and moves nothing.
            return self._get(*call)
        if len(self._calls) > MAX_CALLS:
            return self._get(*call)
        self._calls.append(call)
        is_current = type(self._source) is bytes or _key_of(self._source) == self._key
        if not (fetch.active and is_current and len(self._calls) <= MAX_CALLS):
            return self._decode_latest()
        # Random ranges may never come back, and entries that are found by content are then dropped.
        source = self._key if self._calls == [_WHOLE] else BY_CONTENT
        inputs = self._key, self._options, self._calls
        return pure_calls.kept(_NAME, inputs, self._decode_latest, source=source)

    def _decode_latest(self) -> Any:
        *hits, latest = self._calls[self._made :]
        self._made = len(self._calls)
        for call in hits:
            self._get(*call)
        return self._get(*latest)

"""A native tokenizer's call with some settings, made from an entry for each text.

Most programs read only a batch's tensors, and its `Encoding`s take more time and memory than those.
So they are made only if someone looks at them, and from then on they are stored too.
"""

import marshal
import os
import threading
from functools import partial
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from stoker.adapters.transformers.encodings import Encodings, Layout, counts_of
from stoker.adapters.transformers.tokenizer_state import State
from stoker.cache import values
from stoker.cache.keys import BY_CONTENT
from stoker.patching.patches import fetch

#: A call sets the native tokenizer up and then uses it. If another thread's settings came between
#: the two, the wrong tokens would be stored.
settings_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=settings_lock.acquire,
        after_in_parent=settings_lock.release,
        after_in_child=settings_lock.release,
    )


class _Call(NamedTuple):
    tokenizer: Any
    texts: list[Any]
    entries: list[bytes]
    #: Of a padded row.
    length: int
    cache: Any
    epochs: int


class Form:
    """What the library's own call with these settings has shown of them."""

    def __init__(self, tokenizer: Any, state: State, settings: dict[str, Any], result: Any) -> None:
        self._backend = backend = state.backend
        self._state = state
        self._prefix = state.digest + repr(settings).encode()
        self._left, self._kind = last_settings(backend), type(result)
        self._layout = Layout(list(result), backend.padding, settings.get("return_tensors"))
        self._options = {
            "add_special_tokens": settings.get("add_special_tokens", True),
            "is_pretokenized": settings.get("is_split_into_words", False),
        }
        # Words come with labels to align, and in lists that may be edited later.
        self._state.keeps_encodings |= bool(self._options["is_pretokenized"])
        is_cut = backend.truncation or settings.get("max_length")
        is_quiet = is_cut or not settings.get("verbose", True)
        self._warns_above: Any = None if is_quiet else tokenizer.model_max_length
        #: Hits that have not been counted yet.
        self.quick_hits = 0

    def key(self, text: Any) -> bytes:
        """Version 2 of `marshal` writes equal strings alike."""
        return BY_CONTENT + xxh3_128_digest(self._prefix + marshal.dumps(text, 2))

    def entries(self, texts: list[Any]) -> list[bytes]:
        backend, is_whole = self._backend, self._state.keeps_encodings
        restore(backend, self._left)
        is_quick = not is_whole and hasattr(backend, "encode_batch_fast")
        encode = backend.encode_batch_fast if is_quick else backend.encode_batch
        return [self._layout.entry(each, is_whole) for each in encode(texts, **self._options)]

    def batch(self, tokenizer: Any, texts: list[Any], entries: list[bytes], is_batch: bool) -> Any:
        """None where the library has something to say: an error, or its one warning."""
        restore(self._backend, self._left)
        may_warn = self._warns_above and not tokenizer.deprecation_warnings
        if may_warn and max(map(counts_of, entries))[0] > self._warns_above:
            return None
        data, length = self._layout.data(entries, is_batch)
        call = _Call(tokenizer, texts, entries, length, fetch.resources.cache, self._state.epoch[1])
        encodings = Encodings.lazily(partial(self._encodings, call))
        return data and self._kind(data, encodings, n_sequences=counts_of(entries[0])[1])

    def _encodings(self, call: _Call) -> Any:
        """The list, or a function that gives it and can be pickled."""
        if stored := self._layout.stored_encodings(call.entries, call.length):
            return stored
        self._state.keeps_encodings = True
        backend = self._state.backend_for(call.tokenizer)
        with settings_lock:
            before = last_settings(backend)
            restore(backend, self._left)
            try:
                encodings = backend.encode_batch(call.texts, **self._options)
            finally:
                restore(backend, before)
        self._store_again(call, encodings)
        return encodings

    def _store_again(self, call: _Call, encodings: list[Any]) -> None:
        """The latest entry under a key is the one that is found.

        Once the epoch is over, the cache would take the hidden entries for inputs that never came
        back, and stop storing.
        """
        if call.cache.epochs == call.epochs:
            for text, entry, encoding in zip(call.texts, call.entries, encodings, strict=True):
                if not self._layout.stored_encodings([entry], call.length):
                    values.put_bytes(call.cache, self.key(text), self._layout.entry(encoding, True))


def last_settings(backend: Any) -> tuple[Any, ...]:
    """Each call leaves its settings in the native tokenizer, and a saved one has them."""
    return backend.truncation, backend.padding, backend.encode_special_tokens


def restore(backend: Any, settings: tuple[Any, ...]) -> None:
    truncation, padding, splits = settings
    if backend.truncation != truncation:
        backend.enable_truncation(**truncation) if truncation else backend.no_truncation()
    if backend.padding != padding:
        backend.enable_padding(**padding) if padding else backend.no_padding()
    if backend.encode_special_tokens != splits:
        backend.encode_special_tokens = splits

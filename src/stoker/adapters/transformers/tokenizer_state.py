"""A native tokenizer's whole state, which is too large to hash for each call.

Its attributes, its added tokens and the settings of each native part are compared with a copy on
each call. The vocabulary has no setter, so each call compares only its size and one of its tokens.
At each `iter()`, the model must be the very same one, as must the class and any tables.
"""

import copy
import weakref
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from types import GetSetDescriptorType
from typing import Any

from stoker.compat.tokenizers import is_same_model
from stoker.fallback import NotKnown, need
from stoker.patching.pure_calls import fingerprint
from stoker.patching.pure_calls.classes import Unsure, library_class
from stoker.patching.pure_calls.large_values import current_epoch

#: A program may switch between a few states, as between two sides of padding.
KEPT_STATES = 4
#: A normalizer with more state than this has a table of characters, which has no setter.
LARGE_BYTES = 4096
#: With more added tokens than this, a call only counts them, and they are one of the tables.
MANY_TOKENS = 32
#: Attributes that no call reads: what the native tokenizer was built from, and warnings given.
_UNREAD = ("_vocab", "_merges", "_tokenizer", "deprecation_warnings")
_UNSEEN = "the tokenizer has parts of your own, whose state stoker can't see"


class State:
    """One state of one tokenizer."""

    def __init__(self, tokenizer: Any, keeps_encodings: bool) -> None:
        own = vars(tokenizer)
        self.backend = backend = own["_tokenizer"]
        self.epoch, self._model = current_epoch(), backend.model
        self.first_epoch = self.epoch
        self._tables = kind, normalizer, added = _tables_of(tokenizer)
        self._has_many = len(added) > MANY_TOKENS
        self._is_large = len(normalizer) > LARGE_BYTES
        self._model_class: Any = type(backend.model)
        self._model_settings = attrgetter("__class__.__name__", *_settings_of(self._model_class))
        self._native = self._native_settings()
        settings = {name: value for name, value in own.items() if name not in _UNREAD}
        self._saved = backend.to_str()
        # What comes before that is the truncation and padding of the latest call.
        lasting = self._saved[max(0, self._saved.find('"added_tokens":')) :]
        parts = kind, settings, self._native, lasting
        self.digest = fingerprint(parts, _describe) or b""
        self._own = own | copy.deepcopy(settings)
        if not (self.digest and self.is_of(tokenizer)):
            raise Unsure
        #: What the calls have learnt of this state, by their settings.
        self.forms: dict[str, Any] = {}
        #: Whether the program has been seen to use the `Encoding`s of a result.
        self.keeps_encodings = keeps_encodings

    def backend_for(self, tokenizer: Any) -> Any:
        """A native tokenizer in this state: its own, unless that has been edited since."""
        with suppress(Exception):  # It has been given a part that can't be read.
            if self.is_of(tokenizer) and is_same_model(self._model, self.backend.model):
                return self.backend
        return self._copy

    @cached_property
    def _copy(self) -> Any:
        return self.backend.from_str(self._saved)

    def is_of(self, tokenizer: Any) -> bool:
        return bool(vars(tokenizer) == self._own and self._native_settings() == self._native)

    def is_current(self, tokenizer: Any, epoch: Any) -> bool:
        if not self.is_of(tokenizer):
            return False
        if self.epoch != epoch and self._has_same_tables(tokenizer):
            self.epoch = epoch
        return bool(self.epoch == epoch)

    def _has_same_tables(self, tokenizer: Any) -> bool:
        is_same = _tables_of(tokenizer) == self._tables
        return is_same and is_same_model(self._model, self.backend.model)

    def _native_settings(self) -> Any:
        backend = self.backend
        model, normalizer = backend.model, backend.normalizer
        splitter, finisher = backend.pre_tokenizer, backend.post_processor
        return (
            self._model_settings(model) if type(model) is self._model_class else None,
            size := backend.get_vocab_size(False),
            model.id_to_token(size // 2),
            backend.get_vocab_size(True) if self._has_many else backend.get_added_tokens_decoder(),
            _without_tables(normalizer) if self._is_large else _pickled(normalizer),
            None if splitter is None else splitter.__getstate__(),
            None if finisher is None else finisher.__getstate__(),
        )


_states: weakref.WeakKeyDictionary[Any, list[State]] = weakref.WeakKeyDictionary()
#: Reading a state is costly, so after one that fails, or too many, none is read. With the reason.
_refused: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def known_state(tokenizer: Any, epoch: Any) -> State | None:
    try:
        for state in _states.get(tokenizer, ()):
            if state.is_current(tokenizer, epoch):
                return state
    except Exception:  # It has been given a part that can't be read, which `state_of` reports.
        pass
    return None


def state_of(tokenizer: Any) -> State:
    """Raises NotKnown if the tokenizer is not pure, or not all of it can be seen."""
    if state := known_state(tokenizer, current_epoch()):
        return state
    try:
        known = _states.get(tokenizer, [])
        need("_tokenizer" in vars(tokenizer), "the tokenizer is written in Python")
        if sum(each.first_epoch == current_epoch() for each in known) >= KEPT_STATES:
            _refused[tokenizer] = "the tokenizer's settings keep changing"
            del _states[tokenizer]
        need(tokenizer not in _refused, _refused.get(tokenizer, ""))
        _refuse_sampling(tokenizer)
        state = State(tokenizer, any(each.keeps_encodings for each in known))
        _states[tokenizer] = [state, *known[: KEPT_STATES - 1]]
    except NotKnown:
        raise
    except Exception as error:  # A part that is written in Python raises a bare Exception.
        _states.pop(tokenizer, None)
        _refused[tokenizer] = _UNSEEN
        raise NotKnown(_UNSEEN) from error
    return state


def _refuse_sampling(tokenizer: Any) -> None:
    """These draw from the native library's own generator, which nothing else would show."""
    model = tokenizer.backend_tokenizer.model
    need(not getattr(model, "dropout", None), "the tokenizer uses BPE dropout")
    need(not getattr(model, "alpha", None), "the tokenizer samples its pieces")


def _tables_of(tokenizer: Any) -> tuple[Any, bytes, Any]:
    backend = tokenizer.backend_tokenizer
    added = backend.get_added_tokens_decoder()
    return library_class(type(tokenizer)), _pickled(backend.normalizer), added


def _settings_of(kind: type) -> list[str]:
    members = vars(kind).items()
    return [name for name, it in members if type(it) is GetSetDescriptorType and name[0] != "_"]


def _pickled(part: Any) -> bytes:
    return b"" if part is None else part.__getstate__()


def _without_tables(normalizer: Any) -> Any:
    name = type(normalizer).__name__
    if name == "Sequence":
        return [_without_tables(each) for each in normalizer]
    return name if name == "Precompiled" else _pickled(normalizer)


def _describe(value: Any) -> Any:
    is_token = type(value).__name__ == "AddedToken" and type(value).__module__ == "tokenizers"
    return value.__getstate__() if is_token else NotImplemented

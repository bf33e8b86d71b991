"""Calls of tokenizers, served from the cache.

A native tokenizer's usual call is cached text by text, so that shuffled batches are hits too.
Any other is cached whole.
"""

import marshal
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from xxhash import xxh3_128_digest

from stoker import spot_checks
from stoker.adapters.transformers.encodings import Layout, counts_of
from stoker.adapters.transformers.tokenizer_state import State, state_of
from stoker.cache.keys import BY_CONTENT
from stoker.fallback import Fallback, NotKnown
from stoker.patching.patches import fetch
from stoker.patching.pure_calls import Unsure, attempts, fingerprint, kept
from stoker.patching.pure_calls.attempts import Attempt

NAME = "transformers.PreTrainedTokenizer"
#: With a random `max_length`, say, a state would otherwise collect forms without end.
MAX_FORMS = 1024
_SETTING_NAMES = """add_special_tokens padding truncation max_length stride is_split_into_words
padding_side pad_to_multiple_of return_tensors return_token_type_ids return_attention_mask verbose
return_special_tokens_mask split_special_tokens"""
_USUAL_SETTINGS = frozenset(_SETTING_NAMES.split())
_GENERAL_MODULES = ("transformers.tokenization_utils", "builtins")
_STEP_NAMES = """__call__ _call_one encode_plus batch_encode_plus _encode_plus _batch_encode_plus
_convert_encoding set_truncation_and_padding _get_padding_truncation_strategies"""
_STEPS = frozenset(_STEP_NAMES.split())


class _Form:
    """What the library's own call with some settings has shown of them."""

    def __init__(self, tokenizer: Any, state: State, settings: dict[str, Any], result: Any) -> None:
        self._backend = backend = state.backend
        self._prefix = state.digest + repr(settings).encode()
        self._left = _last_settings(backend)
        self._layout = Layout(list(result), backend.padding, settings.get("return_tensors"))
        self._kind = type(result)
        self._options = {
            "add_special_tokens": settings.get("add_special_tokens", True),
            "is_pretokenized": settings.get("is_split_into_words", False),
        }
        is_quiet = (
            backend.truncation or settings.get("max_length") or not settings.get("verbose", 1)
        )
        self._warns_above: Any = None if is_quiet else tokenizer.model_max_length

    def batch(self, attempt: Attempt, tokenizer: Any, texts: list[Any], is_batch: bool) -> Any:
        """None where the library has something to say: an error, or its one warning."""
        _restore(self._backend, self._left)
        entries = attempt.each(list(map(self._key, texts)), texts, self._entries)
        may_warn = self._warns_above and not tokenizer.deprecation_warnings
        if may_warn and max(map(counts_of, entries))[0] > self._warns_above:
            return None
        data, encodings = self._layout.data(entries, is_batch)
        return data and self._kind(data, encodings, n_sequences=counts_of(entries[0])[1])

    def _key(self, text: Any) -> bytes:
        """Version 2 of `marshal` writes equal strings alike."""
        return BY_CONTENT + xxh3_128_digest(self._prefix + marshal.dumps(text, 2))

    def _entries(self, texts: list[Any]) -> list[bytes]:
        return list(map(self._layout.entry, self._backend.encode_batch(texts, **self._options)))


def call(original: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for `__call__`."""
    found = _has_usual_steps(tokenizer.__class__) and _usual_call(args, kwargs)
    if not found:
        return whole(original, tokenizer, *args, **kwargs)
    run = partial(original, tokenizer, *args, **kwargs)
    if attempts.thread.is_inside or (attempt := attempts.begin(NAME)) is None:
        return run()
    try:
        result = _by_text(attempt, tokenizer, run, *found)
    except (NotKnown, Fallback) as reason:
        attempt.give_up(reason)
        result = None
    return run() if result is None else result


def whole(original: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for any method."""

    def describe(value: Any) -> Any:
        try:
            return state_of(value).digest if value is tokenizer else NotImplemented
        except NotKnown as reason:
            raise Unsure from reason

    def pack(result: Any) -> Any:
        if hasattr(tokenizer, "_switch_to_input_mode"):
            raise Fallback("the tokenizer switches between languages")
        return result, _last_settings(tokenizer.backend_tokenizer)

    def unpack(stored: Any) -> Any:
        _restore(tokenizer.backend_tokenizer, stored[1])
        return stored[0]

    run = partial(original, tokenizer, *args, **kwargs)
    name = f"{NAME}.{original.__name__}"
    return kept(name, (tokenizer, args, kwargs), run, describe, pack=pack, unpack=unpack)


def _by_text(
    attempt: Attempt,
    tokenizer: Any,
    run: Callable[[], Any],
    settings: dict[str, Any],
    texts: list[Any],
    is_batch: bool,
) -> Any:
    state, name = state_of(tokenizer), repr(settings)
    if (form := state.forms.get(name)) is None:
        result = attempts.inside(run)
        is_usual = all(isinstance(each, int | str | None) for each in settings.values())
        is_usual &= settings.get("return_tensors") in (None, "pt", "np")
        if is_usual and state.is_of(tokenizer) and len(state.forms) < MAX_FORMS:
            state.forms[name] = _Form(tokenizer, state, settings, result)
        return result
    is_due = spot_checks.is_due(NAME, len(texts))
    result = form.batch(attempt, tokenizer, texts, is_batch)
    if is_due and result is not None and (difference := _difference(result, run())):
        tally = fetch.resources.tally
        raise spot_checks.turn_off(NAME, "cached tokens", "the tokenizer's", difference, tally)
    return result


def _usual_call(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], list[Any], bool] | None:
    """Its settings, what the native tokenizer gets, and whether that is a batch."""
    if not kwargs.keys() <= _USUAL_SETTINGS:
        kwargs = dict(kwargs)
        if len(args) < 2:
            args = (args[0] if args else kwargs.pop("text", None), kwargs.pop("text_pair", None))
        if any(not _is_off(kwargs[name]) for name in kwargs.keys() - _USUAL_SETTINGS):
            return None
    if not 0 < len(args) <= 2:
        return None
    text, pair = args[0], args[1] if len(args) == 2 else None
    is_text = _is_words if kwargs.get("is_split_into_words") else _is_string
    if is_text(text):
        if pair is None:
            return kwargs, [text], False
        return (kwargs, [(text, pair)], False) if is_text(pair) and pair else None
    if not _is_batch(text, is_text):
        return None
    if pair is None:
        return kwargs, list(text), True
    is_even = _is_batch(pair, is_text) and len(pair) == len(text)
    return (kwargs, list(zip(text, pair, strict=True)), True) if is_even else None


def _is_off(setting: Any) -> bool:
    """Unusual settings do no harm then, and a `ProcessorMixin` passes them so."""
    return setting is None or setting is False


def _is_string(value: Any) -> bool:
    return type(value) is str


def _is_words(value: Any) -> bool:
    return _is_batch(value, _is_string)


def _is_batch(value: Any, is_item: Callable[[Any], bool]) -> bool:
    return type(value) in (list, tuple) and bool(value) and all(map(is_item, value))


@cache
def _has_usual_steps(kind: Any) -> bool:
    """Whether it is a native tokenizer whose model's class overrides no step of a call."""
    own = [base for base in kind.__mro__ if not base.__module__.startswith(_GENERAL_MODULES)]
    return hasattr(kind, "backend_tokenizer") and not any(vars(it).keys() & _STEPS for it in own)


def _last_settings(backend: Any) -> tuple[Any, ...]:
    """Each call leaves its settings in the native tokenizer, and a saved one has them."""
    return backend.truncation, backend.padding, backend.encode_special_tokens


def _restore(backend: Any, settings: tuple[Any, ...]) -> None:
    truncation, padding, splits = settings
    if backend.truncation != truncation:
        backend.enable_truncation(**truncation) if truncation else backend.no_truncation()
    if backend.padding != padding:
        backend.enable_padding(**padding) if padding else backend.no_padding()
    if backend.encode_special_tokens != splits:
        backend.encode_special_tokens = splits


def _difference(ours: Any, theirs: Any) -> str:
    for part, view in (("fields", lambda batch: batch.data), ("encodings", _encodings_of)):
        if fingerprint(view(ours)) != fingerprint(view(theirs)):
            return f"their {part} differ"
    return ""


def _encodings_of(batch: Any) -> Any:
    spans = [
        (each.tokens, each.offsets, each.word_ids, each.sequence_ids) for each in batch.encodings
    ]
    return batch.n_sequences, spans

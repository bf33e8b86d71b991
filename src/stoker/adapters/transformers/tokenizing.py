"""Calls of tokenizers, served from the cache.

A native tokenizer's usual call is cached text by text, so that shuffled batches are hits too.
Any other is cached whole.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from stoker import spot_checks
from stoker.adapters.transformers.call_forms import Form, last_settings, restore, settings_lock
from stoker.adapters.transformers.tokenizer_state import State, known_state, state_of
from stoker.cache import values
from stoker.fallback import Event, Fallback, NotKnown
from stoker.patching.patches import fetch
from stoker.patching.pure_calls import Unsure, attempts, fingerprint, kept
from stoker.patching.pure_calls.attempts import Attempt
from stoker.patching.pure_calls.large_values import current_epoch
from stoker.patching.pure_calls.ledger import ledger_of

NAME = "transformers.PreTrainedTokenizer"
#: With a random `max_length`, say, a state would otherwise collect forms without end.
MAX_FORMS = 1024
#: After this many, one call goes the long way, which keeps the counts for its checks.
QUICK_HITS = 63
_SETTING_NAMES = """add_special_tokens padding truncation max_length stride is_split_into_words
padding_side pad_to_multiple_of return_tensors return_token_type_ids return_attention_mask verbose
return_special_tokens_mask split_special_tokens"""
_USUAL_SETTINGS = frozenset(_SETTING_NAMES.split())
_GENERAL_MODULES = ("transformers.tokenization_utils", "builtins")
_STEP_NAMES = """__call__ _call_one encode_plus batch_encode_plus _encode_plus _batch_encode_plus
_convert_encoding set_truncation_and_padding _get_padding_truncation_strategies"""
_STEPS = frozenset(_STEP_NAMES.split())


def call(original: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for `__call__`."""
    with settings_lock:
        return _call(original, tokenizer, args, kwargs)


def _call(original: Any, tokenizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_one_text = len(args) == 1 and type(args[0]) is str
    if is_one_text and (result := _quick_hit(tokenizer, args[0], kwargs)) is not None:
        return result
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


def _quick_hit(tokenizer: Any, text: str, settings: dict[str, Any]) -> Any:
    """For a `__getitem__` after the first epoch, where an `Attempt` adds half to a hit's time."""
    resources = fetch.resources
    cache = resources.cache
    if cache is None or not (epoch := current_epoch())[1] or ledger_of(cache, NAME).is_resting:
        return None
    state = known_state(tokenizer, epoch)
    form = state.forms.get(repr(settings)) if state else None
    if form is None or form.quick_hits >= QUICK_HITS:
        return None
    if (entry := values.get(cache, form.key(text))) is values.MISSING:
        return None
    form.quick_hits += 1
    resources.tally[Event.CACHE_HIT] += 1
    return form.batch(tokenizer, [text], [entry], False)


def whole(original: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for any method."""

    def describe(value: Any) -> Any:
        try:
            return state_of(value).digest if value is tokenizer else NotImplemented
        except NotKnown as reason:
            raise Unsure from reason

    def pack(result: Any) -> Any:
        if "_switch_to_input_mode" in _own_names(tokenizer.__class__):
            raise Fallback("the tokenizer switches between languages")
        return result, last_settings(tokenizer.backend_tokenizer)

    def unpack(stored: Any) -> Any:
        restore(tokenizer.backend_tokenizer, stored[1])
        return stored[0]

    run = partial(original, tokenizer, *args, **kwargs)
    name = f"{NAME}.{original.__name__}"
    with settings_lock:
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
            state.forms[name] = Form(tokenizer, state, settings, result)
        return result
    is_due = spot_checks.is_due(NAME, len(texts) + form.quick_hits)
    entries = attempt.each(list(map(form.key, texts)), texts, form.entries)
    result = form.batch(tokenizer, texts, entries, is_batch)
    is_checked = is_due and result is not None
    if is_checked and (difference := _difference(state, result, attempts.inside(run))):
        tally = fetch.resources.tally
        form.quick_hits = QUICK_HITS
        raise spot_checks.turn_off(NAME, "cached tokens", "the tokenizer's", difference, tally)
    attempt.count_hits(form.quick_hits)
    form.quick_hits = 0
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
    return hasattr(kind, "backend_tokenizer") and not _own_names(kind) & _STEPS


@cache
def _own_names(kind: Any) -> set[str]:
    """What a model's or the user's class adds to the general ones, or overrides."""
    own = [base for base in kind.__mro__ if not base.__module__.startswith(_GENERAL_MODULES)]
    return {name for base in own for name in vars(base)}


def _difference(state: State, ours: Any, theirs: Any) -> str:
    if fingerprint((ours.data, ours.n_sequences)) != fingerprint((theirs.data, theirs.n_sequences)):
        return "their fields differ"
    is_same = not state.keeps_encodings or _encodings_of(ours) == _encodings_of(theirs)
    return "" if is_same else "their encodings differ"


def _encodings_of(batch: Any) -> list[Any]:
    return [(it.tokens, it.offsets, it.word_ids, it.sequence_ids) for it in batch.encodings]

"""A stand-in for `tokenizer.pad`, where the user's own `collate_fn` calls it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from transformers import BatchEncoding, PreTrainedTokenizerBase

from stoker.adapters.transformers.padding import Padding, settings_of
from stoker.columns.checked import served
from stoker.columns.features import Features, feature_of, features_of, require_usual_tensors
from stoker.columns.guards import Guards
from stoker.fallback import Fallback
from stoker.patching.patches import Patch, fetch, on_method
from stoker.reading import fresh

#: The library pads fewer samples as quickly.
LEAST_SAMPLES = 4


def patches() -> list[Patch]:
    return on_method(PreTrainedTokenizerBase, "pad", _pad)


def _pad(pad: Callable[..., Any], tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    ordinary = partial(pad, tokenizer, *args, **kwargs)
    if (settings := settings_of(kwargs)) is None or len(args) != 1 or not _is_batch(args[0]):
        return ordinary()

    def padded(guards: Guards) -> Any:
        require_usual_tensors(guards)
        return BatchEncoding(Padding(tokenizer, guards, fresh, **settings)(_features(args[0])))

    what = f"padding as {type(tokenizer).__name__} does"
    return served(padded, ordinary, what, fetch.resources.tally)


def _is_batch(inputs: Any) -> bool:
    rows = next(iter(inputs.values()), None) if type(inputs) in (dict, BatchEncoding) else inputs
    return type(rows) is list and len(rows) >= LEAST_SAMPLES


def _features(inputs: Any) -> Features:
    if type(inputs) is list:
        if not set(map(type, inputs)) <= {dict, BatchEncoding}:
            raise Fallback("the samples are not dicts")
        return features_of(inputs)
    if set(map(type, inputs.values())) != {list} or len(set(map(len, inputs.values()))) > 1:
        raise Fallback("what is padded is not a list for each key")
    features = {name: feature_of(values) for name, values in inputs.items()}
    # The library would turn the arrays in the caller's own dict into lists.
    if any(feature.holder is not list for feature in features.values()):
        raise Fallback("a dict that is padded holds more than lists of numbers")
    return features

"""The collators of transformers, working on columns."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import BatchEncoding

from stoker.adapters.base import Collator
from stoker.adapters.base.batching import FEATURES
from stoker.adapters.transformers import unpadded
from stoker.adapters.transformers.padding import TOKENIZER, Padding, settings_of
from stoker.columns.features import Features, features_of
from stoker.columns.guards import Guards, origin
from stoker.fallback import Fallback, need
from stoker.inspection.code import package_of
from stoker.reading import Allocate

HOME = "transformers.data.data_collator"
Collate = Callable[[Features], Any]


def collator(collate_fn: Any, guards: Guards, allocate: Allocate) -> Collator | None:
    if origin(collate_fn) == f"{HOME}.default_data_collator":
        return _default(collate_fn, guards, allocate)
    method = collate_fn.func if type(collate_fn) is partial else None
    if origin(getattr(method, "__func__", None)) == f"{TOKENIZER}.pad":
        return _bound_pad(collate_fn, guards, allocate)
    homes = (f"{kind.__module__}.{kind.__qualname__}" for kind in type(collate_fn).__mro__)
    home = next((home for home in homes if home in _BUILDERS), None)
    if home is None:
        return None
    methods, build = _BUILDERS[home]
    if "__call__" not in methods:
        guards.require(collate_fn, f"{HOME}.DataCollatorMixin", "__call__")
    guards.require(collate_fn, home, methods)
    if build is not _remove_columns:
        (tensors,) = guards.attributes(collate_fn, "return_tensors")
        need(tensors == "pt", "the collator doesn't return torch's tensors")
    return build(collate_fn, guards, allocate)


def _collator(owner: Any, collate: Collate, outline: str, calls_library: bool = False) -> Collator:
    def of_samples(samples: Any) -> Any:
        if type(samples) is not list or not set(map(type, samples)) <= {dict, BatchEncoding}:
            raise Fallback("the samples are not dicts")
        return collate(features_of(samples))

    name = owner.__name__ if origin(owner) else type(owner).__name__
    return Collator(FEATURES, collate, of_samples, name, outline, calls_library)


def _default(owner: Any, guards: Guards, allocate: Allocate) -> Collator:
    guards.require(sys.modules[HOME], HOME, "default_data_collator torch_default_data_collator")
    whole = _collator(owner, partial(unpadded.collate, allocate=allocate), "")
    return whole._replace(of_samples=lambda s: whole.of_samples(s) if unpadded.pays(s) else None)


def _padding(owner: Any, guards: Guards, allocate: Allocate, settings: str) -> Padding:
    guards.require(sys.modules[HOME], HOME, "pad_without_fast_tokenizer_warning")
    tokenizer, multiple, *rest = guards.attributes(
        owner, f"tokenizer pad_to_multiple_of {settings}"
    )
    guards.require(tokenizer, TOKENIZER, "pad")
    return Padding(tokenizer, guards, allocate, *rest, multiple=multiple)  # type: ignore[misc]


def _bound_pad(owner: Any, guards: Guards, allocate: Allocate) -> Collator | None:
    """`partial(tokenizer.pad, return_tensors="pt")`."""
    if owner.args or (settings := settings_of(guards.equal(owner.keywords.copy))) is None:
        return None
    pad = Padding(owner.func.__self__, guards, allocate, **settings)
    whole = _collator(owner, lambda features: BatchEncoding(pad(features)), pad.outline)
    return whole._replace(name="the tokenizer's pad")


def _with_padding(owner: Any, guards: Guards, allocate: Allocate) -> Collator:
    pad = _padding(owner, guards, allocate, "padding max_length")

    def collate(features: Features) -> Any:
        batch = pad(features)
        for name in ("label", "label_ids"):
            if name in batch:
                batch["labels"] = batch.pop(name)
        return BatchEncoding(batch)

    return _collator(owner, collate, pad.outline)


def _without_labels(features: Features) -> tuple[str, Features]:
    name = "label" if "label" in features else "labels"
    return name, {key: feature for key, feature in features.items() if key != name}


def _label_fill(owner: Any, guards: Guards) -> int:
    (fill,) = guards.attributes(owner, "label_pad_token_id")
    need(type(fill) is int, "label_pad_token_id is not an integer")
    return fill


def _token_labels(owner: Any, guards: Guards, allocate: Allocate) -> Collator:
    pad, fill = _padding(owner, guards, allocate, "padding max_length"), _label_fill(owner, guards)

    def collate(features: Features) -> Any:
        name, rest = _without_labels(features)
        batch = pad(rest)
        if name in features:
            batch[name] = pad.labels(features[name], batch["input_ids"].shape[1], fill)
        return BatchEncoding(batch)

    return _collator(owner, collate, pad.outline)


def _seq2seq(owner: Any, guards: Guards, allocate: Allocate) -> Collator:
    pad, fill = _padding(owner, guards, allocate, "padding max_length"), _label_fill(owner, guards)
    model, padding, length = guards.attributes(owner, "model padding max_length")
    need(padding not in (False, "do_not_pad"), "the collator doesn't pad")
    width = pad.rounded(length) if padding == "max_length" and length else None
    shift = guards.equal(partial(getattr, model, "prepare_decoder_input_ids_from_labels", None))
    is_librarys = shift is None or package_of(getattr(shift, "__func__", shift)) == "transformers"
    need(is_librarys, "the model has its own prepare_decoder_input_ids_from_labels")

    def collate(features: Features) -> Any:
        name, rest = _without_labels(features)
        batch: dict[str, Any] = pad(rest)
        batch["labels"] = pad.labels(features[name], width, fill) if name in features else None
        if shift and name in features:
            batch["decoder_input_ids"] = shift(labels=batch["labels"])
        return BatchEncoding(batch)

    return _collator(owner, collate, pad.outline, calls_library=shift is not None)


def _language_model(owner: Any, guards: Guards, allocate: Allocate) -> Collator:
    pad = _padding(owner, guards, allocate, "")
    tokenizer, masks = guards.attributes(owner, "tokenizer mlm")
    is_seeded = guards.equal(lambda: getattr(owner, "seed", None) is not None)
    if masks:
        guards.require(owner, f"{HOME}.DataCollatorForLanguageModeling", "torch_mask_tokens")
        guards.require(tokenizer, TOKENIZER, "get_special_tokens_mask")
    pad_id = tokenizer.pad_token_id
    takes_offsets = hasattr(owner, "whole_word_mask")  # Older versions leave them in the batch.

    def collate(features: Features) -> Any:
        if masks and is_seeded and not _has_generator(owner):
            raise Fallback("the collator seeds its generator in its first batch")
        batch = pad(features)
        special = batch.pop("special_tokens_mask", None)
        offsets = batch.pop("offset_mapping", None) if takes_offsets else None
        if masks:
            batch["input_ids"], batch["labels"] = _masked(
                owner, batch["input_ids"], special, offsets
            )
        else:
            ids = batch["input_ids"].numpy()
            batch["labels"] = torch.from_numpy(np.where(ids == pad_id, -100, ids))
        return BatchEncoding(batch)

    return _collator(owner, collate, f"{pad.outline} {masks}", calls_library=bool(masks))


def _has_generator(owner: Any) -> bool:
    is_ours = getattr(owner, "_generator_pid", os.getpid()) == os.getpid()
    return is_ours and isinstance(owner.generator, torch.Generator)


def _masked(owner: Any, ids: torch.Tensor, special: Any, offsets: Any) -> Any:
    """The draws are the library's own. It would look for special tokens one at a time."""
    if special is None:
        special = torch.from_numpy(
            np.isin(ids.numpy(), owner.tokenizer.all_special_ids, kind="sort")
        )
    more = {} if offsets is None else {"offset_mapping": offsets}
    return owner.torch_mask_tokens(ids, special_tokens_mask=special, **more)


def _remove_columns(owner: Any, guards: Guards, allocate: Allocate) -> Collator | None:
    """The Trainer's wrapper. Its own method logs the columns that it drops."""
    wrapped, columns = guards.attributes(owner, "data_collator signature_columns")
    if (inner := collator(wrapped, guards, allocate)) is None:
        return None
    kept = guards.equal(partial(frozenset, columns))

    def of_columns(features: Features) -> Any:
        owner._remove_columns(features)
        return inner.of_columns({key: each for key, each in features.items() if key in kept})

    def of_samples(samples: Any) -> Any:
        samples = list(map(owner._remove_columns, samples))
        return inner.of_samples(samples)

    return inner._replace(of_columns=of_columns, of_samples=of_samples)


#: By class: the methods whose work is done here, and the function that stands in for them.
_BUILDERS: dict[str, tuple[str, Callable[[Any, Guards, Allocate], Collator | None]]] = {
    f"{HOME}.DefaultDataCollator": ("__call__", _default),
    f"{HOME}.DataCollatorWithPadding": ("__call__", _with_padding),
    f"{HOME}.DataCollatorForTokenClassification": ("torch_call", _token_labels),
    f"{HOME}.DataCollatorForSeq2Seq": ("__call__", _seq2seq),
    f"{HOME}.DataCollatorForLanguageModeling": ("torch_call", _language_model),
    "transformers.trainer_utils.RemoveColumnsCollator": (
        "__call__ _remove_columns",
        _remove_columns,
    ),
}

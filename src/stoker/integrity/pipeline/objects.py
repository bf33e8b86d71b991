"""What the tokenizer and the model in the user's variables expect of the data."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from stoker.inspection.datasets import attributes, walk


@dataclass(frozen=True)
class SpecialTokens:
    bos: int | None
    eos: int | None
    pad: int | None
    #: Those that may end a turn in place of `eos`.
    others: frozenset[int]


def special_tokens(holders: list[Any]) -> SpecialTokens | None:
    return tokens_among(part.value for part in walk(holders))


def tokens_among(values: Iterable[Any]) -> SpecialTokens | None:
    """Of the Hugging Face tokenizers among them. None if there is none, or if they disagree."""
    module = sys.modules.get("transformers.tokenization_utils_base")
    base = getattr(module, "PreTrainedTokenizerBase", ())
    found = {_tokens_of(value) for value in values if issubclass(type(value), base)}
    return found.pop() if len(found) == 1 else None


def _tokens_of(tokenizer: Any) -> SpecialTokens:
    special = {*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", ())}
    plain = {tokenizer.bos_token_id, tokenizer.pad_token_id, tokenizer.unk_token_id}
    return SpecialTokens(
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        tokenizer.pad_token_id,
        frozenset(special - plain),
    )


def model_classes(values: Iterable[Any]) -> set[str]:
    """The full names of the models among them, and of the modules that they wrap."""
    models = [value for value in values if issubclass(type(value), torch.nn.Module)]
    for _ in range(3):
        models += [inner for m in models for inner in attributes(m).get("_modules", {}).values()]
    return {f"{type(model).__module__}.{type(model).__name__}" for model in models}

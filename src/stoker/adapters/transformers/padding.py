"""`tokenizer.pad(samples, return_tensors="pt")`, for a whole batch at once."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from stoker.columns.features import Feature, Features, inferred_dtype, stacked, to_tensor
from stoker.columns.guards import Guards
from stoker.fallback import Fallback, NotKnown, need
from stoker.reading import Allocate, Rows

TOKENIZER = "transformers.tokenization_utils_base.PreTrainedTokenizerBase"
_SETTINGS = attrgetter("pad_token_id", "pad_token_type_id", "padding_side", "model_max_length")
_KEYWORDS = {"padding": "padding", "max_length": "max_length", "pad_to_multiple_of": "multiple"}


def settings_of(keywords: dict[str, Any]) -> dict[str, Any] | None:
    """`Padding`'s arguments for a call of `pad` with these keywords. None if it has others."""
    settings = {own: keywords[name] for name, own in _KEYWORDS.items() if name in keywords}
    is_usual = len(keywords) == len(settings) + 1 and keywords.get("return_tensors") == "pt"
    return settings if is_usual else None


class Padding:
    def __init__(
        self,
        tokenizer: Any,
        guards: Guards,
        allocate: Allocate,
        padding: Any = True,
        max_length: Any = None,
        multiple: Any = None,
    ) -> None:
        guards.require(tokenizer, TOKENIZER, "_pad _get_padding_truncation_strategies")
        pad_id, type_id, side, _ = guards.equal(partial(_SETTINGS, tokenizer))
        names = guards.equal(lambda: tuple(tokenizer.model_input_names))
        decide = partial(
            tokenizer._get_padding_truncation_strategies, padding=padding, max_length=max_length
        )
        try:
            strategy, _, length, _ = decide(verbose=False)
        except ValueError as error:
            raise NotKnown("the tokenizer can't pad with these settings") from error
        self._pads = strategy.value != "do_not_pad"
        self._length = length if strategy.value == "max_length" else None
        sizes = [size for size in (self._length, multiple) if size is not None]
        need(all(type(size) is int and size > 0 for size in sizes), "a length is not a count")
        need(side in ("left", "right"), f"the tokenizer's padding_side is {side!r}")
        need(not self._pads or type(pad_id) is type(type_id) is int, "a pad id is not an integer")
        #: The library warns in each batch that it ignores `max_length`.
        self._warn = decide if padding is True and max_length is not None else None
        self._main, self._adds_mask = names[0], "attention_mask" in names
        self._fills = {"token_type_ids": type_id, "special_tokens_mask": 1, self._main: pad_id}
        self._fills |= {"attention_mask": 0} if self._adds_mask else {}
        self._is_left, self._multiple, self._allocate = side == "left", multiple, allocate
        self.outline = repr((strategy.value, self._length, multiple, side, names))

    def __call__(self, features: Features) -> dict[str, torch.Tensor]:
        main = features.get(self._main)
        if main is None or not main.is_flat or not main.values.size:
            raise Fallback(f"the samples have no lists of integers as {self._main!r}")
        assert main.lengths is not None
        longest = int(main.lengths.max())
        places = self._places(main.lengths, self.rounded(self._length or longest))
        if not self._pads:
            places = np.ones(stacked(self._main, main).shape, bool)
        batch = {name: self._field(name, each, main, places) for name, each in features.items()}
        if self._adds_mask and "attention_mask" not in batch:
            batch["attention_mask"] = to_tensor(places, torch.int64, self._allocate)
        if self._warn:
            self._warn()
        return batch

    def rounded(self, length: int) -> int:
        return -(-length // self._multiple) * self._multiple if self._multiple else length

    def labels(self, labels: Feature, width: int | None, fill: int) -> torch.Tensor:
        """With no width, to that of the longest, rounded up."""
        if not labels.is_flat or not labels.values.size:
            raise Fallback("the labels are not lists of integers")
        assert labels.lengths is not None
        width = width or self.rounded(int(labels.lengths.max()))
        return self._filled(labels.values, self._places(labels.lengths, width), fill)

    def _places(self, lengths: Rows, width: int) -> Any:
        """Where the samples' own values go, in a row for each."""
        if lengths[lengths.argmax()] > width:
            raise Fallback("a sample is longer than the length that it is padded to")
        steps = np.arange(width - 1, -1, -1) if self._is_left else np.arange(width)
        return steps < lengths[:, None]

    def _filled(self, values: Any, places: Any, fill: int) -> torch.Tensor:
        if values.size == places.size:
            return to_tensor(values.reshape(places.shape), torch.int64, self._allocate)
        out = self._allocate(places.shape, torch.int64)
        numbers = out.numpy()
        numbers.fill(fill)
        numbers[places] = values
        return out

    def _field(self, name: str, feature: Feature, main: Feature, places: Any) -> torch.Tensor:
        is_nested_mask = name == "attention_mask" and not feature.is_flat
        if name not in self._fills and not is_nested_mask:
            return to_tensor(stacked(name, feature), _dtype(name, feature, main), self._allocate)
        # An array can't be padded unless the ids are one too, which makes lists of them all.
        is_listed = feature.holder is list or main.holder is not list
        if not (feature.is_flat and is_listed and np.all(feature.lengths == main.lengths)):
            raise Fallback(f"{name!r} is not a list of integers that is as long as the ids")
        return self._filled(feature.values, places, self._fills[name])


def _dtype(name: str, feature: Feature, main: Feature) -> torch.dtype:
    """That of Python's numbers, which is all that the library makes of most arrays."""
    dtype = inferred_dtype(feature._replace(holder=list))
    is_numpy_scalar = feature.holder is np.ndarray and feature.lengths is None
    if feature.holder is list or (main.holder is not list and not is_numpy_scalar):
        return dtype
    if feature.lengths is None and inferred_dtype(feature) is dtype:
        return dtype
    raise Fallback(f"{name!r} is held in another way than the ids")

"""One text's tokens as a cache entry, and a batch that is built from such entries."""

import json
import threading
from array import array
from collections import UserList
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from struct import Struct
from typing import Any

import numpy as np
import torch
import zstandard

#: The numbers of tokens and sequences. The fields follow, and perhaps the `Encoding`, compressed.
_COUNT = Struct("2i")
_ONE = array("i", [1])
_unbind_copy: Any = torch.unbind_copy  # Its stub has the wrong result.
_WIDTH = np.dtype(np.int32)
#: By their keys in a batch, the `Encoding`'s attributes.
FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}


class _Compressor(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=-1).compress


_compressor = _Compressor()


def counts_of(entry: bytes) -> tuple[int, ...]:
    """Of tokens, and of sequences."""
    return _COUNT.unpack_from(entry)


class Layout:
    """How a call with some settings lays its tokens out."""

    def __init__(self, keys: list[str], padding: dict[str, Any] | None, tensors: Any) -> None:
        self._keys, self._padding, self._tensors = keys, padding, tensors
        self._is_left = padding is not None and padding["direction"] == "left"
        ids = (padding["pad_id"], padding["pad_type_id"]) if padding else (0, 0)
        fills = dict(zip(FIELDS, (*ids, 0, 1), strict=True))
        self._fills = np.array([fills[key] for key in keys]).reshape(-1, 1, 1)
        is_fixed = tensors and padding and padding["length"]
        self._blank: Any = self._fills.repeat(self._length(0), axis=2) if is_fixed else None

    def entry(self, encoding: Any, is_whole: bool) -> bytes:
        """The fields are stored without padding, which depends on the rest of the batch."""
        mask = encoding.attention_mask
        count = len(mask) - mask.count(0)
        part = slice(len(mask) - count, None) if self._is_left else slice(count)
        fields = [
            _ONE * count
            if key == "attention_mask"
            else array("i", getattr(encoding, FIELDS[key])[part])
            for key in self._keys
        ]
        state = _compressor.compress(encoding.__getstate__()) if is_whole else b""
        return b"".join((_COUNT.pack(count, encoding.n_sequences), *fields, state))

    def data(self, entries: list[bytes], is_batch: bool) -> tuple[Any, int]:
        """The fields, or None if the rows can't form a tensor; and the length of a padded row."""
        keys = self._keys
        if len(entries) == 1 and self._blank is not None:
            return self._one(entries)
        counts = [_COUNT.unpack_from(entry)[0] for entry in entries]
        length = self._length(max(counts))
        rows = [
            np.ndarray((len(keys), count), _WIDTH, entry, _COUNT.size)
            for entry, count in zip(entries, counts, strict=True)
        ]
        if not length or max(counts) > length or (not self._padding and min(counts) < length):
            if self._tensors:
                return None, length
            return self._lists(rows, length, is_batch), length
        block = np.empty((len(keys), len(rows), length), np.int64)
        block[:] = self._fills
        for number, row in enumerate(rows):
            start = length - row.shape[1] if self._is_left else 0
            block[:, number, start : start + row.shape[1]] = row
        return dict(zip(keys, self._converted(block, is_batch), strict=True)), length

    def stored_encodings(self, entries: list[bytes], length: int) -> Callable[[], Any] | None:
        """A function that rebuilds them. None if the entries don't have them."""
        row = len(self._keys) * _WIDTH.itemsize
        states = [entry[_COUNT.size + row * counts_of(entry)[0] :] for entry in entries]
        return partial(_rebuilt, states, length, self._padding) if all(states) else None

    def _one(self, entries: list[bytes]) -> tuple[Any, int]:
        """The usual call of a `__getitem__`, where each microsecond shows."""
        block, count = self._blank.copy(), _COUNT.unpack_from(entries[0])[0]
        fields, _, length = block.shape
        if count > length:
            return None, length
        row = np.ndarray((fields, 1, count), _WIDTH, entries[0], _COUNT.size)
        block[:, :, slice(length - count, None) if self._is_left else slice(count)] = row
        return dict(zip(self._keys, self._converted(block, True), strict=True)), length

    def _length(self, longest: int) -> int:
        if (padding := self._padding) is None:
            return longest
        length = longest if padding["length"] is None else padding["length"]
        return length + -length % (padding["pad_to_multiple_of"] or 1)

    def _converted(self, block: Any, is_batch: bool) -> Sequence[Any]:
        if self._tensors == "pt":
            return _unbind_copy(torch.from_numpy(block))
        if self._tensors == "np":
            return [field.copy() for field in block]
        return (block if is_batch else block[:, 0]).tolist()

    def _lists(self, rows: list[Any], length: int, is_batch: bool) -> dict[str, Any]:
        data: dict[str, Any] = {key: [] for key in self._keys}
        fills = self._fills.ravel().tolist()
        for row in rows:
            lacking = length - row.shape[1] if self._padding else 0
            for lists, field, fill in zip(data.values(), row.tolist(), fills, strict=True):
                lists.append(
                    [fill] * lacking + field if self._is_left else field + [fill] * lacking
                )
        return data if is_batch else {key: lists[0] for key, lists in data.items()}


class Encodings(UserList):
    """A `BatchEncoding`'s list of `Encoding`s, which are made only if someone looks at them."""

    _make: Callable[[], Any]

    @classmethod
    def lazily(cls, make: Callable[[], Any]) -> "Encodings":
        """`make` gives the list, or else a function that gives it and can be pickled."""
        encodings = cls.__new__(cls)
        encodings._make = make
        return encodings

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` takes it for a list, and its slices and sums are lists."""
        return list

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        made = self._make()
        return made() if callable(made) else made

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        """Those that are stored stay so on their way from a worker."""
        made = self.data if "data" in vars(self) else self._make()
        return (Encodings.lazily, (made,)) if callable(made) else (list, (made,))


def _rebuilt(states: list[bytes], length: int, padding: dict[str, Any] | None) -> list[Any]:
    return [_encoding(zstandard.decompress(state), length, padding) for state in states]


def _encoding(state: bytes, length: int, padding: dict[str, Any] | None) -> Any:
    from tokenizers import Encoding

    (encoding := Encoding()).__setstate__(state)
    if padding is None or len(encoding) == length:
        return encoding
    # It was stored with another batch, whose longest text was of another length.
    encoding.__setstate__(json.dumps(_unpadded(json.loads(state), padding["direction"])).encode())
    names = ("direction", "pad_id", "pad_type_id", "pad_token")
    encoding.pad(length, **{name: padding[name] for name in names})
    return encoding


def _unpadded(state: dict[str, Any], direction: str) -> dict[str, Any]:
    count = sum(state["attention_mask"])
    start = len(state["ids"]) - count if direction == "left" else 0
    ranges = {
        number: {end: at - start for end, at in span.items()}
        for number, span in state.pop("sequence_ranges").items()
    }
    overflowing = [_unpadded(each, direction) for each in state.pop("overflowing")]
    fields = {name: field[start : start + count] for name, field in state.items()}
    return fields | {"sequence_ranges": ranges, "overflowing": overflowing}

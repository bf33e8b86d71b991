"""Finds a batch's tokens, their attention mask and their labels."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import Fields

_IDS = re.compile(r"(?<!decoder_)input_ids|'(tokens|token_ids|ids|src|text)'")
#: Under other names, true may stand for padding, as it does in torch's own layers.
_MASK = re.compile(r"(?<!decoder_)attention_mask")
_LABELS = re.compile(r"\['labels'\]$")
_UNNAMED = re.compile(r"(\[\d+\])*")


@dataclass(frozen=True)
class TokenBatch:
    """Each array is (row, position)."""

    keys: list[Any]
    ids: np.ndarray
    attended: np.ndarray | None
    #: Under Hugging Face's name, and so with its rule that -100 is left out of the loss.
    labels: np.ndarray | None
    #: The fields that these came from, the tokens' first.
    paths: list[str]


def tokens_of(fields: Fields, keys: list[Any]) -> TokenBatch | None:
    rows = {
        path: value.reshape(-1, value.shape[-1])
        for path, value in fields.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "bif" and value.size
        if value.ndim == 2 or (value.ndim == 3 and value.shape[1] == 1)
    }
    whole = [path for path, value in rows.items() if value.dtype.kind == "i"]
    first = [path for path in list(fields)[:1] if path in whole and _UNNAMED.fullmatch(path)]
    if (ids := next(iter([*filter(_IDS.search, whole), *first]), None)) is None:
        return None
    alike = [path for path in rows if path != ids and rows[path].shape == rows[ids].shape]
    masks = (p for p in alike if _MASK.search(p) and np.isin(rows[p], (0, 1)).all())
    mask, labels = next(masks, None), next(filter(_LABELS.search, whole), None)
    if labels and (len(rows[labels]) != len(rows[ids]) or rows[labels].shape[1] < 2):
        labels = None
    return TokenBatch(
        keys if len(keys) == len(rows[ids]) else [],
        rows[ids].copy(),
        rows[mask] != 0 if mask else None,
        rows[labels].copy() if labels else None,
        list(filter(None, (ids, mask, labels))),
    )


def end_runs(rows: np.ndarray, value: int) -> np.ndarray:
    """For each row, how many times it repeats the value at its end."""
    return np.cumprod(rows[:, ::-1] == value, axis=1).sum(1)


def guessed_pad(batches: list[TokenBatch]) -> int | None:
    """With no tokenizer: the one value that fills rows' ends, and that is rare before them."""
    values, times = np.unique(np.hstack([b.ids[:, -1] for b in batches]), return_counts=True)
    pad, everything = int(values[times.argmax()]), np.hstack([b.ids.ravel() for b in batches])
    at_ends = sum(int(end_runs(batch.ids, pad).sum()) for batch in batches)
    within = int(np.sum(everything == pad)) - at_ends
    is_text = len(np.unique(everything)) >= limits.MIN_VOCABULARY
    return pad if is_text and within < 0.1 * (len(everything) - at_ends) else None

"""A batch from a ConcatDataset: each part reads its own rows, and the pieces are merged."""

from typing import Any

import numpy as np
import torch

from stoker.loader.plan import Allocate, Rows
from stoker.loader.rows.collation import RECYCLE_FROM_BYTES, Field
from stoker.loader.rows.columns import Irregular


def concatenated(parts: list[Field], ends: Rows, allocate: Allocate) -> Field:
    starts = np.concatenate([[0], ends[:-1]])

    def read(rows: Rows, generator: torch.Generator) -> Any:
        owners = ends.searchsorted(rows, "right")
        inner = rows - starts[owners]
        order = owners.argsort(kind="stable")
        counts = np.bincount(owners)
        inner, pieces, done = inner[order], [], 0
        for part in counts.nonzero()[0].tolist():
            count = int(counts[part])
            pieces.append(parts[part](inner[done : done + count], generator))
            done += count
        return _merged(pieces, order, allocate)

    return read


def _merged(pieces: list[Any], order: Rows, allocate: Allocate) -> Any:
    """The pieces, one after another, hold the batch's samples `order[0]`, `order[1]`, ..."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if len({_form(piece) for piece in pieces}) > 1:
        raise Irregular("the parts give samples of different forms")
    if type(first) is torch.Tensor:
        return _merged_tensors(pieces, order, allocate)
    if type(first) is dict:
        return {key: _merged([piece[key] for piece in pieces], order, allocate) for key in first}
    if _holds_text(first):
        texts = [text for piece in pieces for text in piece]
        return type(first)(texts[position] for position in order.argsort().tolist())
    if type(first) is list:
        return [_merged(list(fields), order, allocate) for fields in zip(*pieces, strict=True)]
    raise Irregular(f"a {type(first).__name__} can't be merged")


def _form(piece: Any) -> Any:
    if type(piece) is torch.Tensor:
        return piece.dtype, piece.shape[1:], piece.device
    return tuple(piece) if type(piece) is dict else (type(piece), _holds_text(piece))


def _holds_text(piece: Any) -> bool:
    return type(piece) in (list, tuple) and bool(piece) and isinstance(piece[0], str | bytes)


def _merged_tensors(pieces: list[torch.Tensor], order: Rows, allocate: Allocate) -> torch.Tensor:
    first = pieces[0]
    if not first.is_cpu or first.nbytes // len(first) * len(order) < RECYCLE_FROM_BYTES:
        back = torch.from_numpy(order.argsort()).to(first.device)
        return torch.cat(pieces).index_select(0, back)
    out = allocate((len(order), *first.shape[1:]), first.dtype)
    for piece, places in zip(
        pieces, torch.from_numpy(order).split(list(map(len, pieces))), strict=True
    ):
        out[places] = piece
    return out

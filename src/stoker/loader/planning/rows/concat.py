"""A batch from a ConcatDataset: each part reads its own rows, and the pieces are merged."""

from itertools import groupby, islice
from typing import Any

import numpy as np
import torch

from stoker.fallback import Fallback
from stoker.loader.planning.rows.collation import RECYCLE_FROM_BYTES
from stoker.reading import Allocate, Pending, Reader, Rows, finished


def concatenated(parts: list[Reader], ends: Rows, allocate: Allocate) -> Reader:
    starts = np.concatenate([[0], ends[:-1]])

    def read(rows: Rows) -> Any:
        owners = ends.searchsorted(rows, "right")
        inner = rows - starts[owners]
        order = owners.argsort(kind="stable")
        counts = np.bincount(owners)
        inner, pieces, done = inner[order], {}, 0
        for part in counts.nonzero()[0].tolist():
            count = int(counts[part])
            pieces[part] = parts[part](inner[done : done + count])
            done += count

        def merge() -> Any:
            return _merged(list(map(finished, pieces.values())), order, allocate)

        if Pending not in map(type, pieces.values()):
            return merge()
        turns = iter(owners.tolist())

        def draw(count: int, state: torch.Tensor) -> None:
            for part, run in groupby(islice(turns, count)):
                if type(pieces[part]) is Pending:
                    pieces[part].draw(len(list(run)), state)

        return Pending(draw, merge)

    return read


def _merged(pieces: list[Any], order: Rows, allocate: Allocate) -> Any:
    """The pieces, one after another, hold the batch's samples `order[0]`, `order[1]`, ..."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if len({_form(piece) for piece in pieces}) > 1:
        raise Fallback("the parts give samples of different forms")
    if type(first) is torch.Tensor:
        return _merged_tensors(pieces, order, allocate)
    if type(first) is dict:
        return {key: _merged([piece[key] for piece in pieces], order, allocate) for key in first}
    if _holds_text(first):
        texts = [text for piece in pieces for text in piece]
        return type(first)(texts[position] for position in order.argsort().tolist())
    if type(first) is list:
        return [_merged(list(fields), order, allocate) for fields in zip(*pieces, strict=True)]
    raise Fallback(f"a {type(first).__name__} can't be merged")


def _form(piece: Any) -> Any:
    if type(piece) is torch.Tensor:
        return piece.dtype, piece.shape[1:], piece.device
    if type(piece) is dict:
        return tuple(piece)
    is_fields = type(piece) is list and not _holds_text(piece)
    return type(piece), len(piece) if is_fields else None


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

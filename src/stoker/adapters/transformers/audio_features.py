"""Calls of feature extractors for audio, served from the cache.

Where a clip's features don't depend on the rest of its batch, each clip is cached on its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from stoker.adapters.transformers.draws import may_draw
from stoker.patching.patches import fetch
from stoker.patching.pure_calls import kept, kept_each

#: These pad or cut each clip to one length. Whisper draws only if it has a `dither`.
_BY_CLIP = ("WhisperFeatureExtractor", "ASTFeatureExtractor")


def call(original: Callable[..., Any], extractor: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for `__call__`."""
    kind, run = extractor.__class__, partial(original, extractor, *args, **kwargs)
    name, by_clip = f"transformers.{kind.__name__}", kind.__name__ in _BY_CLIP
    if getattr(extractor, "dither", 0) or (not by_clip and may_draw(kind)):
        fetch.resources.tally.fell_back(f"{name} is not cached, as it may draw random numbers")
        return run()
    settings = dict(kwargs)
    clips = args[0] if args else settings.pop("raw_speech", None)
    if not _is_batch(clips):
        return run() if _names_a_file(clips) else kept(name, (extractor, args, kwargs), run)
    if by_clip and len(args) <= 1 and _is_padded_alike(settings):
        compute = partial(_each, original, extractor, settings)
        rows = kept_each(name, (extractor, settings), clips, compute)
        return _batch(rows, settings["return_tensors"]) if rows else run()
    return kept(name, (extractor, args, kwargs), run) if len(clips) == 1 else run()


def _is_batch(clips: Any) -> bool:
    is_list = type(clips) in (list, tuple) and len(clips) > 0
    return is_list and all(type(clip) is np.ndarray and clip.ndim == 1 for clip in clips)


def _names_a_file(clips: Any) -> bool:
    return isinstance(clips[0] if type(clips) in (list, tuple) and clips else clips, str)


def _is_padded_alike(settings: dict[str, Any]) -> bool:
    is_fixed = settings.get("padding", "max_length") == "max_length"
    is_stacked = settings.setdefault("return_tensors", None) in ("pt", "np")
    return is_fixed and is_stacked and settings.get("truncation", True) is True


def _each(original: Any, extractor: Any, settings: dict[str, Any], clips: list[Any]) -> list[Any]:
    """One by one, so that a clip's rounding never depends on its batch. It is quicker, too."""
    return [
        original(extractor, [clip], **settings | {"return_tensors": "np"}).data for clip in clips
    ]


def _batch(rows: list[dict[str, Any]], tensors: str) -> Any:
    from transformers import BatchFeature

    data = {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return BatchFeature(data if tensors == "pt" else {key: it.numpy() for key, it in data.items()})


def _stacked(rows: list[Any]) -> torch.Tensor:
    tensors = list(map(torch.from_numpy, rows))
    shape = len(rows), *tensors[0].shape[1:]
    if not tensors[0].is_contiguous():  # Whisper's mask is a view of one for each sample.
        spread = torch.empty_strided(shape, tensors[0].stride(), dtype=tensors[0].dtype)
        return spread.copy_(torch.cat(tensors))
    return torch.cat(tensors, out=fetch.resources.allocate_batch(shape, tensors[0].dtype))

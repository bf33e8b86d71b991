"""The stand-ins for `VideoDecoder`'s methods. Each says which frames its call asks for."""

import operator
import weakref
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torchcodec import Frame, FrameBatch
from torchcodec.decoders import VideoDecoder

from stoker.adapters.torchcodec.reader import Reader
from stoker.fallback import Fallback
from stoker.patching.patches import Patch, fetch, on_method

_readers: "weakref.WeakKeyDictionary[Any, Reader | str]" = weakref.WeakKeyDictionary()
_UNSEEN = "a VideoDecoder that was opened outside __getitem__ is not cached"
_SUBCLASS = "a subclass of VideoDecoder is not cached"


def patches() -> list[Patch]:
    named = _STAND_INS.items()
    return [patch for name, each in named for patch in on_method(VideoDecoder, name, each)]


def _init(init: Callable[..., None], decoder: Any, /, *args: Any, **options: Any) -> None:
    init(decoder, *args, **options)
    source = args[0] if args else options.pop("source")
    try:
        if type(decoder) is VideoDecoder:
            _readers[decoder] = Reader(decoder, source, options)
    except Fallback as reason:
        _readers[decoder] = str(reason)


def _get(
    indices_of: Callable[..., Any],
    getter: Callable[..., Any],
    decoder: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`indices_of` gives an index for a `Frame`, and a list of them for a `FrameBatch`."""
    decode = partial(getter, decoder, *args, **kwargs)
    reader = _readers.get(decoder, _UNSEEN) if type(decoder) is VideoDecoder else _SUBCLASS
    if isinstance(reader, str):
        fetch.resources.tally.fell_back(reader)
        return decode()
    try:
        asked = indices_of(reader, *args, **kwargs)
    except Fallback as reason:
        fetch.resources.tally.fell_back(reason)
        return decode()
    except (IndexError, TypeError, ValueError):  # torchcodec gives its own error.
        asked = None
    indices = [asked] if type(asked) is int else asked
    if not indices or not -reader.length <= min(indices) <= max(indices) < reader.length:
        return decode()
    if (found := reader.cached(decoder, indices, decode)) is None:
        return reader.decoded(decoder, indices, decode)
    data, times, durations = found
    if type(asked) is int:
        return Frame(data[0], times[0], durations[0])
    seconds = (torch.tensor(each, dtype=torch.float64, device="cpu") for each in (times, durations))
    return FrameBatch(data, *seconds)


def _getitem(getitem: Callable[..., Any], decoder: Any, key: Any) -> Any:
    """These make the same calls, and keep the frames' times."""
    if type(decoder) is not VideoDecoder:
        return getitem(decoder, key)
    if isinstance(key, Integral):
        return VideoDecoder.get_frame_at(decoder, int(key)).data
    if type(key) is slice and (bounds := key.indices(len(decoder)))[2] > 0:
        return VideoDecoder.get_frames_in_range(decoder, *bounds).data
    return getitem(decoder, key)


def _frame_at(reader: Reader, index: Any) -> int | None:
    return operator.index(index) if isinstance(index, Integral) else None


def _frames_at(reader: Reader, indices: Any) -> list[int] | None:
    if not torch.is_tensor(indices):
        indices = _tensor(indices)
        indices = indices if indices.dtype is torch.int64 else None
    is_plain = indices is not None and indices.ndim == 1 and indices.is_cpu
    return indices.to(torch.int64).tolist() if is_plain else None


def _frames_in_range(reader: Reader, start: Any, stop: Any, step: Any = 1) -> list[int] | None:
    return list(range(reader.length)[start:stop:step]) if step is None or step > 0 else None


def _frame_played_at(reader: Reader, seconds: Any) -> int | None:
    return reader.timeline.frame_played_at(seconds) if isinstance(seconds, int | float) else None


def _frames_played_at(reader: Reader, seconds: Any) -> list[int] | None:
    seconds = seconds if torch.is_tensor(seconds) else _tensor(seconds, dtype=torch.float64)
    is_plain = seconds.ndim == 1 and seconds.is_cpu
    return reader.timeline.indices_at(seconds.double().tolist()) if is_plain else None


def _frames_played_in_range(
    reader: Reader, start_seconds: Any, stop_seconds: Any, fps: Any = None
) -> list[int] | None:
    if fps is not None:
        raise Fallback("frames that torchcodec resamples to another rate are not cached")
    if not all(isinstance(each, int | float) for each in (start_seconds, stop_seconds)):
        return None
    return reader.timeline.indices_between(start_seconds, stop_seconds)


def _tensor(values: Any, **options: Any) -> torch.Tensor:
    try:
        return torch.tensor(values, **options)
    except RuntimeError as error:
        raise TypeError from error


_GETTERS: dict[str, Callable[..., Any]] = {
    "get_frame_at": _frame_at,
    "get_frames_at": _frames_at,
    "get_frames_in_range": _frames_in_range,
    "get_frame_played_at": _frame_played_at,
    "get_frames_played_at": _frames_played_at,
    "get_frames_played_in_range": _frames_played_in_range,
}
_STAND_INS: dict[str, Callable[..., Any]] = {
    "__init__": _init,
    "__getitem__": _getitem,
    **{name: partial(_get, indices_of) for name, indices_of in _GETTERS.items()},
}

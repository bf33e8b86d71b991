"""What a `decord.VideoReader` becomes when it is opened during a fetch."""

from collections.abc import Callable
from typing import Any

import decord
import numpy as np
from decord.bridge import bridge_out

from stoker.adapters.decord.playback import Playback
from stoker.fallback import Fallback
from stoker.patching.patches import Patch, fetch, on_method
from stoker.patching.video import VideoFile

_Genuine: Any = decord.video_reader.VideoReader
_ARGUMENTS = ("uri", "ctx", "width", "height", "num_threads", "fault_tol")


def patches() -> list[Patch]:
    return on_method(_Genuine, "__init__", _init)


def _init(init: Callable[..., None], reader: Any, /, *args: Any, **kwargs: Any) -> None:
    init(reader, *args, **kwargs)
    options = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
    try:
        if type(reader) is not _Genuine or options.pop("ctx", decord.cpu()).device_type != 1:
            raise Fallback("a decord reader of another class, or on a GPU, is not cached")
        reader._playback = Playback(VideoFile(options.pop("uri")), options, reader)
    except Fallback as reason:
        fetch.resources.tally.fell_back(reason)
    else:
        reader.__class__ = VideoReader


class VideoReader(_Genuine):
    """It catches up, and is decord's own class again, before any call that is not covered."""

    _playback: Playback

    def get_batch(self, indices: Any) -> Any:
        indices = self._validate_indices(indices)
        if indices.ndim != 1 or not indices.size:
            return self._taken_over().get_batch(indices)
        return bridge_out(self._frames(indices.tolist()))

    def __getitem__(self, idx: Any) -> Any:
        if type(idx) is slice:
            return super().__getitem__(idx)
        if not (isinstance(idx, int | np.integer) and -len(self) <= idx < len(self)):
            return self._taken_over()[idx]
        return bridge_out(decord.nd.array(self._frames([int(idx) % len(self)]).asnumpy()[0]))

    def seek(self, pos: Any) -> None:
        if type(pos) is not int or pos:
            return self._taken_over().seek(pos)
        self._playback.rewind()

    def next(self) -> Any:
        return self._taken_over().next()

    def seek_accurate(self, pos: Any) -> None:
        self._taken_over().seek_accurate(pos)

    def skip_frames(self, num: Any = 1) -> None:
        self._taken_over().skip_frames(num)

    def _frames(self, indices: list[int]) -> Any:
        try:
            return self._playback.frames(self, indices)
        except BaseException:  # Where the reader has stopped is not known.
            self.__class__ = _Genuine
            raise

    def _taken_over(self) -> Any:
        if fetch.active:
            fetch.resources.tally.fell_back("this use of a decord reader is not cached")
        self.__class__ = _Genuine
        self._playback.catch_up(self)
        return self

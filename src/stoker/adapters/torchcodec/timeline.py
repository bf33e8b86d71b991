"""Which frame a `VideoDecoder` gives for a time, and where its key frames are."""

import math
from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any

import numpy as np
from torchcodec import decoders

from stoker.fallback import Fallback
from stoker.patching.video import Frames, spending

#: In approximate mode torchcodec doesn't read a file through, so only one up to this size is.
MAX_SCANNED_BYTES = 2**30
_TIMES, _DURATIONS, _IS_KEY = range(3)
_SAME_SECONDS = 1e-6
_UNLISTED = "a video whose frames torchcodec can't list is not cached"


class Timeline:
    """Methods give None for times that torchcodec refuses, and raise Fallback where unsure."""

    def __init__(self, decoder: Any, frames: Frames, is_exact: bool) -> None:
        metadata = decoder.metadata
        self._frames, self._is_exact, self._stream = frames, is_exact, decoder.stream_index
        self._begin, self._end = metadata.begin_stream_seconds, metadata.end_stream_seconds
        self._rate, self._length = metadata.average_fps_from_header, len(decoder)

    def indices_at(self, seconds: list[float]) -> list[int] | None:
        if not all(self._begin <= each < self._end for each in seconds):
            return None
        if self._is_exact:
            return [bisect_right(self._table[_TIMES], each) - 1 for each in seconds]
        if not hasattr(decoders, "Demuxer"):  # Older versions count from another start.
            raise Fallback(_UNLISTED)
        return [math.floor((each - self._begin) * self._rate) for each in seconds]

    def indices_between(self, start: float, stop: float) -> list[int] | None:
        if not (start < stop <= self._end and (first := self.indices_at([start]))):
            return None
        if self._is_exact:
            return list(range(first[0], bisect_left(self._table[_TIMES], stop)))
        return list(range(first[0], math.ceil((stop - self._begin) * self._rate)))

    def frame_played_at(self, seconds: float) -> int | None:
        """This call goes by the frames' own times, in either mode."""
        if not self._begin <= seconds < self._end:
            return None
        times, durations, is_key = self._table
        index = bisect_right(times, seconds) - 1
        ends = (times + durations)[max(index - 1, 0) : index + 1]
        is_sure = index >= 0 and np.count_nonzero(ends > seconds + _SAME_SECONDS) == 1
        is_sure = is_sure and seconds + _SAME_SECONDS < ends[-1]
        # The seek rounds the time, which may then lead to the next key frame.
        is_rounded = seconds - times[index] > durations[index] / 4 and any(is_key[index + 1 :][:1])
        has_index = self._is_exact or self.is_on_time(index, times[index])
        if is_rounded or not (is_sure and has_index):
            raise Fallback("a time that is close to two frames' is not cached")
        return index

    def is_on_time(self, index: int, seconds: float) -> bool:
        """Whether the frame at this time is that of the index, if the rate is constant."""
        return abs(self._begin + index / self._rate - seconds) < _SAME_SECONDS

    def check_seeks(self) -> None:
        """Raises Fallback if a seek may overshoot, so that a frame depends on the call before.

        That happens where frames are shown before a key frame that they are stored after.
        """
        if (self._frames.file.is_avi or not self._is_exact) and not self._scanned[1]:
            raise Fallback("a video in which torchcodec's seeks overshoot is not cached")

    @cached_property
    def key_times(self) -> Any:
        return self._table[_TIMES][self._table[_IS_KEY] > 0]

    @property
    def _table(self) -> Any:
        """Three rows, with a column for each frame."""
        return self._scanned[0]

    @property
    def _scanned(self) -> tuple[Any, bool]:
        """The table, and whether seeks go where they should."""
        if isinstance(found := self._scanned_or_reason, str):
            raise Fallback(found)
        return found

    @cached_property
    def _scanned_or_reason(self) -> tuple[Any, bool] | str:
        frames, file = self._frames, self._frames.file
        stored = frames.find(b"table")
        if stored and stored.copy_to(table := np.empty((3, stored.facts[0]))):
            return table, stored.facts[1]
        if not (self._is_exact or file.size <= MAX_SCANNED_BYTES):
            return "a video of over 1 GiB is not cached in approximate mode"
        if not frames.may_store(True):  # Raised, so that a later call asks again.
            raise Fallback("a video is not indexed while there is no room or time to store it")
        try:
            with spending():
                table, seeks_well = self._scan()
        except (AttributeError, RuntimeError, StopIteration, TypeError, ValueError):
            return _UNLISTED
        is_whole = table.shape[1] == self._length if self._is_exact else table.size > 0
        if np.isnan(table).any() or not (is_whole and frames.is_current()):
            return _UNLISTED
        frames.note(b"table", (table.shape[1], seeks_well), table)
        return table, seeks_well

    def _scan(self) -> tuple[Any, bool]:
        demuxer: Any = decoders.Demuxer(self._frames.file.source, streams=self._stream)
        index = demuxer.streams[0].scan()
        rows = index.pts_seconds, index.duration_seconds, index.is_key_frame
        table = np.array([row.numpy() for row in rows], np.float64)
        if not demuxer.streams[0].codec_parameters.video_delay:
            return table, True
        if self._frames.file.is_avi:  # Its times are those of decoding.
            return table, False

        def landing(index: int) -> int:
            demuxer.seek(table[_TIMES, index])
            return next(demuxer).pts

        keys = (np.flatnonzero(table[_IS_KEY, 1:]) + 1).tolist()
        return table, all(landing(key - 1) < landing(key) for key in keys)

"""Follows a `cv2.VideoCapture` through the cache. See Note [Chains of frames].

The real capture is opened at the first miss, and then does all that was left out since the latest
seek. So a miss costs no more than OpenCV would have spent.
"""

import os
import time
import weakref
from itertools import groupby
from typing import Any, NamedTuple

import cv2
import numpy as np

from stoker.fallback import Fallback
from stoker.patching.video import Frames, Stored, VideoFile, spending
from stoker.patching.video.limits import SEEK_FRAMES

_NUMBER, _TIME = cv2.CAP_PROP_POS_FRAMES, cv2.CAP_PROP_POS_MSEC
_COUNT, _RATE, _CODEC = cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS, cv2.CAP_PROP_FOURCC
_SIDES = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
#: OpenCV seeks to the key frame before a point this many frames early, and counts on from there.
_SEEK_MARGIN = 16
#: A fill tries a key frame's seek only if it serves this many starts.
LEAST_STARTS = 8


class _Place(NamedTuple):
    """What a capture says after `grab`."""

    is_grabbed: bool
    number: float
    time: float


class Playback:
    #: Since the latest seek. None until the real capture has made that.
    _real_grabs: int | None

    def __init__(self, kind: Any, frames: Frames, api: tuple[Any, ...], header: Any) -> None:
        self._kind, self._frames, self._api, self._header = kind, frames, api, header
        frames.codec = header[_CODEC]
        self._shape = (*(int(header[side]) for side in _SIDES), 3)
        # A real capture would go on reading a file that is deleted or replaced.
        self._descriptor = os.open(frames.file.source, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._real: Any = None
        self._start(None, 0, b"start")

    @classmethod
    def open(cls, kind: Any, path: Any, *api: Any) -> Any:
        """A Playback, or else the real capture if that has been opened. May raise Fallback."""
        if type(path) is bytes or any(type(each) is not int for each in api):
            raise Fallback("a cv2.VideoCapture with these arguments is not cached")
        options = os.environ.get("OPENCV_FFMPEG_CAPTURE_OPTIONS")
        frames = Frames(VideoFile(path), "OpenCV", (type(path), api, options))
        if stored := frames.find(b"header"):
            return cls(kind, frames, api, stored.facts)
        real = kind(path, *api)
        if not (real.isOpened() and real.getBackendName() == "FFMPEG" and frames.is_current()):
            return real
        header = {each: real.get(each) for each in (_COUNT, _RATE, _CODEC, *_SIDES)}
        frames.codec = header[_CODEC]
        if not frames.has_room(True):
            return real
        frames.note(b"header", header)
        playback = cls(kind, frames, api, header)
        playback._real = real
        playback._close()
        return playback

    def close(self) -> None:
        self._real = None
        self._close()

    @property
    def has_frame(self) -> bool:
        return bool(self._place and self._place.is_grabbed)

    def get(self, which: int) -> float | None:
        """None if only the real capture knows."""
        if self._place and which in (_NUMBER, _TIME):
            return self._place.number if which == _NUMBER else self._place.time
        if which == _NUMBER:
            stored = self._frames.find(self._next)
            is_exact = stored and stored.facts[:2] == (True, self._first + 1)
            return float(self._first) if is_exact else None
        return self._header.get(which)

    def seek(self, which: int, value: float) -> bool:
        """False if it is left to the real capture."""
        count = self._header[_COUNT]
        number = float(value) / 1000 * self._header[_RATE] + 0.5 if which == _TIME else value
        # Once OpenCV has counted past the end, that decides what its later seeks do.
        is_lost = self._place and self._place.number > count
        if which not in (_NUMBER, _TIME) or not 0 <= number < 2**31 or count <= 1 or is_lost:
            return False
        self._frames.is_current()
        self._start((which, value), int(number), _after_seek(int(number)))
        return True

    def grab(self) -> bool:
        self._advance()
        self._resolve(needs_pixels=False)
        return self.has_frame

    def read(self) -> Any:
        self._advance()
        return self.retrieve()

    def retrieve(self) -> Any:
        stored, image = self._resolve(needs_pixels=True)
        if not (stored and self.has_frame):
            return image
        if not stored.copy_to(image := np.empty(self._shape, np.uint8)):
            return self._decode(needs_pixels=True)
        if self._frames.count_hits(1, image.nbytes):
            cached, place, image = image, self._place, self._decode(needs_pixels=True)
            if place != self._place or not np.array_equal(cached, image):
                self._frames.turn_off()
        return image

    def caught_up(self) -> Any:
        """The real capture, in the state that it would have had without the cache."""
        if self._real is None:
            is_current = self._frames.is_current()
            path = self._frames.file.source if is_current else f"/proc/self/fd/{self._descriptor}"
            self._real = self._kind(path, *self._api)
            self._close()
        if self._real_grabs is None:
            self._real_grabs = 0
            if self._seek:
                self._real.set(*self._seek)
        while self._real_grabs < self._grabs:
            self._is_really_grabbed = self._real.grab()
            self._real_grabs += 1
        return self._real

    def _start(self, seek: tuple[int, float] | None, number: int, name: bytes) -> None:
        self._seek, self._first, self._name, self._next = seek, number, name, name
        self._place: _Place | None = None
        self._grabs = 0
        #: False from a miss that could not be stored, until the next seek.
        self._is_followed = self._is_counted = True
        self._real_grabs = None
        self._frames.start_clip()

    def _advance(self) -> None:
        self._name = self._next
        self._grabs += 1

    def _resolve(self, needs_pixels: bool) -> tuple[Stored | None, Any]:
        """The latest frame's entry, or else its pixels from the real capture."""
        if not self._is_followed:
            if self._is_counted:
                self._is_counted = bool(self._frames.count_miss(self._first + self._grabs - 1, 1))
            return None, self._decode(needs_pixels)
        if (stored := self._find(needs_pixels)) is None and self._fill():
            stored = self._find(needs_pixels)
        if stored is None:
            return None, self._decode(needs_pixels)
        self._place, self._next = _Place(*stored.facts), stored.next
        return stored, None

    def _find(self, needs_pixels: bool) -> Stored | None:
        stored = self._frames.find(self._name)
        return None if stored and needs_pixels and stored.facts[0] and not stored.pixels else stored

    def _decode(self, needs_pixels: bool) -> Any:
        began, real = time.perf_counter(), self.caught_up()
        self._place = _Place(self._is_really_grabbed, real.get(_NUMBER), real.get(_TIME))
        image = real.retrieve()[1] if needs_pixels and self.has_frame else None
        self._frames.count_cost(time.perf_counter() - began, 0 if image is None else image.nbytes)
        self._is_followed &= real.isOpened()  # A failure to open may pass.
        if self._is_followed:
            with spending():
                self._store(image)
        return image

    def _store(self, image: Any) -> None:
        frames = self._frames
        if frames.is_current():
            pixels = image if image is not None and image.shape == self._shape else None
            self._next = frames.chain(self._name, tuple(self._place or ()), pixels)
        self._is_followed = frames.may_store(False) or frames.find(self._next) is not None

    def _fill(self) -> bool:
        """Count a miss, and store the frames around it if that is due."""
        has_to_seek = self._seek is not None and self._real_grabs is None
        cost = self._grabs - (self._real_grabs or 0) + SEEK_FRAMES * has_to_seek
        number, count = self._first + self._grabs - 1, int(self._header[_COUNT])
        if (block := self._frames.block_to_fill(number, count, cost)) is None:
            return False
        with spending():
            self._fill_block(block)
        return True

    def _fill_block(self, block: range) -> None:
        filler = Playback(self._kind, self._frames.for_filling(), self._api, self._header)
        if self._seek is None:
            all(filler._store_next() for _ in range(block.stop + 1))
        else:
            filler._store_after_seeks(block)
        filler.close()

    def _store_next(self) -> Stored | None:
        """None at the end, and when the cache is full."""
        if not self._is_followed:
            return None
        self._advance()
        stored = self._resolve(needs_pixels=True)[0] or self._find(needs_pixels=True)
        return stored if self.has_frame else None

    def _store_after_seeks(self, block: range) -> None:
        """Seeks that go to the same key frame differ only in how far they count from it.

        So one of them shows what all would give, for as long as the frames' times are regular.
        """
        if not (first := self._store_next()):
            return
        for starts in self._by_key_frame(block):
            if is_sought := self._seek is None or len(starts) >= LEAST_STARTS:
                if self._seek:
                    self._store_next()  # The seek's first frame then joins this chain.
                self._start((_NUMBER, starts[0]), starts[0], _after_seek(starts[0]))
            for number in starts:
                stored = self._store_next()
                if not (stored and self._is_regular(number, _Place(*first.facts))):
                    return
                if is_sought:
                    self._frames.link(_after_seek(number), stored)
        self._store_next()

    def _is_regular(self, number: int, first: _Place) -> bool:
        assert self._place is not None
        by_time = (self._place.time - first.time) / 1000 * self._header[_RATE]
        return self._place.number == number + 1 and abs(by_time - number) < 0.25

    def _by_key_frame(self, block: range) -> list[list[int]]:
        """A capture of undecoded packets stops at the key frame, and so tells which it is."""
        packets = self._kind(self._frames.file.source, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])

        def key_frame(number: int) -> Any:
            is_found = packets.set(_NUMBER, max(number - _SEEK_MARGIN, 0)) and packets.grab()
            is_key = is_found and packets.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME) == 1
            return packets.get(_TIME) if is_key else object()

        return [list(starts) for _, starts in groupby(block, key_frame)]


def _after_seek(number: int) -> bytes:
    return b"seek %d" % number

"""Follows a `decord.VideoReader` through the cache.

decord decodes on to a frame that is ahead of it with no key frame between, and otherwise seeks to
the frame's key frame. What an index gives may depend on that seek, so a frame is named by both.
A run that goes on past a key frame joins that one's once it has given the same pixels.
"""

import time
from bisect import bisect_right
from contextlib import suppress
from typing import Any, NamedTuple

import decord
import numpy as np

from stoker.patching.patches import fetch, suspended
from stoker.patching.video import Frames, VideoFile, spending
from stoker.patching.video.limits import FILL_FRAMES

_Genuine: Any = decord.video_reader.VideoReader
_INEXACT = b"inexact"


class _Place(NamedTuple):
    #: The key frame at which this run started, and the index of the frame that comes next.
    run: int = 0
    next: int = 0


class Playback:
    def __init__(self, file: VideoFile, options: dict[str, Any], reader: Any) -> None:
        self._frames, self._options = Frames(file, "decord", sorted(options.items())), options
        self._keys, self._length = [0, *reader.get_key_indices()], len(reader)
        self._place = _Place()
        #: The hits that the real reader has yet to decode, and whether it must rewind first.
        self._owed: list[int] = []
        self._must_rewind = False

    def rewind(self) -> None:
        self._must_rewind |= self._place.next > 0
        self._place, self._owed = _Place(), []

    def frames(self, reader: Any, indices: list[int]) -> Any:
        """One of decord's arrays."""
        found = None
        if self._seeks(self._place, indices[0]):
            self._frames.start_clip()
        if self._is_usable():
            with suppress(decord.DECORDError, RuntimeError, StopIteration):
                if (found := self._find(indices)) is None and self._fill(indices):
                    found = self._find(indices)
        if found is None:
            return self._decode(reader, indices)
        if self._frames.count_hits(len(indices), found.nbytes):
            batch = self._decode(reader, indices)
            if not np.array_equal(batch.asnumpy(), found):
                self._frames.turn_off()
            return batch
        for index in dict.fromkeys(indices):
            if self._seeks(self._place, index):
                self._owed, self._must_rewind = [], True
            self._owed.append(index)
            self._place = self._after(self._place, index)
        return decord.nd.array(found)

    def catch_up(self, reader: Any) -> None:
        owed, must_rewind, self._owed, self._must_rewind = self._owed, self._must_rewind, [], False
        if owed:
            self._frames.count_catch_up()
        if must_rewind:
            _Genuine.seek(reader, 0)
        for start in range(0, len(owed), FILL_FRAMES):
            _batch(reader, owed[start : start + FILL_FRAMES])

    def _key(self, index: int) -> int:
        return self._keys[bisect_right(self._keys, index) - 1]

    def _seeks(self, place: _Place, index: int) -> bool:
        return index < place.next or self._key(index) != self._key(place.next)

    def _after(self, place: _Place, index: int) -> _Place:
        key = self._key(index)
        is_own = key == place.run or self._seeks(place, index)
        joins = is_own or self._frames.find(b"%d joins %d" % (place.run, key))
        return _Place(key if joins else place.run, index + 1)

    def _find(self, indices: list[int]) -> Any:
        place, found, runs = self._place, {}, set()
        for index in dict.fromkeys(indices):
            place = self._after(place, index)
            if (stored := self._frames.find(_name(place.run, index))) is None:
                return None
            found[index] = stored
            runs.add(place.run)
        with spending():
            if not self._are_true_keys(runs - {0}):
                return None
        out = np.empty((len(indices), *found[indices[0]].facts), np.uint8)
        pairs = zip(indices, out, strict=True)
        return out if all(found[index].copy_to(row) for index, row in pairs) else None

    def _are_true_keys(self, keys: set[int]) -> bool:
        """Whether a seek to each gives what decoding on to it does.

        Where frames are stored after a key frame and shown before it, decord's index of it is
        wrong. What a seek gives then depends on its target too, so the file is not cached.
        """
        untried = sorted(key for key in keys if not self._frames.find(b"key %d" % key))
        second = self._another() if untried else None
        for key in untried:
            decoded_on = _batch(second, [key - 1, key]).asnumpy()[1]
            if not np.array_equal(decoded_on, _batch(second, [key]).asnumpy()[0]):
                self._frames.note(_INEXACT, None)
                return False
            self._frames.note(b"key %d" % key, None)
        return True

    def _is_usable(self) -> bool:
        if self._frames.find(_INEXACT):
            fetch.resources.tally.fell_back("a video in which decord's seeks miss is not cached")
            return False
        return self._frames.is_current()

    def _another(self) -> Any:
        with suspended():
            return _Genuine(self._frames.file.source, **self._options)

    def _decode(self, reader: Any, indices: list[int]) -> Any:
        if self._owed and self._seeks(self._place, indices[0]):
            self._owed, self._must_rewind = [], True
        self.catch_up(reader)
        began, batch = time.perf_counter(), _batch(reader, indices)
        seconds = time.perf_counter() - began
        self._frames.count_cost(seconds, int(np.prod(batch.shape)), len(indices))
        is_alone = len(indices) == 1 and self._seeks(self._place, indices[0])
        may_store = self._frames.may_store(is_alone) and self._is_usable()
        with spending():
            rows = batch.asnumpy() if may_store else [None] * len(indices)
            for index, pixels in dict(zip(indices, rows, strict=True)).items():
                self._place = self._after(self._place, index)
                if pixels is not None:
                    self._store(index, pixels, is_alone)
        return batch

    def _store(self, index: int, pixels: Any, is_alone: bool) -> None:
        frames, run, key = self._frames, self._place.run, self._key(index)
        if run != key and (sought := frames.find(_name(key, index))) and sought.equals(pixels):
            frames.note(b"%d joins %d" % (run, key), None)
            self._place = self._place._replace(run=key)
        elif not frames.find(name := _name(run, index)):
            frames.put(name, pixels.shape, pixels, is_alone)

    def _fill(self, indices: list[int]) -> bool:
        """Count a miss, and store the frames around it if that is due."""
        missing = [i for i in sorted(indices) if not self._frames.find(_name(self._key(i), i))]
        blocks = self._frames.blocks_to_fill(missing, self._length)
        for block in blocks:
            with spending():
                self._fill_block(block)
        return bool(blocks)

    def _fill_block(self, block: range) -> None:
        second = self._another()
        filler = Playback(self._frames.file, self._options, second)
        filler._frames = self._frames.for_filling()
        starts = sorted({block.start, *(key for key in self._keys if key in block)})
        # Backwards, so that each run starts with a seek. It then goes one frame into the next.
        for start, end in reversed(list(zip(starts, [*starts[1:], block.stop], strict=True))):
            run = range(start, min(end + 1, block.stop))
            for first in range(0, len(run), FILL_FRAMES):
                if not filler._frames.may_store(True):
                    return
                filler._decode(second, list(run[first : first + FILL_FRAMES]))


def _name(run: int, index: int) -> bytes:
    return b"%d %d" % (run, index)


def _batch(reader: Any, indices: list[int]) -> Any:
    """As decord's own array, whatever bridge the program has chosen."""
    with decord.bridge._BridgeScope("native"):
        return _Genuine.get_batch(reader, indices)

"""Follows PyAV's decoding of one stream through the cache. See Note [Chains of frames].

The first frame after a seek is always decoded. It shows where the seek went, and names the chain.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import av
from xxhash import xxh3_128_digest

from stoker.adapters.av.rebuilding import Rebuilder, facts_of, packed
from stoker.patching.patches import fetch, suspended
from stoker.patching.video import Frames, VideoFile, spending

#: The arguments of the latest seek, and its stream's index.
Seek = tuple[tuple[Any, ...], dict[str, Any], int | None] | None
#: The facts of a stream's end, and of a frame that only the real decoder can give.
_END, _UNCOMMON = "end", "uncommon"
_HAS_MORE = "PyAV's frames are not cached from the first with side data or damage on"


def is_plain(stream: Any) -> bool:
    """Whether every frame is decoded, in the usual way."""
    codec = stream.codec_context
    return bool(codec and codec.skip_frame == "DEFAULT" and not codec.options)


class Playback:
    def __init__(self, container: Any, stream: Any, file: VideoFile, seek: Seek) -> None:
        codec, self._stream, self._seek = stream.codec_context, stream, seek
        self._threads = codec.thread_type, codec.thread_count
        self._flags = codec.flags, codec.flags2
        discard = str(getattr(stream, "discard", None))  # Not in older versions.
        settings = stream.index, self._threads, self._flags, container.flags, discard
        self._settings = [
            (owner, name, getattr(owner, name))
            for owner, names in ((codec, ("skip_frame", "flags", "flags2")), (stream, ("discard",)))
            for name in names
            if hasattr(owner, name)
        ]
        self._frames = Frames(file, "PyAV", settings)
        self._frames.codec = codec.name
        self._real, self._rebuilder = container.decode(stream), Rebuilder(self._frames)
        #: How many frames have been given and really decoded, the end included.
        self._given = self._decoded = 0
        self._is_cached, self._next = True, b""
        self._rate, self._first = float(stream.average_rate or 0), 0
        self._length = stream.frames or int((container.duration or 0) / av.time_base * self._rate)

    def __iter__(self) -> Iterator[Any]:
        if (frame := self._decode_first()) is not None:
            yield frame
            while (frame := self._step()) is not None:
                yield frame

    def take_over(self) -> None:
        """The real decoder catches up, and gives all further frames."""
        changed = self._changed_settings()
        for owner, name, before, _ in changed:  # The frames that were hits came before the change.
            setattr(owner, name, before)
        self._catch_up(self._given)
        for owner, name, _, now in changed:
            setattr(owner, name, now)
        self._is_cached = False

    def abandon(self) -> None:
        """For a container that is closed, whose decoder then raises."""
        self._decoded, self._is_cached = self._given, False

    def _decode_first(self) -> Any:
        self._given = self._decoded = 1
        frame: Any = next(self._real, None)
        self._frames.is_current()  # The user's code could hide that a read has failed.
        pixels = None if frame is None else packed(frame)
        is_rebuilt = None if pixels is None else self._rebuilder.learn(frame, pixels)
        self._is_cached = bool(is_rebuilt)
        if pixels is not None and is_rebuilt:
            self._next = xxh3_128_digest(pixels.data) + repr(facts_of(frame)).encode()
            self._first = round((frame.time or 0) * self._rate)
        elif frame is not None and (pixels is None or is_rebuilt is False):
            self._give_up("PyAV's frames of this pixel format are not cached")
        return frame

    def _give_up(self, reason: str) -> None:
        """The real decoder gives the rest, once it has given this frame."""
        self._is_cached = False
        if fetch.active:
            fetch.resources.tally.fell_back(reason)

    def _step(self, rebuilds: bool = True) -> Any:
        """The next frame, or None at the end."""
        if self._is_cached and self._changed_settings():
            self.take_over()
        name, self._given = self._next, self._given + 1
        if not self._is_cached:
            self._decoded = self._given
            return next(self._real, None)
        stored = self._frames.find(name) or (self._frames.find(name) if self._fill() else None)
        if stored is None:
            return self._decode(name, None)
        if stored.facts == _UNCOMMON:
            self._give_up(_HAS_MORE)
            return self._decode(name, stored.next) if rebuilds else None
        self._next = stored.next
        if stored.facts == _END or not rebuilds:
            return None if stored.facts == _END else stored
        if (frame := self._rebuilder.rebuilt(stored)) is None:
            return self._decode(name, None)
        is_due = self._frames.count_hits(1, len(stored.pixels))
        return self._checked(name, frame) if is_due else frame

    def _changed_settings(self) -> list[tuple[Any, str, Any, Any]]:
        """The owner, name, first and present value of each that the program has set meanwhile."""
        return [
            (owner, name, before, now)
            for owner, name, before in self._settings
            if (now := getattr(owner, name)) != before
        ]

    def _checked(self, name: bytes, cached: Any) -> Any:
        frame = self._decode(name, self._next)
        if frame is None or not self._rebuilder.is_same(cached, frame):
            self._frames.turn_off()
        return frame

    def _decode(self, name: bytes, following: bytes | None) -> Any:
        """`following` is the next name, if this one has an entry already."""
        began, count = time.perf_counter(), self._given - self._decoded
        self._catch_up(self._given - 1)
        self._decoded = self._given
        frame = next(self._real, None)
        seconds = (time.perf_counter() - began) / count
        if following is None:
            self._frames.count_cost(seconds, self._rebuilder.frame_bytes)
        with spending():
            self._next = following or self._store(name, frame)
        return frame

    def _store(self, name: bytes, frame: Any) -> bytes:
        if not (self._frames.may_store(False) and self._frames.is_current()):
            self._is_cached = False
            return name
        if frame is None:
            return self._frames.chain(name, _END, None)
        if not self._rebuilder.covers(frame):
            self._give_up(_HAS_MORE)
            return self._frames.chain(name, _UNCOMMON, None)
        return self._frames.chain(name, facts_of(frame), packed(frame))

    def _catch_up(self, count: int) -> None:
        behind, self._decoded = count - self._decoded, count
        self._frames.count_catch_up()
        for _ in islice(self._real, behind):
            pass

    def _fill(self) -> bool:
        """Count a miss, and store the frames up to the end of its block if that is due."""
        number, cost = self._first + self._given - 1, self._given - self._decoded
        if (block := self._frames.block_to_fill(number, self._length, cost)) is None:
            return False
        with spending(), suppress(av.FFmpegError), self._reopened() as container:
            stream = container.streams[self._stream.index]
            codec = stream.codec_context
            codec.thread_type, codec.thread_count = self._threads
            codec.flags, codec.flags2 = self._flags
            if self._seek:
                args, options, index = self._seek
                sought = None if index is None else container.streams[index]
                container.seek(*args, **options, stream=sought)
            filler = Playback(container, stream, self._frames.file, None)
            filler._store_through(block.stop)
        return True

    def _reopened(self) -> Any:
        options: dict[str, Any] = {"metadata_errors": "ignore"} if major_version() < 19 else {}
        with suspended():
            return av.open(self._frames.file.source, **options)

    def _store_through(self, number: int) -> None:
        self._frames = self._frames.for_filling()
        if self._decode_first() is not None:
            for _ in range(self._first, number):
                may_store = self._is_cached and self._frames.may_store(True)
                if not may_store or self._step(rebuilds=False) is None:
                    return


def major_version() -> int:
    return int(av.__version__.partition(".")[0])

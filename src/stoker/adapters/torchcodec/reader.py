"""Serves one `VideoDecoder` from the cache, where each frame is named by its index.

Note [Damaged key frames]. An index gives the same frame whatever was asked before, with one
exception. torchcodec decodes on to a key frame that is near, and seeks to one that is not. If it is
damaged, the first way hides that with earlier pixels, and the second can't. So the first time that
a decoder may have gone on past a key frame, a second one seeks there. Unless the first has surely
gone on, the second takes both ways. If they differ, or if decoding ever fails, the file is no
longer cached.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import torch
from torchcodec.decoders import VideoDecoder

from stoker.adapters.torchcodec.timeline import Timeline
from stoker.cache.values import bytes_of
from stoker.fallback import Fallback
from stoker.patching.patches import fetch, suspended
from stoker.patching.video import Frames, VideoFile, spending
from stoker.patching.video.limits import FILL_FRAMES, SEEK_FRAMES

#: A key frame is near within the frames that a codec may hold back, and one for each thread.
HELD_FRAMES = 8
#: Their key frames take nothing from earlier ones, even if they are damaged.
_INDEPENDENT = {"av1", "vp9", "mjpeg", "prores", "ffv1", "png"}
_FIXED_TRANSFORMS = {"Resize", "CenterCrop"}
_DAMAGED = b"damaged"
#: A frame's index, and its time.
Position = tuple[int, float]
Found = tuple[torch.Tensor, list[float], list[float]]


class _Step(NamedTuple):
    """From the frame at one index to a later one, past a key frame."""

    #: The key frame's place among the key frames.
    key: int
    start: int
    end: int


class Reader:
    def __init__(self, decoder: Any, source: Any, options: dict[str, Any]) -> None:
        """Raises Fallback."""
        self._frames = Frames(VideoFile(source), "torchcodec", _settings(options))
        self._frames.codec, self._options = decoder.metadata.codec, options
        self._is_exact = options.get("seek_mode", "exact") == "exact"
        self._is_planar = options.get("dimension_order", "NCHW") == "NCHW"
        self._near = HELD_FRAMES + (options.get("num_ffmpeg_threads", 1) or SEEK_FRAMES)
        self.length, self.timeline = len(decoder), Timeline(decoder, self._frames, self._is_exact)
        self._keys: list[int] | None = None
        #: The frame that was given last, and the index of the one that was decoded last.
        self._last: Position | None = None
        self._decoded: int | None = None
        #: Whether it has gone past a key frame that was not tried, and has not gone back since.
        self._is_unsure = self._is_refused = False
        #: To store such a frame costs little beside its seek, so that needs no allowance.
        self._is_sought_alone = False

    def cached(self, decoder: Any, indices: list[int], decode: Callable[[], Any]) -> Found | None:
        order = self._order(indices)
        goes_on = self._last and 0 < order[0] - self._last[0] <= SEEK_FRAMES
        self._is_sought_alone = len(order) == 1 and not goes_on
        if not goes_on:
            self._frames.start_clip(is_paid=self._is_sought_alone)
        self._is_unsure &= bool(self._last and order[0] > self._last[0])
        if self._is_unsure or self._is_refused:
            return None
        if not self._frames.is_current() or self._frames.find(_DAMAGED):
            return None
        found = self._find(decoder, indices)
        if found is None and self._fill(order):
            found = self._find(decoder, indices)
        if found and self._frames.count_hits(len(indices), found[0].nbytes):
            cached, found = found, _as_found(self.decoded(decoder, indices, decode))
            if cached[1:] != found[1:] or not torch.equal(cached[0], found[0]):
                self._frames.turn_off()
        if found:
            self._last = self._path(indices, found[1])[-1]
        return found

    def decoded(self, decoder: Any, indices: list[int], decode: Callable[[], Any]) -> Any:
        """The call's own result, which is stored."""
        self._catch_up(decoder, self._order(indices)[0])
        began = time.perf_counter()
        try:
            result = decode()
        except RuntimeError:
            self._last = self._decoded = None
            self._note_damage()
            raise
        found = _as_found(result)
        self._frames.count_cost(time.perf_counter() - began, found[0].nbytes, len(indices))
        self._store(decoder, indices, found)
        return result

    def _order(self, indices: list[int]) -> list[int]:
        return [index % self.length for index in sorted(indices)]

    def _path(self, indices: list[int], times: list[float]) -> list[Position]:
        """Where the decoder stops, from where it was."""
        stops = [
            (index % self.length, at) for index, at in sorted(zip(indices, times, strict=True))
        ]
        return [self._last, *stops] if self._last else stops

    def _find(self, decoder: Any, indices: list[int]) -> Found | None:
        names = (b"%d" % (index % self.length) for index in indices)
        stored: list[Any] = list(takewhile(bool, map(self._frames.find, names)))
        if len(stored) < len(indices) or len({each.facts[2:] for each in stored}) > 1:
            return None
        times, durations, (shape, *_), (dtype, *_) = zip(*(x.facts for x in stored), strict=True)
        with suppress(Fallback):
            if not any(self._untried(decoder, self._path(indices, list(times)))):
                data = torch.empty((len(stored), *shape), dtype=getattr(torch, dtype), device="cpu")
                rows, size = bytes_of(data), len(stored[0].pixels)
                if all(x.copy_to(rows[n * size : (n + 1) * size]) for n, x in enumerate(stored)):
                    data = data.permute(0, 3, 1, 2) if self._is_planar else data
                    return data, list(times), list(durations)
        return None

    def _store(self, decoder: Any, indices: list[int], found: Found) -> None:
        frames, path, is_alone = self._frames, self._path(indices, found[1]), len(indices) == 1
        self._last, self._decoded = path[-1], path[-1][0]
        may_store = frames.may_store(is_alone) and not frames.find(_DAMAGED)
        try:
            if may_store and frames.codec not in _INDEPENDENT:
                self.timeline.check_seeks()
            if untried := list(self._untried(decoder, path, may_store)):
                self._is_unsure |= not (may_store and self._try_seeks(untried, indices, found))
        except Fallback as reason:
            fetch.resources.tally.fell_back(reason)
            self._is_unsure = self._is_refused = True
        if self._is_unsure or not (may_store and found[0].is_cpu and frames.is_current()):
            return
        data = found[0].permute(0, 2, 3, 1) if self._is_planar else found[0]
        layout = tuple(data.shape[1:]), str(data.dtype).removeprefix("torch.")
        with nullcontext() if self._is_sought_alone else spending():
            for index, pixels, *times in zip(indices, data, *found[1:], strict=True):
                if not frames.find(name := b"%d" % (index % self.length)):
                    frames.put(name, (*times, *layout), bytes_of(pixels.contiguous()), is_alone)

    def _untried(self, decoder: Any, path: list[Position], scans: bool = True) -> Iterator[_Step]:
        """Each step in which the decoder may go past a key frame that has not been tried.

        Unless it `scans` the file, any frame may be one in approximate mode.
        """
        if self._frames.codec in _INDEPENDENT:
            return
        for (index, seconds), (later, later_seconds) in pairwise(path):
            key = -1
            if self._is_exact and index < later:
                self._keys = self._keys or decoder._get_key_frame_indices().tolist() or [0]
                key = bisect_right(self._keys, later) - 1
                is_passed = key >= 0 and index < self._keys[key] <= index + self._near
            elif (is_passed := 0 < later - index <= self._near) and scans:
                key = bisect_right(self.timeline.key_times, later_seconds) - 1
                is_passed = key >= 0 and seconds < self.timeline.key_times[key]
            if is_passed and not self._frames.find(b"key %d" % key):
                yield _Step(key, index, later)

    def _try_seeks(self, untried: list[_Step], indices: list[int], found: Found) -> bool:
        """See Note [Damaged key frames]. Going backwards, a decoder always seeks."""
        places = {index % self.length: place for place, index in enumerate(indices)}
        try:
            with spending(), suspended():
                second = self._another()
                for step in sorted(untried, key=lambda each: -each.end):
                    # A longer step may have been a seek too, and a new decoder may not make one.
                    if step.end > step.start + 1 or step.start <= self._near:
                        self._try_both_ways(second, step)
                    frame, place = second.get_frames_at([step.end]), places[step.end]
                    is_same = frame.pts_seconds.item() == found[1][place]
                    if not (is_same and torch.equal(frame.data[0], found[0][place])):
                        raise RuntimeError(step)
        except (RuntimeError, ValueError):
            self._note_damage()
            return False
        for step in untried:
            self._frames.note(b"key %d" % step.key, None)
        return True

    def _try_both_ways(self, decoder: Any, step: _Step) -> None:
        """Raises RuntimeError if a seek to the key frame gives other pixels than going on does."""
        last = self._keys[step.key] if self._keys else step.end
        indices = range(last - 1 if self._keys else step.start, last + 1)
        frames, place = decoder.get_frames_at(list(indices)), -1
        if not self._keys:
            earlier = frames.pts_seconds[:-1] < self.timeline.key_times[step.key]
            place = int(earlier.sum())
        if not torch.equal(decoder.get_frames_at([indices[place]]).data[0], frames.data[place]):
            raise RuntimeError(step)

    def _note_damage(self) -> None:
        fetch.resources.tally.fell_back("a video that is damaged, or seeks badly, is not cached")
        if not self._frames.find(_DAMAGED):
            self._frames.note(_DAMAGED, None)

    def _catch_up(self, decoder: Any, first: int) -> None:
        """Bring the decoder to where it would be without the cache, if that decides on a seek."""
        if not self._last or self._last[0] == self._decoded or self._frames.codec in _INDEPENDENT:
            return
        places = (self._last[0], first if self._decoded is None else self._decoded)
        if any(0 < first - place <= self._near for place in places):
            with suspended(), suppress(RuntimeError):
                VideoDecoder.get_frame_at(decoder, self._last[0])

    def _fill(self, order: list[int]) -> bool:
        """Count a miss, and store the frames around it if that is due."""
        if not self._frames.has_room(True):
            return False
        missing = [index for index in order if not self._frames.find(b"%d" % index)]
        blocks = self._frames.blocks_to_fill(missing, self.length)
        for block in blocks:
            with spending(), suppress(Fallback, RuntimeError, ValueError):
                self._fill_block(block)
        return bool(blocks)

    def _fill_block(self, block: range) -> None:
        if self._frames.codec not in _INDEPENDENT:
            self.timeline.check_seeks()
        second = self._another()
        filler = Reader(second, self._frames.file.source, self._options)
        filler._frames = frames = self._frames.for_filling()
        missing = [index for index in block if not frames.find(b"%d" % index)]
        for start in range(0, len(missing), FILL_FRAMES):
            if filler._is_unsure or not frames.may_store(True):
                return
            indices, began = missing[start : start + FILL_FRAMES], time.perf_counter()
            with suspended():
                found = _as_found(second.get_frames_at(indices))
            frames.count_cost(time.perf_counter() - began, found[0].nbytes, len(indices))
            filler._store(second, indices, found)

    def _another(self) -> Any:
        with suspended():
            return VideoDecoder(self._frames.file.source, **self._options)


def _settings(options: dict[str, Any]) -> Any:
    steps = options.get("transforms") or ()
    if options.get("custom_frame_mappings") is not None:
        raise Fallback("a VideoDecoder with custom_frame_mappings is not cached")
    if str(options.get("device") or torch.get_default_device()) != "cpu":
        raise Fallback("a VideoDecoder on a GPU is not cached")
    for kind in map(type, steps):
        is_known = kind.__module__.startswith(("torchcodec.", "torchvision."))
        if not (is_known and kind.__name__ in _FIXED_TRANSFORMS):
            raise Fallback(f"a VideoDecoder with {kind.__name__} is not cached")
    sizes = [(type(step).__name__, tuple(step.size)) for step in steps]
    return sorted((options | {"transforms": sizes}).items())


def _as_found(result: Any) -> Found:
    """From a `Frame` or a `FrameBatch`."""
    if result.data.ndim == 3:
        return result.data[None], [result.pts_seconds], [result.duration_seconds]
    return result.data, result.pts_seconds.tolist(), result.duration_seconds.tolist()

"""Makes real `VideoFrame`s from stored planes, by way of FFmpeg's decoder for raw video."""

import re
from fractions import Fraction
from operator import attrgetter
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from stoker.patching.video import Frames, Stored, spending

_PLANAR = re.compile(r"(yuvj?4[24][024]p|gray)(1[02]le)?")
#: Older versions lack the last two.
_ALL_COLOURS = ("colorspace", "color_range", "color_trc", "color_primaries")
_COLOURS = [name for name in _ALL_COLOURS if hasattr(av.VideoFrame, name)]
#: What may differ from frame to frame, and what is the same for all that are cached.
facts_of = attrgetter("pts", "dts", "duration", "key_frame", "pict_type")
_layout_of = attrgetter("format.name", "width", "height", "time_base", *_COLOURS)
#: PyAV doesn't tell where the chroma samples lie, and a conversion depends on it. So each is tried.
_CHROMA_LOCATIONS = ("left", "unspecified", "topleft", "center")
_PROBE = {"format": "rgb24", "width": 62, "height": 46}


def packed(frame: Any) -> NDArray[np.uint8] | None:
    """Its planes, with no gaps. None for a format that is not planar."""
    if not (match := _PLANAR.fullmatch(frame.format.name)):
        return None
    depth = 2 if match[2] else 1
    planes = [
        np.ndarray((each.height, each.width * depth), np.uint8, each, 0, (each.line_size, 1))
        for each in frame.planes
    ]
    out, start = np.empty(sum(plane.size for plane in planes), np.uint8), 0
    for plane in planes:
        out[start : start + plane.size].reshape(plane.shape)[:] = plane
        start += plane.size
    return out


class Rebuilder:
    frame_bytes = 0

    def __init__(self, frames: Frames) -> None:
        self._frames = frames

    def learn(self, frame: Any, pixels: NDArray[np.uint8]) -> bool | None:
        """From a stream's first frame: whether frames like it can be made. None if not tried."""
        self._layout, self.frame_bytes = _layout_of(frame), pixels.nbytes
        self._time_base: Fraction = frame.time_base
        self._colours = {name: getattr(frame, name) for name in _COLOURS}
        name = repr(self._layout).encode()
        if stored := self._frames.find(name):
            return self._open(stored.facts)
        if not self._frames.may_store(True):
            return None
        with spending():
            location = self._chroma_location(frame, pixels)
        self._frames.note(name, location)
        return self._open(location)

    def covers(self, frame: Any) -> bool:
        """Whether the frame has nothing that a rebuilt one would lack."""
        has_more = frame.is_corrupt or frame.interlaced_frame or frame.side_data
        guessed = getattr(frame, "best_effort_timestamp", frame.pts)
        is_plain = not (has_more or getattr(frame, "metadata", None)) and guessed == frame.pts
        return is_plain and _layout_of(frame) == self._layout

    def rebuilt(self, stored: Stored) -> Any:
        """None if the cache has given its memory back."""
        packet = av.Packet(len(stored.pixels))
        return self._decoded(packet, stored.facts) if stored.copy_to(packet) else None

    def is_same(self, rebuilt: Any, frame: Any) -> bool:
        if any(get(rebuilt) != get(frame) for get in (facts_of, _layout_of)):
            return False
        pairs = [
            [each.to_ndarray(**how) for each in (rebuilt, frame)]
            for how in (_PROBE, {"format": "rgb24"})
        ]
        return all(np.array_equal(*pair) for pair in pairs)

    def _chroma_location(self, frame: Any, pixels: Any) -> str | None:
        """The first under which frames convert as this one does."""
        for location in _CHROMA_LOCATIONS:
            try:
                self._open(location)
                (packet := av.Packet(self.frame_bytes)).update(pixels)
                if self.is_same(self._decoded(packet, facts_of(frame)), frame):
                    return location
            except (av.FFmpegError, AttributeError, ValueError):
                return None
        return None

    def _open(self, location: str | None) -> bool:
        if location:
            self._codec: Any = av.CodecContext.create("rawvideo", "r")
            self._codec.pix_fmt, self._codec.width, self._codec.height = self._layout[:3]
            self._codec.options = {"chroma_sample_location": location}
        return bool(location)

    def _decoded(self, packet: Any, facts: tuple[Any, ...]) -> Any:
        pts, dts, duration, is_key, kind = facts
        packet.pts, packet.time_base = pts, self._time_base
        (frame,) = self._codec.decode(packet)
        frame.dts, frame.duration, frame.key_frame, frame.pict_type = dts, duration, is_key, kind
        for name, value in self._colours.items():
            setattr(frame, name, value)
        return frame

"""What the user's code gets for `av.open(path)` during a fetch."""

import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import av

from stoker.adapters.av.playback import Playback, Seek, is_plain, major_version
from stoker.fallback import Fallback
from stoker.inspection.survey import Survey
from stoker.patching.patches import Patch, by_name, fetch
from stoker.patching.video import VideoFile

#: Using one of these shows or changes where the container is.
_POSITIONED = {"demux", "flush_buffers"}
#: Older versions lack some of what a frame is checked by, or rebuilt with.
LEAST_VERSION = 15
_HARMLESS_OPTIONS = {"mode", "metadata_errors", "metadata_encoding"}


def patches(survey: Survey) -> list[Patch]:
    is_recent = major_version() >= LEAST_VERSION
    stand_in = _open_uncached if "flush_buffers" in survey.names else _open
    return by_name({"av.open": stand_in}, survey.namespaces) if is_recent else []


def _open_uncached(open_: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A codec is the real one, so it would be flushed while it lags, and nothing would show it."""
    fetch.resources.tally.fell_back("PyAV's frames are not cached if code calls flush_buffers")
    return open_(*args, **options)


def _open(open_: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    is_path = args and isinstance(args[0], str | os.PathLike)
    if not is_path or (*args[1:], options.get("mode"))[0] not in ("r", None):
        return open_(*args, **options)
    try:
        if len(args) > 2 or not options.keys() <= _HARMLESS_OPTIONS:
            raise Fallback("av.open with these arguments is not cached")
        file = VideoFile(args[0])
    except Fallback as reason:
        fetch.resources.tally.fell_back(reason)
        return open_(*args, **options)
    return Container(open_(*args, **options), file)


class Container:
    """Stands for an open `InputContainer`. The real one lags behind while frames are hits.

    It catches up, and takes over, before any call that the cache doesn't cover.
    """

    __slots__ = ("__weakref__", "_file", "_frames", "_playback", "_real", "_seek")
    _real: Any
    #: None once the real container has taken over.
    _file: VideoFile | None
    _seek: Seek
    #: What has been decoded since the latest seek, and the generator that the user was given.
    _playback: Playback | None
    _frames: Callable[[], Any]

    def __init__(self, real: Any, file: VideoFile) -> None:
        self._real, self._file, self._seek, self._playback = real, file, None, None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._real)

    def __getattr__(self, name: str) -> Any:
        if name in _POSITIONED:
            self._take_over()
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Container.__slots__:
            return object.__setattr__(self, name, value)
        self._take_over()
        setattr(self._real, name, value)

    def __repr__(self) -> str:
        return repr(self._real)

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def close(self) -> None:
        if self._playback:
            self._playback.abandon()
        self._file = self._playback = None
        self._real.close()

    def seek(self, *args: Any, **options: Any) -> None:
        if self._playback and self._frames() is not None:  # It may be taken up again.
            self._take_over()
        try:
            self._real.seek(*args, **options)
        except Exception:
            self._take_over()
            raise
        stream = options.pop("stream", None)
        self._seek, self._playback = (args, options, stream.index if stream else None), None

    def decode(self, *args: Any, **selection: Any) -> Iterator[Any]:
        def frames() -> Iterator[Any]:
            if self._file and not self._playback:
                streams = self._real.streams.get(*args, **selection)
                if (
                    len(streams) == 1
                    and type(streams[0]) is av.VideoStream
                    and is_plain(streams[0])
                ):
                    self._playback = Playback(self._real, streams[0], self._file, self._seek)
                    self._frames = given
                    yield from self._playback
                    return
            self._take_over()
            yield from self._real.decode(*args, **selection)

        given = weakref.ref(generator := frames())
        return generator

    def _take_over(self) -> None:
        if self._file and fetch.active:
            fetch.resources.tally.fell_back("this use of a PyAV container is not cached")
        playback, self._file, self._playback = self._playback, None, None
        if playback:
            playback.take_over()

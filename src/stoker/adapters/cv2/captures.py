"""What the user's code gets for `cv2.VideoCapture(path)` during a fetch."""

import sys
from functools import cache
from typing import Any

import cv2
import numpy as np

from stoker.adapters.cv2.playback import Playback
from stoker.fallback import Fallback
from stoker.inspection.survey import Survey
from stoker.patching.patches import Patch, fetch

_NUMBERS = (int, float, np.int32, np.int64, np.float32, np.float64)


def patches(survey: Survey) -> list[Patch]:
    kind = getattr(cv2, "VideoCapture", None)
    kind = kind.genuine if isinstance(kind, _StandInType) else kind
    if not isinstance(kind, type) or kind.__module__ != "cv2":
        return []
    stand_in = _stand_in_for(kind)
    return [
        Patch(module, "VideoCapture", stand_in, kind)
        for module in dict.fromkeys([sys.modules["cv2"], *survey.namespaces])
        if any(vars(module).get("VideoCapture") is each for each in (kind, stand_in))
    ]


class _StandInType(type):
    """OpenCV's class can't be given another `__new__`, and its subclasses crash when freed."""

    genuine: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "genuine" not in vars(cls):  # A subclass that was defined during a fetch.
            return super().__call__(*args, **kwargs)
        if not fetch.active or kwargs or not 1 <= len(args) <= 2:
            return cls.genuine(*args, **kwargs)
        try:
            playback = Playback.open(cls.genuine, *args)
        except Fallback as reason:
            fetch.resources.tally.fell_back(reason)
            return cls.genuine(*args)
        return Capture(cls.genuine, playback) if type(playback) is Playback else playback

    def __instancecheck__(cls, value: Any) -> bool:
        if "genuine" in vars(cls):
            return isinstance(value, cls.genuine)
        return super().__instancecheck__(value)


@cache
def _stand_in_for(kind: type) -> type:
    return _StandInType(kind.__name__, (kind,), {"genuine": kind, "__module__": kind.__module__})


class Capture:
    """At any call that the cache doesn't cover, a real capture is brought to the same place.

    If the call may change its state, the real one takes over.
    """

    __slots__ = ("_kind", "_playback", "_real")

    def __init__(self, kind: Any, playback: Playback) -> None:
        self._kind, self._real = kind, None
        self._playback: Playback | None = playback

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        getattr(self._kind, name)
        return getattr(self._taken_over(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._taken_over().__reduce_ex__(protocol)

    def isOpened(self) -> bool:
        return True if self._playback else self._taken_over().isOpened()

    def release(self) -> None:
        if self._playback:
            self._playback.close()
            self._playback, self._real = None, self._kind()
        self._taken_over().release()

    def grab(self) -> bool:
        return self._playback.grab() if self._playback else self._taken_over().grab()

    def read(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not self._playback:
            return self._taken_over().read(*args, **kwargs)
        image = self._playback.read()
        return image is not None, image

    def retrieve(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not (self._playback and self._playback.has_frame):
            return self._in_step().retrieve(*args, **kwargs)
        image = self._playback.retrieve()
        return image is not None, image

    def get(self, *args: Any, **kwargs: Any) -> float:
        is_plain = len(args) == 1 and not kwargs and type(args[0]) is int
        value = self._playback.get(args[0]) if is_plain and self._playback else None
        return self._in_step().get(*args, **kwargs) if value is None else value

    def set(self, *args: Any, **kwargs: Any) -> bool:
        is_plain = len(args) == 2 and type(args[0]) is int and type(args[1]) in _NUMBERS
        if is_plain and not kwargs and self._playback and self._playback.seek(*args):
            return True
        return self._taken_over().set(*args, **kwargs)

    def _in_step(self) -> Any:
        return self._playback.caught_up() if self._playback else self._real

    def _taken_over(self) -> Any:
        if self._playback and fetch.active:
            fetch.resources.tally.fell_back("a call on a cv2.VideoCapture is not cached")
        self._real, self._playback = self._in_step(), None
        return self._real

"""Finds the training loop that takes a loader's batches.

Frameworks take batches before they train on them, or leave an epoch early. A checkpoint must say
how far the training has got, and not how far the loader has.
"""

import sys
from contextlib import suppress
from types import FrameType

from stoker.adapters import Consumer, adapter_for

#: How many callers of `iter(loader)` are looked at.
MAX_FRAMES = 24


def calling() -> Consumer:
    frame: FrameType | None = sys._getframe(1)
    with suppress(AttributeError, KeyError):  # A framework's private names have changed.
        for _ in range(MAX_FRAMES):
            if frame is None:
                break
            adapter = adapter_for(str(frame.f_globals.get("__name__")).partition(".")[0])
            if adapter and (consumer := adapter.consumer(frame)):
                return consumer
            frame = frame.f_back
    return Consumer()

"""PyAV keeps a converter of pixel formats for each thread, and the converter has threads too.

A fork has none of those, and would wait for them for good in `to_ndarray`.
"""

import sys
import threading
from typing import Any

#: To free one would stop its threads.
_abandoned: list[Any] = []


def abandon_converter() -> None:
    """In a fork. PyAV then makes a new one. Versions that keep none are left alone."""
    kept = getattr(sys.modules.get("av.video.frame"), "_thread_local", None)
    if isinstance(kept, threading.local) and "reformatter" in vars(kept):
        _abandoned.append(vars(kept).pop("reformatter"))

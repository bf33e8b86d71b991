"""Delivers a Ctrl-C again that Python would print and drop.

That happens when it lands in a `__del__` or a weak reference's callback, where loaders clean up.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

#: Long enough for the callback that dropped it to have returned.
DELAY_SECONDS = 0.01


class _Hook:
    def __init__(self, before: Any) -> None:
        self._before = before

    def __call__(self, unraisable: Any) -> None:
        if unraisable.exc_type is not KeyboardInterrupt or sys.is_finalizing():
            return self._before(unraisable)
        with suppress(RuntimeError):
            threading.Timer(DELAY_SECONDS, _interrupt).start()


def _interrupt() -> None:
    if os.name == "posix":  # Unlike the other way, this ends a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


def keep() -> None:
    if type(sys.unraisablehook) is not _Hook:
        sys.unraisablehook = _Hook(sys.unraisablehook)

"""Gives spare buffers back a moment after the last epoch has ended."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stoker.loader import limits


class IdleTimer:
    """Calls a function on another thread, once `restart` has not been called for a while."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._release, self._due = release, 0.0
        self._thread: threading.Thread | None = None
        #: Guards what is released.
        self.lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def restart(self) -> None:
        with self.lock:
            self._due = time.monotonic() + limits.IDLE_SECONDS
            if self._thread is None:
                thread = threading.Thread(None, self._run, "stoker-idle", daemon=True)
                with suppress(RuntimeError):  # No more threads are allowed, or Python is ending.
                    thread.start()
                    self._thread = thread

    def _run(self) -> None:
        while True:
            time.sleep(max(0.0, self._due - time.monotonic()))
            with self.lock:
                if time.monotonic() >= self._due:
                    self._thread = None
                    return self._release()

    def _reset(self) -> None:
        self.lock, self._thread = threading.RLock(), None

"""Keeps the batches that a forked child can see from being written again while it lives."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class HeldForChildren:
    """Each child gets the writing end of a pipe, which closes when it and its own children end."""

    def __init__(self, alive: Callable[[], list[Any]]) -> None:
        """`alive` gives the leases to hold at a fork."""
        self._alive = alive
        #: By the pipe's reading end. Under None are those that no pipe could be made for.
        self._held: dict[int | None, list[Any]] = {}
        self._writers: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._hold, after_in_parent=self._close_writers, after_in_child=self._forget
            )

    def release_ended(self) -> None:
        if not self._held:
            return
        poll = select.poll()
        for reader in filter(None, list(self._held)):
            poll.register(reader, select.POLLIN)
        for reader, _ in poll.poll(0):
            if self._held.pop(reader, None) is not None:
                os.close(reader)

    def _hold(self) -> None:
        self.release_ended()
        if leases := self._alive():
            reader = None
            with suppress(OSError):
                reader, writer = os.pipe()
                self._writers.append(writer)
            self._held.setdefault(reader, []).extend(leases)

    def _close_writers(self) -> None:
        while self._writers:
            os.close(self._writers.pop())

    def _forget(self) -> None:
        """The leases stay, as they are not the child's to give back."""
        self._writers = []
        for reader in filter(None, list(self._held)):
            os.close(reader)
            self._held.setdefault(None, []).extend(self._held.pop(reader))

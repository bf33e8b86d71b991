"""Runs the user's set-up code where it can change neither this process nor their files."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

from stoker import overlay
from stoker.errors import StokerError
from stoker.processes.isolate import Crashed, isolated

T = TypeVar("T")


def run_set_up(name: str, function: Callable[[], T]) -> T:
    """Return what `function` returns in a child process. See Note [Overlay]."""

    def run() -> T:
        os.dup2(2, 1)  # Standard output is for stoker's report.
        sys.stdout = sys.stderr
        overlay.join(folder)
        return function()

    with overlay.created() as folder:
        try:
            return isolated(run, foreground=True)
        except Crashed as error:
            raise StokerError(f"{name} gave no loader: {error}") from None

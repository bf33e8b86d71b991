"""Tells a signal that was sent to the whole job from one that was sent to stoker alone.

Nothing in a signal says which it was. So an idle process runs in the script's process group,
with the same arguments. A signal that reaches it has reached the script too.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

#: A scheduler signals a job's processes one after another.
SAME_SIGNAL_SECONDS = 0.3

_PROGRAM = """
import os, signal
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
for number in {numbers}: signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_UNBLOCK, {numbers})
os.read(0, 1)
"""


class GroupSignalDetector:
    def __init__(self, numbers: Sequence[int], arguments: Sequence[str]) -> None:
        self._seen_at: dict[int, float] = {}
        program = _PROGRAM.format(numbers=list(map(int, numbers)))
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", program, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, numbers),
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while numbers := os.read(pipe.fileno(), 64):
                self._seen_at |= dict.fromkeys(numbers, time.monotonic())

    def also_received(self, number: int, received_at: float) -> bool:
        """Whether the idle process got this signal too. Blocks briefly, as it may get it later."""
        time.sleep(max(0.0, received_at + SAME_SIGNAL_SECONDS - time.monotonic()))
        return self._seen_at.get(number, -SAME_SIGNAL_SECONDS) > received_at - SAME_SIGNAL_SECONDS

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.wait()

"""Runs a command with recording switched on, and passes signals on to it."""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stoker.errors import StokerError
from stoker.record.group_signals import GroupSignalDetector
from stoker.record.options import FLUSH, RecordOptions
from stoker.script import Script

TICK_SECONDS = 1.0
#: Long enough for each process to notice that it is asked to save.
FLUSH_SECONDS = 0.7
FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
PR_SET_PDEATHSIG = 1


def command_of(words: Sequence[str]) -> list[str]:
    """A script, `-m` and a module, or a program such as torchrun; then its arguments."""
    if words and words[0] != "-m" and not words[0].endswith(".py"):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        if (program := shutil.which(words[0], path=path)) and not os.path.isdir(words[0]):
            return [program, *words[1:]]
        if not os.path.exists(words[0]):
            raise StokerError(f"{words[0]} is neither a script nor a program")
    return Script.parse(words).command()


def shown_command(words: Sequence[str]) -> str:
    """With ARGS in place of the arguments."""
    count = 2 if words[0] == "-m" else 1
    return shlex.join(words[:count]) + " ARGS" * (len(words) > count)


def launch(command: Sequence[str], options: RecordOptions, tick: Callable[[], None]) -> int:
    """Its exit status, negative for a signal. `tick` is called each second meanwhile."""
    flush = Path(options.folder or ".", FLUSH)
    tie = _die_with_parent if sys.platform == "linux" else None
    known = [getattr(signal, name) for name in FORWARDED if hasattr(signal, name)]
    numbers = [number for number in known if signal.getsignal(number) != signal.SIG_IGN]
    detector = GroupSignalDetector(numbers, command[1:]) if os.name == "posix" else None
    child = subprocess.Popen(command, env=options.environment(), close_fds=False, preexec_fn=tie)

    def forward(number: int, received_at: float) -> None:
        is_ending = number in (signal.SIGINT, signal.SIGTERM)
        if is_ending:
            flush.touch()
        if detector:
            was_delivered = detector.also_received(number, received_at) and _is_in_this_group(
                child.pid
            )
        else:  # On Windows, Ctrl-C reaches every process of the console.
            was_delivered = number == signal.SIGINT
        if is_ending:
            time.sleep(max(0.0, received_at + FLUSH_SECONDS - time.monotonic()))
            flush.unlink(missing_ok=True)
        if not was_delivered:
            child.send_signal(number)

    def handle(number: int, _: object) -> None:
        threading.Thread(target=forward, args=(number, time.monotonic()), daemon=True).start()

    before = {number: signal.signal(number, handle) for number in numbers}
    waiter = threading.Thread(target=child.wait, daemon=True)
    waiter.start()
    try:
        while waiter.join(TICK_SECONDS) or waiter.is_alive():  # type: ignore[func-returns-value]
            tick()
        return child.returncode
    finally:
        flush.unlink(missing_ok=True)
        for number, handler in before.items():
            signal.signal(number, handler)
        if detector:
            detector.close()


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _is_in_this_group(pid: int) -> bool:
    try:
        return os.getpgid(pid) == os.getpgrp()
    except OSError:  # It has ended.
        return True

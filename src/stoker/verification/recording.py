"""Writes a side's batches to a file as they come, so that a hang or a crash loses only the rest."""

import math
import pickle
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from stoker.errors import StokerError
from stoker.fallback import Approximate
from stoker.processes.errors import one_line
from stoker.processes.isolate import TimedOut, isolated
from stoker.verification.fields import BatchField, fields_of
from stoker.verification.sides import LoaderRun, LoaderSide

#: A pass ends with the batch that reaches one of these.
PASS_BYTES, PASS_STEPS = 160 * 10**6, 2000
#: torch's iterator can't go on after these.
_FATAL = re.compile(r"DataLoader (worker \(pid|timed out)")


class NoSpace(StokerError):
    """The temporary file can't be written, which says nothing about either side."""


class RecordedStep(NamedTuple):
    """What one `next()` gave: a batch, an error, or neither at the end of an epoch."""

    #: 0 in the cold pass, and 1 in the cached one.
    pass_index: int
    number: int
    is_batch: bool = False
    #: The error's type, and its message in brief.
    error: str | None = None
    message: str = ""
    #: How long `iter()` and `next()` took, and how long it took to store the batch.
    seconds: float = 0.0
    storing: float = 0.0
    #: The size of a level in each kind of approximate image that stoker has made so far.
    levels: tuple[float, ...] = ()

    @property
    def is_end(self) -> bool:
        return not self.is_batch and self.error is None


@dataclass
class Recording:
    path: Path
    steps: list[RecordedStep] = field(default_factory=list)
    seconds: float = 0.0
    #: Why it ended early, if it did.
    failure: str | None = None
    timed_out: bool = False
    explanation: list[str] = field(default_factory=list)

    def steps_in(self, pass_index: int) -> list[RecordedStep]:
        return [step for step in self.steps if step.pass_index == pass_index]

    @property
    def whole_epoch(self) -> bool:
        return any(step.is_end for step in self.steps_in(0))

    def batches(self) -> Iterator[tuple[RecordedStep, list[BatchField]]]:
        return zip(self.steps, _read(self.path), strict=False)


def record(side: LoaderSide, path: Path, extent: "float | Recording", timeout: float) -> Recording:
    """Two passes, in a child. Each takes `extent` seconds, or as many steps as `extent` has."""
    recording, start, log = Recording(path), time.perf_counter(), path.with_suffix(".steps")

    def work() -> list[str]:
        with side.entered() as loader, path.open("wb") as file, log.open("wb") as steps:
            run = side.cold(loader)
            if not _write_pass(run, 0, extent, file, steps):
                run.rewind()
            _write_pass(run, 1, extent, file, steps)
            return run.engine.explain(run.loader) if side.on_stoker else []

    try:
        recording.explanation = isolated(work, timeout)
    except NoSpace:
        raise
    except TimedOut:
        recording.failure, recording.timed_out = f"it was stopped after {timeout:.0f} s", True
    except Exception as error:  # The user's code may raise anything.
        recording.failure = one_line(error)
    recording.steps, recording.seconds = list(_read(log)), time.perf_counter() - start
    return recording


def _write_pass(
    run: LoaderRun, pass_index: int, extent: "float | Recording", file: IO[bytes], steps: IO[bytes]
) -> bool:
    """Returns whether the epoch ended."""
    count, seconds, last_byte = PASS_STEPS, extent, file.tell() + PASS_BYTES * 1.0
    if isinstance(seconds, Recording):
        count, seconds, last_byte = len(seconds.steps_in(pass_index)), math.inf, math.inf
    if not count:
        return False
    asked, iterator = run.start()
    # Workers may be slow to start, so their time counts from the first batch.
    deadline = math.inf if run.loader.num_workers else asked + seconds
    for number in range(count):
        outcome, came = take(iterator), time.perf_counter()
        step = _described(outcome, RecordedStep(pass_index, number))
        _write(list(fields_of(outcome)) if step.is_batch else [], file)
        del outcome
        levels = tuple(key.level for key in run.engine.report.tally if type(key) is Approximate)
        waited, asked = came - asked, time.perf_counter()
        _write(step._replace(seconds=waited, storing=asked - came, levels=levels), steps)
        deadline = min(deadline, came + seconds)
        if step.is_end or asked > deadline or file.tell() > last_byte:
            break
    return step.is_end


def take(iterator: Iterator[Any]) -> Any:
    """The next batch, or the exception that came in its place."""
    try:
        return next(iterator)
    except Exception as error:
        if _FATAL.match(str(error)):
            raise
        return error.with_traceback(None)  # Its frames would keep the workers alive.


def _described(outcome: Any, step: RecordedStep) -> RecordedStep:
    if isinstance(outcome, StopIteration):
        return step
    if not isinstance(outcome, Exception):
        return step._replace(is_batch=True)
    # torch raises RuntimeError in place of a worker's error that it can't construct.
    caught = re.match(r"Caught (\w+) in DataLoader worker", str(outcome))
    name = caught[1] if caught else type(outcome).__name__
    return step._replace(error=name, message=one_line(outcome))


def _write(value: Any, file: IO[bytes]) -> None:
    try:
        pickle.dump(value, file, protocol=5)
        file.flush()
    except OSError as error:
        with suppress(OSError):  # Closing it later would raise again, in place of this error.
            file.close()
        raise NoSpace(
            f"the batches can't be stored ({error}). Set TMPDIR to a larger disk."
        ) from None


def _read(path: Path) -> Iterator[Any]:
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        while True:
            yield pickle.load(file)

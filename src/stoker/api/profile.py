"""`stoker.profile` and `stoker.watch`."""

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from torch.utils.data import DataLoader

from stoker.api.run_result import RunResult
from stoker.diagnosis.run import diagnose
from stoker.diagnosis.schema import Part
from stoker.errors import StokerError
from stoker.record import hooks
from stoker.record.frames import calling_place
from stoker.record.loader_timer import LoaderTimer
from stoker.record.options import STALL_THRESHOLD, RecordOptions
from stoker.record.recorder import Recorder
from stoker.record.safety import never_raises
from stoker.report.saved import Fields

T = TypeVar("T")


class Counters(NamedTuple):
    """Running totals, as the host sees them, for the loader that has waited longest."""

    batches: int = 0
    stalls: int = 0
    wait: float = 0.0
    step: float = 0.0


class Profile(RunResult):
    """A running or finished profile. Each attribute can be read inside the block too.

    There, `counters()`, `data_wait_fraction`, `n_stalls` and `stall_pct` cost nothing.
    """

    def __init__(self, stall_threshold: float, quiet: bool) -> None:
        if not isinstance(stall_threshold, int | float) or not stall_threshold >= 0:
            raise StokerError(f"stall_threshold={stall_threshold!r} is not a number of seconds")
        self._recorder: Recorder = Recorder(RecordOptions(float(stall_threshold)))
        self._quiet: bool = quiet
        self._final: Fields | None = None

    def __enter__(self) -> "Profile":
        if self._final is not None:
            self._recorder, self._final = Recorder(self._recorder.options), None
        hooks.push(self._recorder)
        return self

    def __exit__(self, *_: object) -> None:
        hooks.pop(self._recorder)
        self._finish()

    @never_raises
    def _finish(self) -> None:
        if (record := self._recorder.close()) is None:
            return
        if (outer := hooks.current()) and record["loaders"]:
            outer.adopt(record["loaders"])
        self._final = self._as_saved(diagnose([record]))
        if not self._quiet:
            self.show(sys.stderr)

    @property
    def _saved(self) -> Fields:  # type: ignore[override]
        return self._final or self._as_saved(diagnose([self._recorder.record()]))

    def counters(self) -> Counters:
        timer = self._main_timer()
        return (
            Counters(timer.batches, timer.stalls, timer.waited, timer.stepped)
            if timer
            else Counters()
        )

    def _main_timer(self) -> LoaderTimer | None:
        timers = [each.timer.loop for each in self._recorder.loaders if each.timer.batches]
        return max(timers, key=lambda timer: (not timer.is_background, timer.waited), default=None)

    def _times(self, part: Part) -> list[float]:
        if self._final is None and (timer := self._main_timer()):
            return timer.series.times(part, timer.last_step())
        return super()._times(part)

    def __getattr__(self, name: str) -> Any:
        if name in ("data_wait_fraction", "n_stalls", "stall_pct") and self._final is None:
            batches, stalls, wait, step = self.counters()
            if not batches:
                return None
            live = {"data_wait_fraction": wait / (wait + step), "stall_pct": 100 * stalls / batches}
            return live.get(name, stalls)
        return super().__getattr__(name)


def profile(stall_threshold: float = STALL_THRESHOLD, *, quiet: bool = False) -> Profile:
    """Time every DataLoader that is iterated in a `with` block, and print why it makes you wait.

    Args:
        stall_threshold: A wait for one batch counts as a stall from this many seconds.
        quiet: Print nothing at the end.
    """
    return Profile(stall_threshold, quiet)


class Watched(Generic[T]):
    def __init__(self, batches: Iterable[T], name: str) -> None:
        self._batches, self._name = batches, name
        #: The profile that reports at exit, if it was iterated outside any other.
        self.profile: Profile | None = None

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_batches"), name)

    def __iter__(self) -> Iterator[T]:
        if (recorder := hooks.current()) is None:
            self.profile = _profile_until_exit(os.getpid())
            recorder = self.profile._recorder
        elif isinstance(self._batches, DataLoader):
            return iter(self._batches)
        if (timer := recorder.timer_for(self, self._name)) is None:
            return iter(self._batches)
        start = timer.enter()
        try:
            iterator = iter(self._batches)
        finally:
            timer.started(start)

        def advance(source: Iterator[T]) -> T:
            return timer.probe.fetch(None, next, source)

        return _CallingIterator(lambda: hooks.timed_next(recorder, timer, advance, iterator))


@cache
def _profile_until_exit(pid: int) -> Profile:
    """One for each process, as a loop may call `watch` again for each epoch."""
    shared = profile()
    shared._recorder.begin()
    atexit.register(shared._finish)
    return shared


class _CallingIterator(Iterator[T]):
    def __init__(self, advance: Any) -> None:
        self._advance = advance

    def __next__(self) -> T:
        return self._advance()


def watch(batches: Iterable[T], name: str | None = None) -> Watched[T]:
    """Time any source of batches. It joins the running profile, or else reports at exit."""
    return Watched(batches, name or calling_place())

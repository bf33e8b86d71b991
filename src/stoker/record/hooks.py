"""Times every DataLoader in this process, by standing in for a few of torch's methods."""

import multiprocessing.queues
import multiprocessing.reduction
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import wraps
from multiprocessing.reduction import ForkingPickler
from time import perf_counter
from typing import Any

from torch.utils import data

from stoker.compat import observing
from stoker.loader import swap
from stoker.loader.execution.observers import observed
from stoker.loader.iterator import Batches
from stoker.record.frames import calling_place
from stoker.record.recorder import Recorder
from stoker.record.tape import Tape, thread

#: The innermost one records. When it ends, the next takes over what it has.
_recorders: list[Recorder] = []
_originals: list[tuple[Any, str, Any]] = []
_built_at: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
#: The attribute in which an iterator keeps its recorder and tape.
_KEPT_AS = "_stoker_tape"


def push(recorder: Recorder) -> None:
    if not _recorders:
        _replace(data.DataLoader, "__init__", _init)
        _replace(data.DataLoader, "__iter__", _iter)
        _replace(*observing.NEXT, _next)
        _replace(*observing.SHUTDOWN, _shutdown)
        _replace(*observing.SAMPLER, _sampler)
        _replace(Batches, "__next__", _next)
        _replace(multiprocessing.queues, "_ForkingPickler", lambda _: _TimedPickler)
        _replace(multiprocessing.reduction, "dump", _dump)
    _recorders.append(recorder)


def pop(recorder: Recorder) -> None:
    _recorders.remove(recorder)
    while _originals and not _recorders:
        setattr(*_originals.pop())


def current() -> Recorder | None:
    """None in a loader's worker, which has inherited its parent's."""
    if not _recorders:
        return None
    recorder = _recorders[-1]
    if recorder.pid != os.getpid():
        if data.get_worker_info() is not None or not recorder.options.folder:
            return None
        recorder = _recorders[-1] = Recorder(recorder.options)
    return recorder


def _replace(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    original = vars(owner)[name]
    _originals.append((owner, name, original))
    setattr(owner, name, wrap(original))


def _init(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if isinstance(self, Hashable):
            _built_at[self] = calling_place()

    return init


def _iter(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(original)
    def iterate(loader: Any) -> Any:
        recorder = current() if isinstance(loader, Hashable) else None
        tape = recorder.tape_for(loader, _built_at.get(loader)) if recorder else None
        if recorder is None or tape is None:
            return original(loader)
        recorder.check_limits(tape)
        init, is_torchs = loader.worker_init_fn, not swap.runs_on_engine(loader)
        start = tape.enter()
        try:
            if is_torchs and loader.num_workers:
                loader.worker_init_fn = observing.ProbingInit(init, tape.probe)
            with observed(tape.probe.observe):
                iterator = original(loader)
        finally:
            loader.worker_init_fn = init
            tape.started(start)
        if isinstance(iterator, observing.ITERATOR | Batches):
            setattr(iterator, _KEPT_AS, (recorder, tape))
            recorder.note_iterator(tape, loader, iterator)
        return iterator

    return iterate


def _next(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(original)
    def advance(iterator: Any) -> Any:
        recorder = current()
        if recorder is None:
            return original(iterator)
        owner, tape = getattr(iterator, _KEPT_AS, (None, None))
        if tape is None or id(owner) != id(recorder):  # It is older than the recorder.
            tape = recorder.tape_for(iterator, None)
            if tape is None:
                return original(iterator)
            setattr(iterator, _KEPT_AS, (recorder, tape))
            recorder.note_iterator(tape, None, iterator)
        return timed_next(recorder, tape, original, iterator)

    return advance


def timed_next(recorder: Recorder, tape: Tape, advance: Callable[[Any], Any], iterator: Any) -> Any:
    if recorder.has_limits:
        recorder.check_limits(tape)
    start = tape.enter()
    try:
        batch = advance(iterator)
    except BaseException as error:
        if not isinstance(error, StopIteration):
            recorder.note_failure(tape)
        tape.ended(start)
        raise
    wait = tape.delivered(start, batch)
    if wait > tape.series.stall_threshold and observing.has_later_batches_ready(iterator):
        tape.overheads.held_up += wait
    return batch


def _shutdown(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """A loop that is left early waits for its workers when the iterator is dropped."""
    is_finalizing = sys.is_finalizing

    @wraps(original)
    def shut_down(iterator: Any) -> None:
        if is_finalizing():  # This module's names may be gone already.
            return original(iterator)
        recorder, tape = getattr(iterator, _KEPT_AS, (None, None))
        if (
            tape is None
            or thread.inside
            or recorder is not current()
            or observing.is_shut_down(iterator)
        ):
            return original(iterator)
        start = tape.enter()
        try:
            original(iterator)
        finally:
            tape.ended(start)

    return shut_down


def _sampler(original: property) -> property:
    def get(loader: Any) -> Any:
        sampler, tape = original.__get__(loader), thread.inside
        if tape is None or tape.facts.get("engine") != "torch":
            return sampler
        return _TimedSampler(sampler, tape)

    return property(get)


def _dump(original: Callable[..., None]) -> Callable[..., None]:
    """This is how a worker that is not forked gets its dataset."""

    @wraps(original)
    def dump(value: Any, file: Any, *args: Any, **kwargs: Any) -> None:
        if (tape := thread.inside) is None:
            return original(value, file, *args, **kwargs)
        original(value, counted := _CountedFile(file), *args, **kwargs)
        tape.overheads.pickled_bytes = max(tape.overheads.pickled_bytes or 0, counted.bytes)

    return dump


class _CountedFile:
    def __init__(self, file: Any) -> None:
        self._file, self.bytes = file, 0

    def write(self, content: Any) -> Any:
        self.bytes += memoryview(content).nbytes
        return self._file.write(content)


class _TimedSampler:
    def __init__(self, sampler: Any, tape: Tape) -> None:
        self.sampler, self._overheads = sampler, tape.overheads

    def __len__(self) -> int:
        return len(self.sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("sampler"), name)

    def __iter__(self) -> Iterator[Any]:
        start = perf_counter()
        keys = iter(self.sampler)
        self._overheads.sampler += perf_counter() - start
        return self._timed(keys)

    def _timed(self, keys: Iterable[Any]) -> Iterator[Any]:
        overheads, start = self._overheads, perf_counter()
        for key in keys:
            overheads.sampler += perf_counter() - start
            yield key
            start = perf_counter()


class _TimedPickler(ForkingPickler):
    """Unpickling a batch is what fetches and maps its shared memory."""

    @staticmethod
    def loads(message: Any) -> Any:  # type: ignore[override]
        start, tape = perf_counter(), thread.inside
        content = ForkingPickler.loads(message)
        if tape is not None:
            tape.overheads.receiving += perf_counter() - start
        return content

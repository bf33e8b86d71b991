"""Times every DataLoader in this process, by wrapping a few of torch's methods."""

import multiprocessing.queues
import multiprocessing.reduction
import os
import queue
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial, wraps
from inspect import isgeneratorfunction
from multiprocessing.reduction import ForkingPickler
from time import perf_counter
from typing import Any

from torch.utils import data

from stoker.compat import observing
from stoker.loader import swap
from stoker.loader.execution.observers import observed
from stoker.loader.iterator import Batches
from stoker.record.frames import calling_place, methods_of, running_calls
from stoker.record.loader_timer import LoaderTimer, is_main_thread, thread
from stoker.record.prefetch_threads import fetched, timed_get, timed_put
from stoker.record.recorder import Recorder
from stoker.record.safety import never_raises

#: Of nested profiles, the innermost records. When it ends, the next adopts its loaders.
_recorders: list[Recorder] = []
_originals: list[tuple[Any, str, Any]] = []
_built_at: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
#: The attribute in which an iterator keeps its recorder and timer.
_TIMER_ATTRIBUTE = "_stoker_timer"


def push(recorder: Recorder) -> None:
    if not _recorders:
        _replace(data.DataLoader, "__setattr__", _set_attribute)
        _replace(data.DataLoader, "__iter__", _iter)
        _replace(*observing.NEXT, _next)
        _replace(*observing.SAMPLER, _sampler)
        _replace(Batches, "__next__", _next)
        _replace(Batches, "__init__", _start)
        _hook_iterators()
        _replace(multiprocessing.queues, "_ForkingPickler", lambda _: _TimedPickler)
        _replace(multiprocessing.reduction, "dump", _dump)
        _replace(queue.Queue, "put", timed_put)
        _replace(queue.Queue, "get", timed_get)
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


def _hook_iterators() -> None:
    """Libraries bring iterators of their own, or build torch's with no `DataLoader.__iter__`."""
    hooked = {(owner, name) for owner, name, _ in _originals}
    for kind in observing.iterator_classes():
        for name, wrap in (*((n, _start) for n in observing.STARTS), (observing.STOP, _shutdown)):
            if name in vars(kind) and (kind, name) not in hooked:
                _replace(kind, name, wrap)


def _set_attribute(original: Callable[..., None]) -> Callable[..., None]:
    """Every loader sets its `dataset` as it is built, but not all call torch's `__init__`."""

    @wraps(original)
    def set_attribute(loader: Any, name: str, value: Any) -> None:
        original(loader, name, value)
        if name == "dataset" and _recorders:
            never_raises(_note_built)(loader)

    return set_attribute


def _note_built(loader: Any) -> None:
    _hook_iterators()
    if isinstance(loader, Hashable):
        _built_at[loader] = calling_place(methods_of(loader))


def _iter(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(original)
    def iterate(loader: Any) -> Any:
        return _timed_start(loader, partial(original, loader), None)

    return iterate


def _start(original: Callable[..., None]) -> Callable[..., None]:
    """For an iterator's methods that take its loader and begin an epoch."""

    @wraps(original)
    def start(iterator: Any, *args: Any, **kwargs: Any) -> None:
        call = partial(original, iterator, *args, **kwargs)
        loader = next((each for each in args if isinstance(each, data.DataLoader)), None)
        call() if loader is None else _timed_start(loader, call, iterator)

    return start


def _timed_start(loader: Any, call: Callable[[], Any], iterator: Any) -> Any:
    """`iterator` is None if the call returns it."""
    recorder = current() if isinstance(loader, Hashable) else None
    timer = recorder.timer_for(loader, _built_at.get(loader)) if recorder else None
    if recorder is None or timer is None or timer is thread.inside:
        return call()
    recorder.check_limits(timer)
    recorder.note_pass(timer, loader)
    if not timer.overheads["iterators"]:
        never_raises(_hook_passes)(loader)
    if iterator is not None:
        setattr(iterator, _TIMER_ATTRIBUTE, (recorder, timer))
    init, runs_on_torch = loader.worker_init_fn, not swap.runs_on_engine(loader)
    start = timer.enter()
    try:
        if runs_on_torch and loader.num_workers:
            loader.worker_init_fn = observing.ProbingInit(init, timer.probe)
        with observed(timer.probe.observe):
            result = call()
    finally:
        loader.worker_init_fn = init
        timer.started(start)
    iterator = result if iterator is None else iterator
    if isinstance(iterator, observing.ITERATOR | Batches):
        setattr(iterator, _TIMER_ATTRIBUTE, (recorder, timer))
        recorder.note_iterator(timer, loader, iterator)
    return result


def _hook_passes(loader: Any) -> None:
    """A loader that starts an endless iterator as it is built has epochs only in `__iter__`."""
    running = {code for code, _ in running_calls()} & methods_of(loader)
    owner = next(kind for kind in type(loader).__mro__ if "__iter__" in vars(kind))
    is_hooked = any(each[:2] == (owner, "__iter__") for each in _originals)
    is_being_built = any(code.co_name == "__init__" for code in running)
    if is_being_built and not is_hooked and isgeneratorfunction(vars(owner)["__iter__"]):
        _replace(owner, "__iter__", _pass)


def _pass(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    @wraps(original)
    def iterate(loader: Any) -> Iterator[Any]:
        recorder = current()
        timer = recorder.timer_for(loader, _built_at.get(loader)) if recorder else None
        if recorder and timer:
            recorder.note_pass(timer, loader)
            timer.begin_pass()
        try:
            yield from original(loader)
        finally:
            if timer:
                timer.end_pass()

    return iterate


def _next(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(original)
    def advance(iterator: Any) -> Any:
        recorder = current()
        if recorder is None:
            return original(iterator)
        owner, timer = getattr(iterator, _TIMER_ATTRIBUTE, (None, None))
        if timer is None or id(owner) != id(recorder):  # It is older than the recorder.
            timer = recorder.timer_for(iterator, None)
            if timer is None:
                return original(iterator)
            setattr(iterator, _TIMER_ATTRIBUTE, (recorder, timer))
            recorder.note_iterator(timer, None, iterator)
        if timer is thread.inside:  # A resume may skip batches as its iterator starts.
            return original(iterator)
        return timed_next(recorder, timer, original, iterator)

    return advance


def timed_next(
    recorder: Recorder, timer: LoaderTimer, advance: Callable[[Any], Any], iterator: Any
) -> Any:
    if recorder.has_limits:
        recorder.check_limits(timer)
    start = timer.enter()
    try:
        batch = advance(iterator)
    except BaseException as error:
        if isinstance(error, StopIteration):
            timer.end_epoch()
        else:
            recorder.note_failure(timer)
        timer.ended(start)
        fetched.latest = None
        raise
    if not is_main_thread():
        timer.is_background, fetched.latest = True, (timer, batch)
    wait = timer.delivered(start, batch)
    if wait > timer.series.stall_threshold and observing.has_later_batches_ready(iterator):
        timer.overheads["held_up"] += wait
    return batch


def _shutdown(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """A loop that is left early waits for its workers when the iterator is dropped."""
    is_finalizing = sys.is_finalizing

    @wraps(original)
    def shut_down(iterator: Any) -> None:
        if is_finalizing():  # This module's names may be gone already.
            return original(iterator)
        recorder, timer = getattr(iterator, _TIMER_ATTRIBUTE, (None, None))
        if (
            timer is None
            or thread.inside
            or recorder is not current()
            or observing.is_shut_down(iterator)
        ):
            return original(iterator)
        start = timer.enter()
        try:
            original(iterator)
        finally:
            timer.ended(start)

    return shut_down


def _sampler(original: property) -> property:
    def get(loader: Any) -> Any:
        sampler, timer = original.__get__(loader), thread.inside
        # An iterator of a library's own may save the state of the sampler's, so it gets no proxy.
        if timer is None or timer.facts.get("engine") != "torch" or timer.facts["own_iterator"]:
            return sampler
        return _TimedSampler(sampler, timer)

    return property(get)


def _dump(original: Callable[..., None]) -> Callable[..., None]:
    """This is how a worker that is not forked gets its dataset."""

    @wraps(original)
    def dump(value: Any, file: Any, *args: Any, **kwargs: Any) -> None:
        if (timer := thread.inside) is None:
            return original(value, file, *args, **kwargs)
        original(value, counted := _CountedFile(file), *args, **kwargs)
        timer.overheads["pickled_bytes"] = max(timer.overheads["pickled_bytes"] or 0, counted.bytes)

    return dump


class _CountedFile:
    def __init__(self, file: Any) -> None:
        self._file, self.bytes = file, 0

    def write(self, content: Any) -> Any:
        self.bytes += memoryview(content).nbytes
        return self._file.write(content)


class _TimedSampler:
    def __init__(self, sampler: Any, timer: LoaderTimer) -> None:
        self.sampler, self._overheads = sampler, timer.overheads

    def __len__(self) -> int:
        return len(self.sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("sampler"), name)

    def __iter__(self) -> Iterator[Any]:
        start = perf_counter()
        keys = iter(self.sampler)
        self._overheads["sampler"] += perf_counter() - start
        return self._timed(keys)

    def _timed(self, keys: Iterable[Any]) -> Iterator[Any]:
        overheads, start = self._overheads, perf_counter()
        for key in keys:
            overheads["sampler"] += perf_counter() - start
            yield key
            start = perf_counter()


class _TimedPickler(ForkingPickler):
    """Unpickling a batch is what fetches and maps its shared memory."""

    @staticmethod
    def loads(message: Any) -> Any:  # type: ignore[override]
        start, timer = perf_counter(), thread.inside
        content = ForkingPickler.loads(message)
        if timer is not None:
            timer.overheads["receiving"] += perf_counter() - start
        return content

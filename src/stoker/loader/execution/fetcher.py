"""Makes the batches of a map-style dataset, in a worker or in the main process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate

from stoker.fallback import Event
from stoker.inspection.generators import preserved, reachable_generators
from stoker.inspection.sample_paths import sample_path
from stoker.inspection.wrappers import same_fetching, strip_subsets
from stoker.loader.execution import collation, failures, status
from stoker.loader.execution.jobs import BatchInfo, BatchJob, FetchSpec, Skipped
from stoker.loader.execution.known_code import KnownCode, Missed
from stoker.loader.execution.observers import Wrap
from stoker.loader.execution.threads import FetchThreads
from stoker.patching.stacking import Stacking

#: The fetches of one job that threads have begun, by position.
Begun = dict[int, Future[Any]]


def fetches_batches(dataset: Any) -> bool:
    """Whether `__getitems__` is more than a loop over `__getitem__`, which Subset's is."""
    return bool(getattr(strip_subsets(dataset, same_fetching)[0], "__getitems__", None))


class Stopped(BaseException):
    """The worker has been told to stop, and has finished its sample."""


class BaseFetcher:
    """Turns samples into a batch, and an error into a `BatchInfo`."""

    def __init__(self, spec: FetchSpec, known: KnownCode, wrap: Wrap, cells: Any = None) -> None:
        self.spec, self.known, self._allocate = spec, known, known.resources.allocate
        self._cells = [0] * status.size(spec.most_threads) if cells is None else cells
        self._by_default = spec.batched and spec.collate_fn is default_collate
        self._default = partial(
            collation.collate, allocate=self._allocate, for_worker=spec.for_workers
        )
        self._stacking = Stacking(self._allocate)
        #: The last sample tends to lie at the heap's end. While it lives, glibc keeps the others'
        #: memory for the next batch, however much that is.
        self._last: list[Any] | None = None
        self._observed_fetch = wrap("batch", _call_fetch)
        self._observed_collate = wrap("collate", _call_collate)

    def begin(self, job: BatchJob) -> Begun | None:
        """Start what can be done ahead of `make`."""
        return None

    def close(self, wait: bool = False) -> None:
        """With `wait`, samples that threads are fetching are finished first."""

    def make(
        self, job: BatchJob, begun: Begun | None = None, missed: Missed | None = None
    ) -> tuple[Any, BatchInfo]:
        info = BatchInfo()
        try:
            return self._observed_fetch(job.keys, self, job, begun, missed, info), info
        except Exception as error:
            info.error = error
            return None, info

    def fetch(
        self, job: BatchJob, begun: Begun | None, missed: Missed | None, info: BatchInfo
    ) -> Any:
        raise NotImplementedError

    def name(self, job: BatchJob) -> str:
        raise NotImplementedError

    def _collate(self, job: BatchJob, samples: Any) -> Any:
        self._cells[status.FIRST_THREAD] = job.serial << status.POSITION_BITS
        try:
            if self._by_default:
                self._last = samples[-1:] if type(samples) is list else None
                return self._observed_collate(samples, self._default)
            collate = self.known.plan.collate or self.spec.collate_fn
            if not self.spec.batched:
                return self._observed_collate(samples, collate)
            return self._observed_collate(samples, partial(self._stacking, collate))
        except Exception as error:
            if isinstance(error, StopIteration) and self.spec.stream:
                raise
            raise failures.located(error, f"the collation of {self.name(job)}")  # noqa: B904


def _call_fetch(keys: Any, fetcher: BaseFetcher, *arguments: Any) -> Any:
    return fetcher.fetch(*arguments)


def _call_collate(samples: Any, collate: Callable[[Any], Any]) -> Any:
    return collate(samples)


class Fetcher(BaseFetcher):
    def __init__(self, spec: FetchSpec, known: KnownCode, wrap: Wrap, cells: Any = None) -> None:
        super().__init__(spec, known, wrap, cells)
        dataset = spec.dataset
        self._sample = wrap("sample", lambda key: dataset[key])
        #: Whether nobody has to be told of each sample, or to leave one out.
        self._is_unwatched = cells is None and spec.observer is None and not spec.skip
        self._whole = spec.batched and fetches_batches(dataset)
        self._threads = None
        if spec.most_threads > 1 and known.plan.read is None:
            self._threads = FetchThreads(spec.most_threads, measured=spec.threads == "auto")

    def close(self, wait: bool = False) -> None:
        if self._threads:
            self._threads.close(wait)

    def name(self, job: BatchJob) -> str:
        return name_job(self.spec, job)

    def begin(self, job: BatchJob) -> Begun | None:
        if self._threads is None or job.one_by_one:
            return None
        if self._whole:
            whole = partial(self._on_thread, self.spec.dataset.__getitems__, job.keys, job, -1)
            return {-1: self._threads.submit(whole)}
        return {
            position: self._threads.submit(
                partial(self._on_thread, self._sample, key, job, position)
            )
            for position, key in enumerate(keys_of(self.spec, job))
        }

    def fetch(
        self, job: BatchJob, begun: Begun | None, missed: Missed | None, info: BatchInfo
    ) -> Any:
        self._cells[status.FIRST_THREAD] = 0 if begun else job.serial << status.POSITION_BITS
        known = self.known
        if missed is None and not job.one_by_one and known.ready():
            batch = known.read(job.keys, torch.default_generator)
            if type(batch) is not Missed:
                known.tally[Event.WHOLE_BATCH] += 1
                info.samples = len(job.keys)
                return batch
            missed = batch
        known.tally[Event.SAMPLE_BATCH] += 1
        raised = True
        try:
            # Lazy images that the collation drops are gone by its end, and are never rendered.
            with known.plan.patched():
                batch = self._by_sample(job, begun, info)
            raised = bool(info.skipped)
            return batch
        finally:
            if missed:
                known.note_miss(missed, raised)

    def _by_sample(self, job: BatchJob, begun: Begun | None, info: BatchInfo) -> Any:
        keys = keys_of(self.spec, job)
        if self._whole and not (job.one_by_one and self.spec.skip):
            samples = self._all_at_once(job, begun, info)
        elif self._is_unwatched and not begun:
            samples = self._unwatched(keys)
        else:
            samples = self._one_by_one(job, begun, info)
        info.samples = len(keys) - len(info.skipped)
        if info.skipped and not info.samples:
            info.empty = True
            return None
        return self._collate(job, samples if self.spec.batched else samples[0])

    def _unwatched(self, keys: Sequence[Any]) -> list[Any]:
        dataset, samples = self.spec.dataset, []
        for key in keys:
            try:
                samples.append(dataset[key])
            except Exception as error:
                raise failures.located(error, failures.name_sample(dataset, key))  # noqa: B904
        return samples

    def _one_by_one(self, job: BatchJob, begun: Begun | None, info: BatchInfo) -> list[Any]:
        samples: list[Any] = []
        cells, mark = self._cells, (job.serial << status.POSITION_BITS) + 1
        fetch = self._alone if self._whole else self._sample
        for position, key in enumerate(keys_of(self.spec, job)):
            if cells[status.STOP]:
                raise Stopped
            if position in job.fatal:
                info.skipped.append(self._skipped(key, job.fatal[position]))
                continue
            try:
                if begun:
                    sample = begun.pop(position).result()
                else:
                    cells[status.FIRST_THREAD] = mark + position
                    sample = fetch(key)
            except Exception as error:
                if not self.spec.skip:
                    where = failures.name_sample(self.spec.dataset, key)
                    raise failures.located(error, where)  # noqa: B904
                info.skipped.append(self._skipped(key, failures.summary(error)))
            else:
                samples.append(sample)
        return samples

    def _all_at_once(self, job: BatchJob, begun: Begun | None, info: BatchInfo) -> Any:
        try:
            fetch = self.known.plan.fetch or self.spec.dataset.__getitems__
            return begun[-1].result() if begun else fetch(job.keys)
        except Exception as error:
            if self.spec.skip:
                return self._one_by_one(job, None, info)
            raise failures.located(error, self._failing_sample(job, type(error)))  # noqa: B904

    def _alone(self, key: Any) -> Any:
        samples = self.spec.dataset.__getitems__([key])
        if isinstance(samples, Sequence) and len(samples) == 1:
            return samples[0]
        raise TypeError("__getitems__ gives no list of samples, so one can't be left out")

    def _failing_sample(self, job: BatchJob, kind: type[Exception]) -> str:
        """torch doesn't fetch again, so these fetches must not move any generator."""
        with preserved(*reachable_generators(self.spec.random_parts).values()):
            for key in job.keys:
                try:
                    self.spec.dataset.__getitems__([key])
                except Exception as error:
                    if type(error) is kind:
                        return failures.name_sample(self.spec.dataset, key)
        return self.name(job)

    def _on_thread(
        self, fetch: Callable[[Any], Any], key: Any, job: BatchJob, position: int
    ) -> Any:
        assert self._threads
        thread = self._threads.number()
        self._cells[status.FIRST_THREAD + thread] = (
            (job.serial << status.POSITION_BITS) + position + 1
        )
        try:
            with self.known.plan.patched():
                return fetch(key)
        finally:
            self._cells[status.FIRST_THREAD + thread] = 0

    def _skipped(self, key: Any, cause: str) -> Skipped:
        return Skipped(failures.plain_key(key), sample_path(self.spec.dataset, key), cause)


def keys_of(spec: FetchSpec, job: BatchJob) -> Sequence[Any]:
    return job.keys if spec.batched else [job.keys]


def name_job(spec: FetchSpec, job: BatchJob, position: int | None = None) -> str:
    """A job's batch, or one sample of it, as an error names it."""
    if spec.stream:
        return f"batch {job.number} of the stream {type(spec.dataset).__name__}"
    keys = keys_of(spec, job)
    if position is None and len(keys) != 1:
        return failures.name_batch(spec.dataset, keys)
    return failures.name_sample(spec.dataset, list(keys)[position or 0])

"""Makes the batches of a map-style dataset, in a worker or in the main process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.data import Subset, default_collate

from stoker.anatomy import runs_as, sample_path
from stoker.loader.engine import failures, hand, limits
from stoker.loader.engine.collation import Collation
from stoker.loader.engine.hooks import Wrap
from stoker.loader.engine.threads import Threads
from stoker.loader.engine.work import Job, Receipt, Recipe, Skipped
from stoker.loader.plan import Allocate, Plan
from stoker.loader.rows.sampling import as_rows

#: The fetches of one job that threads have begun, by position.
Begun = dict[int, Future[Any]]


def fetches_batches(dataset: Any) -> bool:
    """Whether `__getitems__` is more than a loop over `__getitem__`, which Subset's is."""
    if runs_as(dataset, Subset, "__getitem__", "__getitems__"):
        return fetches_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


class Attempts:
    """Counts the reads of known code that fail, so that their batches take the ordinary way."""

    def __init__(self) -> None:
        self.made = self._failed = 0
        self.given_up = False

    def note_failure(self) -> None:
        self._failed += 1
        if self._failed >= max(limits.FAILED_READS, limits.FAILED_READS_SHARE * self.made):
            self.given_up = True


class BaseFetcher:
    """Turns errors into receipts, and samples into a batch."""

    def __init__(
        self, recipe: Recipe, plan: Plan, allocate: Allocate, wrap: Wrap, cells: Any = None
    ) -> None:
        self.recipe, self.plan, self._allocate = recipe, plan, allocate
        self._cells = [0] * hand.size(recipe.most_threads) if cells is None else cells
        self._by_default = recipe.batched and recipe.collate_fn is default_collate
        self._observed_fetch = wrap("batch", _call_fetch)
        self._observed_collate = wrap("collate", _call_collate)

    def begin(self, job: Job) -> Begun | None:
        """Start what can be done ahead of `make`."""
        return None

    def close(self) -> None:
        pass

    def make(self, job: Job, begun: Begun | None = None) -> tuple[Any, Receipt]:
        receipt = Receipt()
        try:
            return self._observed_fetch(job.keys, self, job, begun, receipt), receipt
        except Exception as error:
            receipt.error = error
            return None, receipt

    def fetch(self, job: Job, begun: Begun | None, receipt: Receipt) -> Any:
        raise NotImplementedError

    def name(self, job: Job) -> str:
        raise NotImplementedError

    def _collation(self, size: int) -> Collation | None:
        return Collation(size, self._allocate) if self._by_default else None

    def _collate(self, job: Job, samples: Any, collation: Collation | None) -> Any:
        self._cells[hand.FIRST_THREAD] = job.serial << hand.POSITION_BITS
        try:
            return self._observed_collate(
                samples, collation.collate if collation else self.recipe.collate_fn
            )
        except Exception as error:
            if isinstance(error, StopIteration) and self.recipe.stream:
                raise
            raise failures.located(error, f"the collation of {self.name(job)}")  # noqa: B904


def _call_fetch(keys: Any, fetcher: BaseFetcher, *arguments: Any) -> Any:
    return fetcher.fetch(*arguments)


def _call_collate(samples: Any, collate: Callable[[Any], Any]) -> Any:
    return collate(samples)


class Fetcher(BaseFetcher):
    def __init__(
        self, recipe: Recipe, plan: Plan, allocate: Allocate, wrap: Wrap, cells: Any = None
    ) -> None:
        super().__init__(recipe, plan, allocate, wrap, cells)
        dataset = recipe.dataset
        self._sample = wrap("sample", lambda key: dataset[key])
        self._whole = recipe.batched and fetches_batches(dataset)
        self._threads, self._attempts = None, Attempts()
        if recipe.most_threads > 1 and plan.read is None:
            self._threads = Threads(recipe.most_threads, measured=recipe.threads == "auto")

    def close(self) -> None:
        if self._threads:
            self._threads.close()

    def name(self, job: Job) -> str:
        return name_job(self.recipe, job)

    def begin(self, job: Job) -> Begun | None:
        if self._threads is None or job.careful:
            return None
        if self._whole:
            whole = partial(self._on_thread, self.recipe.dataset.__getitems__, job.keys, job, -1)
            return {-1: self._threads.submit(whole)}
        return {
            position: self._threads.submit(
                partial(self._on_thread, self._sample, key, job, position)
            )
            for position, key in enumerate(keys_of(self.recipe, job))
        }

    def fetch(self, job: Job, begun: Begun | None, receipt: Receipt) -> Any:
        self._cells[hand.FIRST_THREAD] = 0 if begun else job.serial << hand.POSITION_BITS
        keys = keys_of(self.recipe, job)
        is_known = not job.careful and not self._attempts.given_up
        if self.plan.read and is_known and (rows := as_rows(job.keys)) is not None:
            self._attempts.made += 1
            with suppress(Exception):  # The ordinary way then raises the user's own error.
                batch = self.plan.read(rows, torch.default_generator)
                receipt.samples = len(keys)
                return batch
            self._attempts.note_failure()
        collation = self._collation(len(keys))
        with self.plan.shortcuts():
            if self._whole and not (job.careful and self.recipe.skip):
                samples = self._all_at_once(job, begun, receipt)
            else:
                samples = self._one_by_one(job, begun, receipt, collation)
        receipt.samples = len(keys) - len(receipt.skipped)
        if receipt.skipped and not receipt.samples:
            receipt.empty = True
            return None
        return self._collate(job, samples if self.recipe.batched else samples[0], collation)

    def _one_by_one(
        self, job: Job, begun: Begun | None, receipt: Receipt, collation: Collation | None
    ) -> list[Any]:
        samples: list[Any] = []
        cells, mark = self._cells, (job.serial << hand.POSITION_BITS) + 1
        fetch = self._alone if self._whole else self._sample
        for position, key in enumerate(keys_of(self.recipe, job)):
            if position in job.fatal:
                receipt.skipped.append(self._skipped(key, job.fatal[position]))
                continue
            try:
                if begun:
                    sample = begun.pop(position).result()
                else:
                    cells[hand.FIRST_THREAD] = mark + position
                    sample = fetch(key)
            except Exception as error:
                if not self.recipe.skip:
                    where = failures.name_sample(self.recipe.dataset, key)
                    raise failures.located(error, where)  # noqa: B904
                receipt.skipped.append(self._skipped(key, failures.summary(error)))
            else:
                samples.append(collation.place(sample, not samples) if collation else sample)
                del sample  # So that the next one can have its memory.
        return samples

    def _all_at_once(self, job: Job, begun: Begun | None, receipt: Receipt) -> Any:
        try:
            return begun[-1].result() if begun else self.recipe.dataset.__getitems__(job.keys)
        except Exception as error:
            if self.recipe.skip:
                return self._one_by_one(job, None, receipt, None)
            raise failures.located(error, self._culprit(job, type(error)))  # noqa: B904

    def _alone(self, key: Any) -> Any:
        samples = self.recipe.dataset.__getitems__([key])
        if isinstance(samples, Sequence) and len(samples) == 1:
            return samples[0]
        raise TypeError("__getitems__ gives no list of samples, so one can't be left out")

    def _culprit(self, job: Job, kind: type[Exception]) -> str:
        for key in job.keys:
            try:
                self.recipe.dataset.__getitems__([key])
            except Exception as error:
                if type(error) is kind:
                    return failures.name_sample(self.recipe.dataset, key)
        return self.name(job)

    def _on_thread(
        self, fetch: Callable[[Any], Any], key: Any, job: Job, position: int, thread: int
    ) -> Any:
        self._cells[hand.FIRST_THREAD + thread] = (job.serial << hand.POSITION_BITS) + position + 1
        try:
            with self.plan.shortcuts():
                return fetch(key)
        finally:
            self._cells[hand.FIRST_THREAD + thread] = 0

    def _skipped(self, key: Any, cause: str) -> Skipped:
        return Skipped(failures.plain_key(key), sample_path(self.recipe.dataset, key), cause)


def keys_of(recipe: Recipe, job: Job) -> Sequence[Any]:
    return job.keys if recipe.batched else [job.keys]


def name_job(recipe: Recipe, job: Job, position: int | None = None) -> str:
    """A job's batch, or one sample of it, as an error names it."""
    if recipe.stream:
        return f"batch {job.number} of the stream {type(recipe.dataset).__name__}"
    keys = keys_of(recipe, job)
    if position is None and len(keys) != 1:
        return failures.name_batch(recipe.dataset, keys)
    return failures.name_sample(recipe.dataset, list(keys)[position or 0])

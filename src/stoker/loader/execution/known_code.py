"""Runs a plan's reader, keeps the plan current, and gives it up if it keeps failing."""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker import adapters
from stoker.fallback import Fallback
from stoker.loader import limits
from stoker.loader.execution.jobs import FetchSpec
from stoker.loader.planning import planner
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.sampling import as_rows
from stoker.reading import Pending
from stoker.resources import Resources
from stoker.transforms.draws import completed


class Missed(NamedTuple):
    """A batch that the reader did not give."""

    error: Exception


class KnownCode:
    def __init__(self, spec: FetchSpec, resources: Resources) -> None:
        self._spec, self.resources, self.tally = spec, resources, resources.tally
        self.plan: Plan = spec.plan(resources)
        self._modules, self._adapters = len(sys.modules), adapters.loaded()
        self.reads = self._setbacks = self._batches_by_sample = 0

    def ready(self) -> bool:
        """Whether there is a reader for the dataset as it is now."""
        if self.plan.read is not None and not self.plan.is_current():
            if self._is_too_often():
                self._give_up("the dataset changes too often")
            else:
                self.plan = self._spec.plan(self.resources)
        elif self.plan.read is None:
            self._batches_by_sample += 1
            if self._batches_by_sample == 2 and not self.plan.is_current():
                self._follow_opening()
            if len(sys.modules) != self._modules:
                self._follow_imports()
        return self.plan.read is not None

    def snapshot(self, length: int) -> Plan | None:
        """A plan that may stand in for workers.

        Workers that took over later would see the edits made meanwhile. So the first batch is tried
        now, and so is the last, whose windows may be cut short.
        """
        spec, first = self._spec, np.arange(min(length, self._spec.batch_size or 1))
        tried = (self.read(rows, torch.Generator()) for rows in (first, length - 1 - first))
        if not self.plan.gathers or Missed in map(type, tried):
            return None
        return planner.snapshot(spec.dataset, spec.collate_fn, self.resources)

    def _follow_opening(self) -> None:
        """Many datasets open their file in their first sample, and only index it from then on."""
        if self._spec.most_threads <= 1 and not self._spec.stream:
            plan = self._spec.plan(self.resources)
            self.plan = plan if plan.read else self.plan

    def _follow_imports(self) -> None:
        """A library that `__getitem__` has imported gets its adapter too."""
        self._modules, before, self._adapters = len(sys.modules), self._adapters, adapters.loaded()
        if self._adapters != before:
            self.plan = replace(self.plan, patched=self._by_sample("").patched)

    def read(self, keys: Any, generator: torch.Generator, batches: int = 1) -> Any:
        """The batch, or `Missed`. Safe on any thread."""
        self.reads += batches
        try:
            rows = keys if type(keys) is np.ndarray and keys.dtype == np.int64 else as_rows(keys)
            if rows is None or rows.ndim != 1:
                raise Fallback("the sampler's keys are not integers")
            if (read := self.plan.read) is None:
                raise Fallback("the dataset has changed")
            batch = read(rows)
            return completed(batch, len(rows), generator) if type(batch) is Pending else batch
        except Exception as error:
            return Missed(error)

    def note_miss(self, missed: Missed, raised: bool) -> None:
        """`raised` says whether the ordinary way failed too, which puts the blame on the data."""
        error = missed.error
        if raised:
            reason = "a sample raised an error"
        elif isinstance(error, IndexError):
            reason = "an index is out of range"
        elif isinstance(error, Fallback):
            reason = str(error)
        else:
            return self._give_up(self.tally.failed("Reading a whole batch", error).text)
        self.tally.fell_back(reason)
        if self._is_too_often():
            self._give_up(reason)

    def _is_too_often(self) -> bool:
        self._setbacks += 1
        return self._setbacks >= max(limits.FAILED_READS, limits.FAILED_READS_SHARE * self.reads)

    def _give_up(self, reason: str) -> None:
        self.plan = self._by_sample(reason)

    def _by_sample(self, reason: str) -> Plan:
        return planner.by_sample(self._spec.dataset, self.resources, reason, self._spec.collate_fn)

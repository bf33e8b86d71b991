"""Makes the batches of one copy of a stream."""

import copy
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from stoker.loader.engine import failures, hand, limits
from stoker.loader.engine.collation import Collation
from stoker.loader.engine.fetcher import BaseFetcher, Begun, name_job
from stoker.loader.engine.work import Job, Receipt, Skipped


def is_stateful(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


class StreamFetcher(BaseFetcher):
    _samples: Iterator[Any] = iter(())
    _taken = 0
    _ended = False

    def open(self, state: dict[str, Any] | None) -> None:
        """Start an epoch. As in torchdata, the dataset and its iterator may each have a state."""
        dataset, state = self.recipe.dataset, copy.deepcopy(state or {})
        self._samples = iter(())
        self._taken, self._ended = state.get("taken", 0), state.get("ended", False)
        if self._ended:
            return
        if "dataset" in state:
            dataset.load_state_dict(state["dataset"])
        self._samples = iter(dataset)
        if "iterator" in state:
            self._samples.load_state_dict(state["iterator"])

    @property
    def stateful(self) -> bool:
        return is_stateful(self.recipe.dataset) or is_stateful(self._samples)

    def state(self) -> dict[str, Any] | None:
        """Where the stream stands, or None if it can't say."""
        if not self.stateful:
            return None
        state: dict[str, Any] = {"taken": self._taken, "ended": self._ended}
        parts = {"dataset": self.recipe.dataset}
        if self._samples is not self.recipe.dataset:
            parts["iterator"] = self._samples
        try:
            own = {name: part.state_dict() for name, part in parts.items() if is_stateful(part)}
            return state | copy.deepcopy(own)
        except Exception:  # Nobody may ever ask for it, so it must not stop the training.
            return None

    def name(self, job: Job) -> str:
        return name_job(self.recipe, job)

    def fetch(self, job: Job, begun: Begun | None, receipt: Receipt) -> Any:
        self._cells[hand.FIRST_THREAD] = job.serial << hand.POSITION_BITS
        if job.opens:
            self.open(job.stream_state)
        size = self.recipe.batch_size or 1
        collation = self._collation(size)
        with self.plan.shortcuts():
            samples = self._take(size, receipt, collation)
        receipt.samples = len(samples)
        if not samples or (self.recipe.drop_last and len(samples) < size):
            receipt.empty = True
            return None
        try:
            return self._collate(job, samples if self.recipe.batched else samples[0], collation)
        except StopIteration:  # In torch, that too ends a stream.
            receipt.empty = True
            return None

    def _take(self, size: int, receipt: Receipt, collation: Collation | None) -> list[Any]:
        samples: list[Any] = []
        while len(samples) < size and not self._ended:
            try:
                sample = next(self._samples)
            except StopIteration:
                self._ended = True
                break
            except Exception as error:
                # An error ends a generator, so to skip it would be to lose the rest in silence.
                hopeless = isinstance(self._samples, GeneratorType)
                if (
                    not self.recipe.skip
                    or hopeless
                    or len(receipt.skipped) >= limits.SKIPPED_IN_A_ROW
                ):
                    where = f"index {self._taken} of the stream"
                    raise failures.located(error, where)  # noqa: B904
                receipt.skipped.append(Skipped(self._taken, None, failures.summary(error)))
            else:
                samples.append(collation.place(sample, not samples) if collation else sample)
                del sample
            self._taken += 1
        return samples

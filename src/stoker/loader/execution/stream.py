"""Makes the batches of one copy of a stream."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from types import GeneratorType
from typing import Any

from stoker.adapters import adapter_for
from stoker.fallback import Event
from stoker.inspection.code import package_of
from stoker.inspection.datasets import walk
from stoker.loader import limits
from stoker.loader.execution import failures, status
from stoker.loader.execution.fetcher import BaseFetcher, Begun, Stopped, name_job
from stoker.loader.execution.jobs import BatchInfo, BatchJob, Skipped
from stoker.loader.execution.known_code import Missed
from stoker.loader.execution.plain import to_plain


def is_stateful(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def described(stateful: Any) -> str | None:
    """Equal for equal states. None if it can't say."""
    try:
        return repr(to_plain(stateful.state_dict()))
    except Exception:  # Its state may be in something that only `__iter__` builds.
        return None


def loads(dataset: Any, state: Any) -> bool:
    """False if the state goes into something that only `__iter__` builds."""
    try:
        dataset.load_state_dict(copy.deepcopy(state))
    except (AttributeError, TypeError):
        return False
    return True


class StreamFetcher(BaseFetcher):
    _samples: Iterator[Any] = iter(())
    _taken = 0
    _ended = _is_resumed = False
    _last_state: dict[str, Any] | None = None

    #: Ways to start again, if a state from before the first sample lies at the last epoch's end.
    _restarts: Sequence[Any] = ()

    def open(self, state: dict[str, Any] | None) -> None:
        """Start an epoch. As in torchdata, the dataset and its iterator may each have a state."""
        dataset, state = self.spec.dataset, copy.deepcopy(state or {})
        self._samples = iter(())
        self._forget_loaded_state()
        self._restarts, self._last_state, self._is_resumed = (), None, "dataset" in state
        self._taken, self._ended = state.get("taken", 0), state.get("ended", False)
        if "dataset" in state and not (self._taken or self._ended):
            self._restarts = [
                None,
                *([own["dataset"]] if "dataset" in (own := self.state() or {}) else []),
            ]
        is_late = "dataset" in state and not loads(dataset, state["dataset"])
        if self._ended and not is_late:
            return
        self._samples = iter(dataset)
        if is_late or ("dataset" in state and not self._restarts and self._was_reset(state)):
            dataset.load_state_dict(state["dataset"])
        if is_late and self._restarts:
            self._samples = iter(dataset)
        if "iterator" in state:
            self._samples.load_state_dict(state["iterator"])

    def _was_reset(self, loaded: dict[str, Any]) -> bool:
        """Whether `__iter__` has just built a new place for the stream, over the loaded one."""
        if inspect.isgeneratorfunction(type(self.spec.dataset).__iter__):
            return False
        return described(self.spec.dataset) not in (None, repr(to_plain(loaded["dataset"])))

    def close(self, wait: bool = False) -> None:
        """Let the iterator go, so that its `with` and `finally` blocks end, as in torch."""
        self._last_state, self._samples = self.state(), iter(())
        self._forget_loaded_state()

    def _forget_loaded_state(self) -> None:
        if self._is_resumed:
            self._is_resumed = False
            for part in walk([self.spec.dataset]):
                libraries = {package_of(kind) for kind in type(part.value).__mro__}
                for adapter in filter(None, map(adapter_for, libraries)):
                    adapter.end_resumed_epoch(part.value)

    def _restarted(self) -> bool:
        if self._taken or not self._restarts:
            return False
        state, *self._restarts = self._restarts
        self._forget_loaded_state()
        if state is not None:
            self.spec.dataset.load_state_dict(state)
        self._samples = iter(self.spec.dataset)
        return True

    @property
    def stateful(self) -> bool:
        return is_stateful(self.spec.dataset) or is_stateful(self._samples)

    def state(self) -> dict[str, Any] | None:
        """Where the stream stands, or None if it can't say."""
        if self._last_state or not self.stateful:
            return self._last_state
        state: dict[str, Any] = {"taken": self._taken, "ended": self._ended}
        parts = {"dataset": self.spec.dataset}
        if self._samples is not self.spec.dataset:
            parts["iterator"] = self._samples
        try:
            own = {name: part.state_dict() for name, part in parts.items() if is_stateful(part)}
            return state | copy.deepcopy(own)
        except Exception:  # Nobody may ever ask for it, so it must not stop the training.
            return None

    def name(self, job: BatchJob) -> str:
        return name_job(self.spec, job)

    def fetch(
        self, job: BatchJob, begun: Begun | None, missed: Missed | None, info: BatchInfo
    ) -> Any:
        self._cells[status.FIRST_THREAD] = job.serial << status.POSITION_BITS
        if job.opens:
            self.open(job.stream_state)
        self.known.ready()
        with self.known.plan.patched():
            return self._next_batch(job, info)

    def _next_batch(self, job: BatchJob, info: BatchInfo) -> Any:
        size = self.spec.batch_size or 1
        samples = self._take(size, info)
        info.samples = len(samples)
        if not samples or (self.spec.drop_last and len(samples) < size):
            info.empty = True
            return None
        self.known.tally[Event.SAMPLE_BATCH] += 1
        try:
            return self._collate(job, samples if self.spec.batched else samples[0])
        except StopIteration:  # In torch, that too ends a stream.
            info.empty = True
            return None

    def _take(self, size: int, info: BatchInfo) -> list[Any]:
        samples: list[Any] = []
        while len(samples) < size and not self._ended:
            if self._cells[status.STOP]:
                raise Stopped
            try:
                sample = next(self._samples)
            except StopIteration:
                self._ended = not self._restarted()
                continue
            except Exception as error:
                # An error ends a generator, so to skip it would be to lose the rest in silence.
                hopeless = isinstance(self._samples, GeneratorType)
                if not self.spec.skip or hopeless or len(info.skipped) >= limits.SKIPPED_IN_A_ROW:
                    where = f"index {self._taken} of the stream"
                    raise failures.located(error, where)  # noqa: B904
                info.skipped.append(Skipped(self._taken, None, failures.summary(error)))
            else:
                samples.append(sample)
            self._taken += 1
        return samples

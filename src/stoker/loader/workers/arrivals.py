"""Batches that have left their workers and wait for their turn."""

from concurrent.futures import Future
from typing import Any

from stoker.compat import loading
from stoker.loader.execution import failures
from stoker.loader.execution.fetcher import name_job
from stoker.loader.execution.jobs import BatchInfo, BatchJob, FetchSpec
from stoker.loader.execution.local import background
from stoker.loader.execution.settings import Settings
from stoker.loader.workers.transport import Message


class Arrivals:
    """A batch is unpickled when it is delivered, or at once on another thread if it is pinned."""

    def __init__(self, spec: FetchSpec, settings: Settings) -> None:
        self._spec = spec
        self._pinner = background(1, settings) if settings.pin else None
        #: By serial, in order of arrival.
        self.ready: dict[int, tuple[Message | Future[Any] | None, BatchInfo]] = {}

    def accept(self, job: BatchJob, message: Message) -> None:
        held = self._pinner.submit(_pinned, message) if self._pinner else message
        self.ready[job.serial] = held, message.info

    def fail(self, job: BatchJob, error: Exception) -> None:
        self.ready[job.serial] = None, BatchInfo(error)

    def take(self, job: BatchJob) -> tuple[Any, BatchInfo]:
        held, info = self.ready.pop(job.serial)
        if held is None:
            return None, info
        try:
            batch, info.error = held.result() if isinstance(held, Future) else held.open()
        except Exception as error:  # Unpickling and pinning run the user's code.
            batch, info.error = None, failures.located(error, name_job(self._spec, job))
        return batch, info

    def close(self) -> None:
        self.ready.clear()
        if self._pinner:
            self._pinner.close()


def _pinned(message: Message) -> tuple[Any, BaseException | None]:
    batch, error = message.open()
    return loading.pin(batch), error

"""Batches that have left their workers and wait for their turn."""

from concurrent.futures import Future
from typing import Any

from stoker.loader.engine import failures
from stoker.loader.engine.fetcher import name_job
from stoker.loader.engine.local import background
from stoker.loader.engine.transport import Parcel
from stoker.loader.engine.work import Job, Receipt, Recipe
from stoker.torch_private import loading


class Arrivals:
    """Opens parcels, and pins their batches on another thread if that is asked for."""

    def __init__(self, recipe: Recipe, pin: bool) -> None:
        self._recipe = recipe
        self._pinner = background(1, pin) if pin else None
        #: By serial, in order of arrival.
        self.ready: dict[int, tuple[Any, Receipt]] = {}

    def accept(self, job: Job, parcel: Parcel) -> Receipt:
        try:
            batch, receipt = parcel.open()
        except Exception as error:  # Unpickling runs the user's code.
            batch, receipt = None, Receipt(failures.located(error, name_job(self._recipe, job)))
        if self._pinner and batch is not None:
            batch = self._pinner.submit(loading.pin, batch)
        self.ready[job.serial] = batch, receipt
        return receipt

    def take(self, job: Job) -> tuple[Any, Receipt]:
        batch, receipt = self.ready.pop(job.serial)
        if self._pinner and isinstance(batch, Future):
            receipt.error = batch.exception()
            batch = None if receipt.error else batch.result()
        return batch, receipt

    def close(self) -> None:
        self.ready.clear()
        if self._pinner:
            self._pinner.shutdown(wait=False, cancel_futures=True)

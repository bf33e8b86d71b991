"""Puts batches on a device. On CUDA, the copies overlap the training step."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

import torch

from stoker.compat import loading
from stoker.errors import StokerError
from stoker.inspection.samples import map_leaves
from stoker.loader.execution.jobs import BatchInfo, BatchSource, Delivery
from stoker.loader.planning.plan import Unscaled
from stoker.processes.threads import ThreadPool

#: A batch this large is pinned on another thread. For less, the hand-over would cost more.
BACKGROUND_FROM_BYTES = 1 << 20

#: Called on the training thread, it gives the batch, ready for use on the current stream.
Arrival = Callable[[], Any]


def check_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise StokerError(f'device={device!r} is not a device. Try "cuda" or "cpu".') from error
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise StokerError(
            f"device={device!r}, but torch sees {torch.cuda.device_count()} CUDA devices, so "
            'batches can\'t go there. Use another device, such as "cpu".'
        )
    return checked


class _Link:
    """The way to a device that needs no streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def send(self, batch: Any) -> Arrival:
        sent: list[torch.Tensor] = []
        others: list[Any] = []

        def move(leaf: Any) -> Any:
            if type(leaf) is Unscaled:
                sent.append(leaf.finish(self.copy(leaf.pixels)))
            elif _is_host_tensor(leaf):
                sent.append(self.copy(leaf))
            else:
                others.append(leaf)
                return leaf
            return sent[-1]

        return partial(self.deliver, _mapped(batch, move), sent, bool(others))

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device)

    def deliver(self, batch: Any, sent: list[torch.Tensor], has_others: bool) -> Any:
        """What moves itself does so here: its tensors are hidden, so it can't use a side stream."""
        return _mapped(batch, lambda leaf: leaf.to(self.device)) if has_others else batch


class _CudaLink(_Link):
    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index))
        self._stream = _side_stream(index)

    def send(self, batch: Any) -> Arrival:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            deliver = super().send(batch)
            copied = self._stream.record_event()

        def wait_and_deliver() -> Any:
            torch.cuda.current_stream(self.device).wait_event(copied)
            return deliver()

        return wait_and_deliver

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        # torch's allocator reuses pinned memory only once the copies that read it have ended.
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def deliver(self, batch: Any, sent: list[torch.Tensor], has_others: bool) -> Any:
        current = torch.cuda.current_stream(self.device)
        for tensor in sent:
            # Or a later copy could reuse its memory while the step's kernels still read it.
            tensor.record_stream(current)
        return super().deliver(batch, sent, has_others)


@cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """One for each device, because each stream keeps a pool of device memory of its own."""
    return torch.cuda.Stream(index)


class OnDevice:
    """Another source's batches, on a device.

    With `look_ahead`, each goes during the step before.
    """

    def __init__(self, source: BatchSource, device: torch.device, look_ahead: bool) -> None:
        self._source, self._look_ahead = source, look_ahead
        self._link = _CudaLink(device) if device.type == "cuda" else _Link(device)
        self._next: Future[tuple[int, Arrival, BatchInfo | None]] | None = None
        adopt = loading.device_adopter(self._link.device) if device.type == "cuda" else None
        self._helper = ThreadPool(1, "stoker-device", adopt)

    def __next__(self) -> Delivery:
        current, self._next = self._next or self._start(), None
        try:
            number, arrive, info = current.result()
        finally:
            del current  # An error's traceback would hold it, and so itself, in a cycle.
        if self._look_ahead:
            self._next = self._start()
        return number, arrive(), info

    def close(self) -> None:
        self._next = None
        self._helper.close()
        self._source.close()

    def _start(self) -> Future[tuple[int, Arrival, BatchInfo | None]]:
        started: Future[tuple[int, Arrival, BatchInfo | None]] = Future()
        try:
            delivery = next(self._source)
            if self._look_ahead and _unpinned_bytes(delivery[1]) >= BACKGROUND_FROM_BYTES:
                return self._helper.submit(self._send, *delivery)
            started.set_result(self._send(*delivery))
        except StopIteration:
            started.set_exception(StopIteration())
        except Exception as error:  # Raised again when this batch's turn comes.
            started.set_exception(error)
        return started

    def _send(
        self, number: int, batch: Any, info: BatchInfo | None
    ) -> tuple[int, Arrival, BatchInfo | None]:
        return number, self._link.send(batch), info


def _is_host_tensor(leaf: Any) -> bool:
    if type(leaf) is not torch.Tensor or not leaf.is_cpu:
        return False
    return leaf.layout == torch.strided and not (leaf.is_nested or leaf.requires_grad)


def _unpinned_bytes(batch: Any) -> int:
    leaves: list[Any] = []
    _mapped(batch, lambda leaf: leaves.append(leaf) or leaf)  # type: ignore[func-returns-value]
    tensors = [leaf.pixels if type(leaf) is Unscaled else leaf for leaf in leaves]
    return sum(t.nbytes for t in tensors if _is_host_tensor(t) and not t.is_pinned())


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the structure, with `change` applied to whatever can go to a device."""
    return map_leaves(value, change, _is_movable)


def _is_movable(value: Any) -> bool:
    """A mapping that has `to`, as a tokenizer's output does, is entered, so its copies overlap."""
    has_to = callable(getattr(type(value), "to", None)) and not isinstance(value, Mapping)
    return has_to or type(value) is Unscaled

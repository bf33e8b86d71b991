"""CUDA events around the wait, and around the loop's copies to the GPU. Nothing synchronises."""

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from stoker.record.frames import calling_place
from stoker.record.safety import harmless

#: Spans that the GPU has not reached yet. Past this many, the oldest is given up.
MAX_PENDING = 256
#: The search for a step's copies ends after this many calls, or where the model is called.
MAX_CALLS = 4000
_MODEL_ENTRIES = ("_wrapped_call_impl", "__call__", "compile_wrapper", "_fn")


class Stopwatch:
    """Measures spans on the GPU's own clock, and hands each one over once the GPU is past it."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._spare: list[Any] = []
        self._pending: deque[tuple[Any, Any, Callable[[float], None]]] = deque(maxlen=MAX_PENDING)

    @classmethod
    def create(cls) -> "Stopwatch | None":
        """None until the script has put something on a GPU: an event must not create a context."""
        if not torch.cuda.is_initialized():
            return None
        devices = [torch.cuda.current_device(), *range(torch.cuda.device_count())]
        return next((cls(device) for device in devices if torch.cuda.memory_reserved(device)), None)

    def mark(self) -> Any:
        """An event on the current stream, or None while a graph is being captured."""
        if torch.cuda.is_current_stream_capturing():
            return None
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def span(self, start: Any, deliver: Callable[[float], None]) -> None:
        """End a span that began at the mark `start`."""
        if start is not None and (end := self.mark()) is not None:
            self._pending.append((start, end, deliver))
            self.collect()

    def collect(self) -> None:
        while self._pending:
            start, end, deliver = self._pending[0]
            if not (end.query() and start.query()):
                return
            self._pending.popleft()
            deliver(start.elapsed_time(end) / 1e3)
            self._spare += (start, end)


@dataclass
class Copies:
    """Sums over the steps whose copies were looked for."""

    steps: int = 0
    seconds: float = 0.0
    tensors: int = 0
    bytes: int = 0
    unpinned_bytes: int = 0
    where: str | None = None

    def add_seconds(self, seconds: float) -> None:
        self.seconds += seconds


class CopySearch:
    """Times `.to()` and `.cuda()` at the start of one step.

    It is a profile function, because a patch on Tensor would be seen by torch.compile. It slows
    every call, so it is used in few steps, and removes itself before the model runs.
    """

    def __init__(self, stopwatch: Stopwatch, copies: Copies) -> None:
        self._stopwatch, self._copies = stopwatch, copies
        self._calls = 0
        self._start: Any = None

    def start(self) -> None:
        if sys.getprofile() is None:
            self._copies.steps += 1
            sys.setprofile(self)

    def stop(self) -> None:
        if sys.getprofile() is self:
            sys.setprofile(None)

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        self._calls += 1
        if self._calls > MAX_CALLS or (event == "call" and _enters_model(frame)):
            self.stop()
        elif event in ("c_call", "c_return") and function.__name__ in ("to", "cuda"):
            self._note(getattr(function, "__self__", None), event == "c_call")

    @harmless
    def _note(self, tensor: Any, before: bool) -> None:
        """A `.to()` that only changes the type counts too: the GPU waits for it just the same."""
        if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu or tensor.is_sparse:
            return
        if before:
            self._start = self._stopwatch.mark()
        else:
            copies = self._copies
            self._stopwatch.span(self._start, copies.add_seconds)
            copies.tensors += 1
            copies.bytes += tensor.nbytes
            copies.unpinned_bytes += 0 if tensor.is_pinned() else tensor.nbytes
            copies.where = copies.where or calling_place()


def _enters_model(frame: FrameType) -> bool:
    code = frame.f_code
    in_torch = frame.f_globals.get("__name__", "").startswith(("torch.nn.", "torch._dynamo"))
    return in_torch and code.co_name in _MODEL_ENTRIES

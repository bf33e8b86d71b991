"""CUDA events around the wait, and around the loop's copies to the GPU. Nothing synchronises."""

import sys
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from stoker.record.frames import calling_place
from stoker.record.safety import never_raises
from stoker.record.schema import DeviceCopies

#: Spans that the GPU has not reached yet. Past this many, the oldest is given up.
MAX_PENDING = 256
#: The search for a step's copies ends after this many calls, or where the model is called.
MAX_CALLS = 4000
_MODEL_ENTRIES = ("_wrapped_call_impl", "__call__", "compile_wrapper", "_fn")


class CudaTimer:
    """Measures spans on the GPU's own clock, and reports each once the GPU is past it."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._spare: list[Any] = []
        self._pending: deque[tuple[Any, Any, Callable[[float], None]]] = deque(maxlen=MAX_PENDING)

    @classmethod
    def create(cls) -> "CudaTimer | None":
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

    def span(self, start: Any, on_done: Callable[[float], None]) -> None:
        """End a span that began at the mark `start`."""
        if start is not None and (end := self.mark()) is not None:
            self._pending.append((start, end, on_done))
            self.collect()

    def collect(self) -> None:
        while self._pending:
            start, end, on_done = self._pending[0]
            if not (end.query() and start.query()):
                return
            self._pending.popleft()
            on_done(start.elapsed_time(end) / 1e3)
            self._spare += (start, end)


class CopyTimer:
    """Times `.to()` and `.cuda()` at the start of one step.

    It is a profile function, because a patch on Tensor would be seen by torch.compile. It slows
    every call, so it is used in few steps, and removes itself before the model runs.
    """

    def __init__(self, cuda_timer: CudaTimer, copies: DeviceCopies) -> None:
        self._cuda_timer, self._copies = cuda_timer, copies
        self._calls = 0
        self._start: Any = None

    def start(self) -> None:
        if sys.getprofile() is None:
            self._copies["steps"] += 1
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

    @never_raises
    def _note(self, tensor: Any, before: bool) -> None:
        """A `.to()` that only changes the type counts too: the GPU waits for it just the same."""
        if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu or tensor.is_sparse:
            return
        if before:
            self._start = self._cuda_timer.mark()
        else:
            copies = self._copies
            self._cuda_timer.span(self._start, self._add_seconds)
            copies["tensors"] += 1
            copies["bytes"] += tensor.nbytes
            copies["unpinned_bytes"] += 0 if tensor.is_pinned() else tensor.nbytes
            copies["where"] = copies["where"] or calling_place()

    def _add_seconds(self, seconds: float) -> None:
        self._copies["seconds"] += seconds


def _enters_model(frame: FrameType) -> bool:
    code = frame.f_code
    in_torch = frame.f_globals.get("__name__", "").startswith(("torch.nn.", "torch._dynamo"))
    return in_torch and code.co_name in _MODEL_ENTRIES

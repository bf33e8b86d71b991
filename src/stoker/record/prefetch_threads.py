"""Times the training loop behind a thread that passes a loader's batches on through a `Queue`.

The loader's own timer sees only that thread, which is meant to be busy. Training waits in `get`.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from time import perf_counter
from typing import Any

from stoker.record.loader_timer import LoaderTimer, is_main_thread, thread
from stoker.record.safety import never_raises

#: The attribute in which a queue keeps its `_Relay`.
_RELAY = "_stoker_relay"


class _Fetched(threading.local):
    #: Off the main thread, the latest batch and its loader's timer, until it is passed on.
    latest: tuple[LoaderTimer, Any] | None = None


fetched = _Fetched()


@dataclass
class _Relay:
    timer: LoaderTimer
    #: The ids of the items in the queue that are batches. Any other marks an epoch's end.
    batches: list[int] = field(default_factory=list)
    is_new: bool = True
    #: A loop may poll, so its wait starts with the first `get` that came back empty.
    waiting_since: float | None = None

    @never_raises
    def note_taken(self, item: Any, start: float) -> None:
        start, self.waiting_since = self.waiting_since or start, None
        consumer = self.timer.begin_consuming(start) if self.is_new else self.timer.consumer
        assert consumer
        self.is_new = False
        start = consumer.enter(max(start, consumer.left_at))
        if id(item) in self.batches:
            self.batches.remove(id(item))
            consumer.delivered(start, item)
        else:
            consumer.ended(start)


def timed_put(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def put(queue: Any, item: Any, *args: Any, **kwargs: Any) -> None:
        if (latest := fetched.latest) and _carries(item, latest[1]):
            vars(queue).setdefault(_RELAY, _Relay(latest[0])).batches.append(id(item))
            fetched.latest = None
        original(queue, item, *args, **kwargs)

    return put


def timed_get(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def get(queue: Any, *args: Any, **kwargs: Any) -> Any:
        start = perf_counter()
        if relay := vars(queue).get(_RELAY):
            relay.waiting_since = relay.waiting_since or start
        item = original(queue, *args, **kwargs)
        if relay := vars(queue).get(_RELAY):
            if is_main_thread() and thread.inside is None:
                relay.note_taken(item, start)
            else:
                relay.batches.clear()
        return item

    return get


def _carries(item: Any, batch: Any) -> bool:
    """A training loop on a thread may put other things in a queue, such as its losses."""
    return item is batch or (type(item) is tuple and any(part is batch for part in item))

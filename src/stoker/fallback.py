"""How a fast path declines, and the count of what really ran."""

import os
import warnings
from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from torch.utils.data import get_worker_info

#: Further reasons are counted together, so that a reason which names its input can't fill memory.
MAX_REASONS = 64


class Fallback(Exception):
    """A fast path doesn't cover this input. The message says why, for `explain()`."""


class NotKnown(Exception):
    """A piece can't be proved to be the same work. The message says why, for `explain()`."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise NotKnown(reason)


class Event(StrEnum):
    WHOLE_BATCH = "batches read whole"
    SAMPLE_BATCH = "batches made sample by sample"
    RESEEDED_BATCH = "batches that drew from a reseeded generator"
    LIBRARY_FETCH = "fetches of tiny samples that were left to the libraries' own code"
    WHOLE_FETCH = "batches whose samples stoker read from the library's storage"
    WHOLE_COLLATION = "batches collated by stoker"
    KERNEL_DECODE = "JPEGs decoded by stoker"
    PILLOW_DECODE = "images decoded by Pillow"
    CACHE_HIT = "cache hits"
    DISK_HIT = "disk cache hits"
    DISK_COPY = "files read from their copies in the disk cache"
    FUSED_CALL = "fused calls in your code"
    FUSED_EDIT = "fused Pillow calls"
    CLIP_PUT_OFF = "clips that were left to store later"


#: In `explain()`, after `Event.CLIP_PUT_OFF`.
FILLS_SLOWLY = "Video frames are stored only in spare time, so the gain grows over several epochs."


class Reason(NamedTuple):
    """Why some work went the ordinary way."""

    text: str
    foreseen: bool = True


class Approximate(NamedTuple):
    """Images that may differ from torchvision's."""

    #: The size of one level of 255 in their values.
    level: float


class Replaced(NamedTuple):
    """Calls of a library's function that stoker's own code has answered."""

    #: As users know it.
    name: str


Counted = Event | Reason | Approximate | Replaced
_warned: set[Reason] = set()


class Tally(Counter[Counted]):
    """What a loader has done. Workers send theirs with each batch."""

    def fell_back(self, text: object, count: int = 1) -> None:
        reason = Reason(str(text))
        is_new = reason not in self and len(self) >= MAX_REASONS
        self[Reason("other reasons") if is_new else reason] += count

    def failed(self, what: str, error: Exception) -> Reason:
        """Count a failure that nobody foresaw. Under `STOKER_STRICT=1` it raises."""
        first_line = str(error).partition("\n")[0][:200]
        reason = Reason(f"{what} failed with {type(error).__name__}: {first_line}", foreseen=False)
        if os.environ.get("STOKER_STRICT", "0") not in ("", "0"):
            raise RuntimeError(f"STOKER_STRICT is set, and {reason.text}") from error
        self.add({reason: 1})
        return reason

    def add(self, counts: dict[Counted, int]) -> None:
        for key, count in counts.items():
            self[key] += count
            is_new = type(key) is Reason and not key.foreseen and key not in _warned
            if is_new and get_worker_info() is None:
                assert isinstance(key, Reason)
                _warned.add(key)
                warnings.warn(
                    f"stoker: {key.text}. That work goes the ordinary way, which gives the same "
                    "data more slowly.",
                    stacklevel=2,
                )

    def take(self) -> dict[Counted, int]:
        """The counts since the last call."""
        return {key: self.pop(key) for key in list(self)}

    @property
    def reasons(self) -> dict[str, int]:
        return {key.text: count for key, count in self.most_common() if isinstance(key, Reason)}

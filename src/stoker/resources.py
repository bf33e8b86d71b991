"""What a fast path is given to work with."""

from dataclasses import dataclass, field

from stoker.cache.client import Cache
from stoker.fallback import Tally
from stoker.reading import Allocate, fresh


@dataclass(frozen=True)
class Resources:
    """What known code may use, in the process where it runs."""

    allocate: Allocate = fresh
    #: Threads that one batch may be spread over, the calling one included.
    threads: int = 1
    cache: Cache | None = None
    #: Whether images may stay uint8, as `Unscaled`, to be finished on the device.
    finish_on_device: bool = False
    #: Batches that are read at once, which keeps threads busy for less overhead than spreading.
    ahead: int = 0
    tally: Tally = field(default_factory=Tally)
    #: For a whole batch that is built inside the user's code, where `allocate` is `fresh`.
    allocate_batch: Allocate = fresh
    #: False for a plan that will never run. Any transform then passes, and no compiler is loaded.
    renders: bool = True

"""What passes between the main process and whoever makes the batches."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from stoker.cache.client import Cache
from stoker.loader import limits
from stoker.loader.execution import observers
from stoker.loader.execution.seeding import States
from stoker.loader.planning import planner
from stoker.loader.planning.plan import Plan
from stoker.resources import Resources


@dataclass(frozen=True)
class FetchSpec:
    """How to make this loader's batches. Each worker gets a copy."""

    dataset: Any
    collate_fn: Callable[..., Any]
    batched: bool
    stream: bool
    batch_size: int | None
    drop_last: bool
    #: Whether batches are made as a worker would make them, wherever that is.
    for_workers: bool
    shuffled: bool
    worker_init_fn: Callable[[int], None] | None
    threads: int | Literal["auto"]
    skip: bool
    cache: Cache | None
    observer: observers.Observer | None
    finish_on_device: bool

    @property
    def most_threads(self) -> int:
        return limits.AUTO_THREADS if self.threads == "auto" else self.threads

    @property
    def reading_threads(self) -> int:
        """The threads that known code may use for the sake of slow storage."""
        return limits.KNOWN_CODE_THREADS if self.threads == "auto" else max(1, self.threads)

    @property
    def random_parts(self) -> Any:
        """All that may hold a generator which batches draw from."""
        return self.dataset, self.collate_fn

    def plan(self, resources: Resources) -> Plan:
        """Its imports would set off a full collection, which takes longer than they do."""
        collects = gc.isenabled()
        gc.disable()
        try:
            return planner.plan(self.dataset, self.collate_fn, self.batched, resources)
        finally:
            if collects:
                gc.enable()

    def wrap(self, worker_id: int | None) -> observers.Wrap:
        return self.observer(worker_id, self.dataset) if self.observer else observers.unwrapped


@dataclass(slots=True, eq=False)
class BatchJob:
    """One batch to make."""

    #: Counts from 0 in each epoch; for a stream, in each worker.
    number: int
    keys: Any
    #: What "auto" seeds it from, with the count of earlier epochs on workers that persist.
    epoch_seed: int = 0
    round: int = 0
    #: Counts the jobs that a pool has been given.
    serial: int = 0
    #: Positions in `keys` to leave out, because they kill workers, and how they did.
    fatal: dict[int, str] = field(default_factory=dict)
    #: Whether to fetch one sample at a time, so that a death has one suspect.
    one_by_one: bool = False
    #: Whether a stream is to be opened first, and the state to give it.
    opens: bool = False
    stream_state: dict[str, Any] | None = None

    def fields(self) -> list[Any]:
        """The arguments that make it again. They pickle faster than it does."""
        return [getattr(self, name) for name in self.__match_args__]


class Skipped(NamedTuple):
    """A sample that `on_error="skip"` left out."""

    #: The sample's key; for a stream, its place in that worker's stream.
    index: Any
    path: str | None
    error: str


@dataclass(slots=True)
class BatchInfo:
    """Errors, timings and states, sent with each batch."""

    error: BaseException | None = None
    skipped: list[Skipped] = field(default_factory=list)
    #: Samples that were fetched well.
    samples: int = 0
    #: There is no batch: all of it was skipped, or the stream has ended.
    empty: bool = False
    #: Which worker made it, and where that worker's stream and generators stood afterwards.
    worker: int | None = None
    stream_state: Any = None
    states: States | None = None
    #: Whether the dataset has asked which worker it runs in.
    splits: bool = True
    #: Seconds that the batch would take with a core to itself, and seconds on the CPU.
    work: float = 0.0
    cpu: float = 0.0
    #: The worker's counts since its last batch, and its plan's notes if they are new.
    counts: dict[Any, int] | None = None
    notes: tuple[str, ...] | None = None

    def fields(self) -> list[Any]:
        return [getattr(self, name) for name in self.__match_args__]

    def take_error(self) -> BaseException:
        """Hand the error over. Keeping it would tie the iterator, and its workers, in a cycle."""
        error, self.error = self.error, None
        assert error is not None
        return error


#: A batch's number, the batch, and its info if it has any.
Delivery = tuple[int, Any, BatchInfo | None]


class BatchSource(Protocol):
    """One epoch's batches. A sample's error comes in its `BatchInfo`, and the epoch goes on."""

    def __next__(self) -> Delivery: ...

    def close(self) -> None: ...

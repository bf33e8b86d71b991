"""The part of a record that holds memory, descriptors, hangs and deaths."""

from typing import NotRequired, TypedDict


class HealthSample(TypedDict):
    """Of the training process, `time` seconds after the recording began."""

    time: float
    batches: int
    rss: int
    descriptors: int | None


class ProcessMemory(TypedDict):
    rss: int
    pss: int | None
    uss: int
    shared: int | None
    descriptors: int | None


class MemorySample(TypedDict):
    time: float
    #: For "main" and for each worker.
    processes: dict[str, ProcessMemory]


class Health(TypedDict):
    samples: list[HealthSample]
    memory: list[MemorySample]
    #: Free memory at the end, and free shared memory at the start.
    available: int
    shared_free: int | None
    descriptor_limit: int | None
    #: Seconds for which the cgroup's CPU limit stopped the job.
    throttled: float
    #: The bytes that stoker's cache could take.
    cache_room: NotRequired[int]


class FailedFetch(TypedDict, total=False):
    """The sample that a worker was fetching. It is empty if the worker never reported."""

    worker: int
    index: int | None
    path: str | None


class Unpicklable(TypedDict):
    #: As `batch['names']`.
    field: str
    type: str
    error: str


class Hang(FailedFetch):
    stack: str | None
    seconds: float
    #: How many batches the loop had by then.
    batch: int
    resolved: bool
    #: If the batch that the loop waits for was lost.
    unpicklable: NotRequired[Unpicklable]


class Death(FailedFetch):
    #: A signal's name, or an exit status.
    cause: str
    oom_kills: int | None

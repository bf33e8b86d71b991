"""The record file of one process, schema 1. Times are in seconds, and sizes in bytes.

A key may be added, as NotRequired, but none may change. A tuple is a list once it is saved.
"""

from typing import Literal, NotRequired, TypedDict

from stoker.record.fetch_schema import FetchRecord, SourceLine
from stoker.record.health_schema import Death, Hang, Health

#: What a part of stoker's own loader does, where a sampled stack passes through it.
#: Only earlier releases, whose cache held nothing but decoded files, wrote "decode".
OwnRole = Literal["decode", "cache", "kernel"]


class Facts(TypedDict, total=False):
    """What is known of a loader without timing it. Only a DataLoader has the first group."""

    #: Places, as `data.py:18 Photos.__getitem__`. `collate` is None for torch's default.
    dataset: str
    sampler: str
    collate: str | None
    stream: bool
    batch_size: int | None
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory: bool
    shuffled: bool
    start_method: str
    #: Over how many workers its stream can spread itself, where a library tells.
    shards: int | None
    #: Whether it builds an iterator of its own, and why stoker's engine would not run it.
    own_iterator: bool
    passed_over: str | None
    #: Whether the environment says how many threads BLAS gets.
    chose_threads: bool

    #: The place of the loop that iterates it, and the line there that may keep batches.
    loop: str
    loop_keeps: SourceLine | None
    engine: Literal["torch", "stoker"] | None
    #: Whether stoker's loader would build no sample, if its planner was asked.
    whole_batches: bool | None
    #: In place of that for images, and only if it knows all their transforms.
    whole_images: bool
    #: The dataset's.
    length: int | None
    #: How many loader objects share this entry.
    loaders: int
    #: The lines of `explain()`, or why stoker left the loader as it is.
    plan: list[str]
    #: What a DistributedSampler's epoch was at the last few starts.
    sampler_epochs: list[int]
    #: The lengths of the dataset's containers, at first and at last.
    containers: dict[str, int]
    containers_now: dict[str, int]
    #: How many of the watched batches are still alive, and how many were watched.
    kept: tuple[int, int]


class Durations(TypedDict):
    total: float
    mean: float
    median: float
    p95: float
    max: float
    #: Each of `times` is the mean of this many batches, and each of `peaks` their longest.
    stride: int
    times: list[float]
    peaks: list[float] | None


class BatchTimes(TypedDict):
    batches: int
    n_stalls: int
    #: With `on_device`, `wait` is the GPU's idle time, and `host_wait` the loop's whole wait.
    host_wait: float
    on_device: bool
    wait: Durations
    step: Durations


class Overheads(TypedDict):
    """Parts of the wait, and their counts."""

    iterators: int
    #: From `iter()` to each iterator's first batch.
    first_batch: float
    first_batches: int
    #: The same for the first iterator alone.
    first_start: NotRequired[float]
    #: The iterators that gave batches, and were asked for more after their last.
    whole_epochs: NotRequired[int]
    shutdown: float
    sampler: float
    receiving: float
    #: Waited although a later batch was ready.
    held_up: float
    #: The most bytes that were pickled to start one worker. None under fork.
    pickled_bytes: NotRequired[int | None]


class DeviceCopies(TypedDict):
    """Copies to the GPU, summed over the steps in which they were timed."""

    steps: int
    seconds: float
    tensors: int
    bytes: int
    unpinned_bytes: int
    where: str | None


class LoaderRecord(TypedDict):
    name: str
    #: The start and length of the first waits.
    waits: list[tuple[float, float]]
    #: When it was first iterated and last left, on the same clock.
    in_use: NotRequired[tuple[float, float]]
    facts: Facts
    #: None until it has given a batch.
    series: BatchTimes | None
    overheads: Overheads
    #: The number of each epoch's first batch.
    epoch_starts: list[int]
    #: Whether the training waits for it only through another loader or a thread.
    aside: bool
    #: The cores that the training process itself kept busy.
    process_load: float | None
    copies: DeviceCopies
    work: FetchRecord
    #: Of the training thread, between batches. Only its stacks are filled in.
    steps: NotRequired[FetchRecord]
    #: By a transform's class name, the user's one line that builds it.
    step_lines: NotRequired[dict[str, SourceLine]]
    #: By the `file:line` that starts a function of the user's, its first line that looks random.
    first_draws: NotRequired[dict[str, int]]
    #: For those that have one, by `call_key`: the lines whose inputs are random.
    drawn_lines: NotRequired[dict[str, list[int]]]
    #: By `file:line`, the source of each line in the sampled stacks.
    sources: dict[str, str]
    #: By file, the role of stoker's own code in the sampled stacks.
    own_roles: NotRequired[dict[str, OwnRole]]
    hang: Hang | None
    deaths: list[Death]


class Record(TypedDict):
    kind: str
    schema: int
    rank: int | None
    host: str
    #: By `time.perf_counter`, as all starts are. None if no loader was iterated.
    began: float | None
    cores: float
    local_ranks: int
    #: What followed `stoker run`, with ARGS for the arguments. None in a profile from Python.
    command: NotRequired[str | None]
    stall_threshold: float
    #: Whether `--batches` or `--seconds` ended the run.
    stopped_early: bool
    #: Whether the recording was closed. If not, this is an earlier save.
    complete: bool
    #: The profiler's own.
    failures: list[str]
    loaders: list[LoaderRecord]
    health: Health | None

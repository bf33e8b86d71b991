"""The results of `stoker run` and `stoker compare`, schema 1. Times are in seconds.

A key may be added, as NotRequired, but none may change. A tuple is a list once it is saved.
"""

from typing import Final, Literal, NotRequired, TypedDict

from stoker.adapters.base.profiling import StageKind as StageKind
from stoker.findings import Finding
from stoker.record.health_schema import Health
from stoker.record.schema import Durations, Overheads

Bound = Literal["io", "cpu", "transfer", "startup", "model"]
Verdict = Literal["bottleneck", "significant", "none"]
#: The two parts of a batch's time.
Part = Literal["wait", "step"]
PARTS: Final = ("wait", "step")


class StageTimes(TypedDict):
    """For one sample."""

    kind: StageKind
    name: str
    where: str
    cpu: float
    blocked: float
    #: Waiting for a core.
    queued: float | None


class HotLine(TypedDict):
    """For one sample."""

    where: str
    function: str
    source: str
    cpu: float
    blocked: float


class StackTimes(TypedDict):
    """For the whole run."""

    #: Each frame's file, line, function and first line, outermost first.
    frames: list[tuple[str, int, str, int]]
    cpu: float
    blocked: float


class SampleTime(TypedDict):
    seconds: float
    index: int | str
    path: str | None


class RankSummary(TypedDict):
    rank: int | None
    batches: int
    data_wait_fraction: float
    #: The start and length of the first waits; the worker, start and length of the first fetches.
    waits: list[tuple[float, float]]
    spans: list[tuple[int | None, float, float]]


class FastForecast(TypedDict):
    """What `--fast` is predicted to gain, with the loader's settings and step as they are."""

    #: From the second epoch on.
    speedup: float
    first_epoch_speedup: float
    #: By a large stage's name: "caches", "fuses", "batches", or None if it would run as written.
    stages: dict[str, str | None]
    #: An estimate for the whole set, and the room that there was.
    cache_bytes: int | None
    cache_room: int | None
    #: Why stoker's engine would not run this loader at all.
    reason: str | None
    command: str


class LoaderSummary(TypedDict):
    """Apart from `ranks`, it is of the rank that waited longest."""

    name: str
    dataset: str | None
    batch_size: int | None
    num_workers: int | None
    engine: str | None
    plan: list[str] | None
    loop: str | None
    batches: int
    #: These are None if it gave no batch.
    data_wait_fraction: float | None
    n_stalls: int | None
    on_device: bool | None
    host_wait: float | None
    wait: Durations | None
    step: Durations | None
    bound: Bound | None

    verdict: Verdict
    workers_started: int
    epoch_starts: list[int]
    overheads: Overheads
    stages: list[StageTimes]
    remarks: list[str]
    #: None on stoker's loader, and where the fetches or the step were not seen.
    fast: NotRequired[FastForecast | None]
    hot_lines: list[HotLine]
    stacks: list[StackTimes]
    slowest: list[SampleTime]
    ranks: list[RankSummary]


class ProcessSummary(TypedDict):
    rank: int | None
    host: str
    cores: float
    health: Health | None


class RunData(TypedDict):
    #: Of the first loader that gave a batch. None if none did.
    data_wait_fraction: float | None
    n_stalls: int | None
    stall_pct: float | None

    #: The longest wait first, and those in the background last.
    loaders: list[LoaderSummary]
    findings: list[Finding]
    stall_threshold: float | None
    complete: bool
    stopped_early: bool
    failures: list[str]
    processes: list[ProcessSummary]


class LoaderChange(TypedDict):
    """Each list has the first run's value and the second's."""

    name: str
    speedup: float
    #: As a share of the time. It and `is_real` are None if there are too few batches to tell.
    noise: float | None
    is_real: bool | None
    data_wait_fraction: list[float | None]
    wait: list[float]
    step: list[float]
    #: Those that differ.
    settings: dict[str, list[str | int | None]]
    stages: dict[str, list[float | None]]


class CompareData(TypedDict):
    loaders: list[LoaderChange]
    #: The kinds of finding that only the first run has, and the findings that only the second has.
    gone: list[str]
    findings: list[Finding]


def durations(loader: LoaderSummary, part: Part) -> Durations:
    """For a loader that gave a batch."""
    if (found := loader[part]) is None:
        raise ValueError(f"{loader['name']} has no {part} times")
    return found

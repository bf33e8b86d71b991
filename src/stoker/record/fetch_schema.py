"""The part of a record that holds a loader's `FetchStats`, whose fields are explained there."""

from typing import NotRequired, TypedDict

#: A place and its source.
SourceLine = tuple[str, str]
#: Seconds, key and path.
SlowSample = tuple[float, int | str, str | None]
#: A batch's worker (None for the main process), start and end.
FetchSpan = tuple[int | None, float, float]
#: A worker's batches, the resident bytes that it gained in them, the bytes that it copied from its
#: parent, and the lengths of its dataset's containers.
WorkerGrowth = tuple[int, int, int, dict[str, int]]
#: A generator's name, and a fingerprint of its first state.
GeneratorStart = tuple[str, object]


class TransformInput(TypedDict, total=False):
    """What a transform was given. The first group is missing if that was no image or array."""

    shape: list[int]
    dtype: str
    strides: list[int] | None
    contiguous: bool
    #: The mean of height times width.
    pixels: float

    #: How often it was sampled.
    looks: int
    #: The class names of the steps that follow it.
    later: list[str]


class FetchRecord(TypedDict):
    #: The fields of a `FetchTotals`.
    totals: dict[str, float]
    #: The fields of each `SavedFrame`.
    frames: list[tuple[str, int, str, int, str, bool]]
    #: Each stack as positions in `frames`, with its seconds on the CPU and blocked.
    stacks: list[tuple[list[int], float, float]]
    inputs: dict[str, TransformInput]
    sample_counts: list[int]
    sample_seconds: list[float]
    slowest: list[SlowSample]
    spans: list[FetchSpan]
    native_threads: int
    affinity: list[int]
    growth: list[WorkerGrowth]
    adding_lines: NotRequired[dict[str, SourceLine | None]]
    draws: list[GeneratorStart]
    libraries: NotRequired[list[str]]

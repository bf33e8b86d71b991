"""The part of a record that holds a loader's `FetchStats`, whose fields are explained there."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

from stoker.record.frames import SavedFrame

#: A place and its source.
SourceLine = tuple[str, str]
#: Seconds, key and path.
SlowSample = tuple[float, int | str, str | None]
#: A batch's worker (None for the main process), start and end.
FetchSpan = tuple[int | None, float, float]
#: A generator's name, and a fingerprint of its first state.
GeneratorStart = tuple[str, object]
#: Each stack as positions in a record's `frames`, with its seconds on the CPU and blocked.
SavedStacks = list[tuple[list[int], float, float]]


class WorkerGrowth(NamedTuple):
    batches: int
    #: The resident bytes that it gained in them, and the bytes that it copied from its parent.
    gained: int
    copied: int
    #: Of its dataset's containers.
    lengths: dict[str, int]
    #: Batches, and the resident bytes by then.
    marks: Sequence[tuple[int, int]] = ()
    #: How many more files it has open than at its start, if that is notable.
    files: int = 0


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
    frames: list[SavedFrame]
    stacks: SavedStacks
    #: The totals and the stacks of later epochs.
    later: NotRequired[tuple[dict[str, float], SavedStacks] | None]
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
    capped: NotRequired[list[str]]
    reseeding: NotRequired[dict[str, str]]
    is_random: NotRequired[bool | None]
    by_worker: NotRequired[dict[str, int]]
    most_frames: NotRequired[int]

"""Timings and sampled stacks of a loader's fetches, summed over threads, workers and epochs."""

from dataclasses import dataclass, field
from typing import Any

from stoker.clocks import Reading
from stoker.record.fetch_schema import (
    FetchRecord,
    FetchSpan,
    GeneratorStart,
    SavedStacks,
    SlowSample,
    SourceLine,
    TransformInput,
    WorkerGrowth,
)
from stoker.record.frames import SavedFrame, Stack

MAX_STACKS = 2000
#: Past MAX_STACKS a new stack is cut to this many frames, which still names its stage.
CUT_DEPTH = 8
MAX_SLOWEST = 20
MAX_SPANS = 2000
MAX_WORKERS = 64
#: The key in `FetchStats.inputs` for the images that are decoded.
DECODED = "<decoded>"
#: A record from before `libraries` was saved is diagnosed as it was then: as if it had these.
_ASSUMED_LIBRARIES = ("cv2", "torchvision")

#: Sampled seconds on the CPU, and blocked.
StackSeconds = dict[Stack, list[float]]


@dataclass
class FetchTotals:
    """Seconds and counts. A few batches are probed in depth, unless batches are slow enough."""

    batches: int = 0
    wall: float = 0.0
    #: Each worker's first batch.
    first_batches: int = 0
    first_wall: float = 0.0

    probed: int = 0
    #: These seconds, like the stacks, leave out a process's first batch once it has made another.
    probed_wall: float = 0.0
    cpu: float = 0.0
    queued: float = 0.0
    #: The part of `probed_wall` for which `queued` is known.
    scheduled_wall: float = 0.0
    #: CPU time of the process's other threads meanwhile, such as OpenCV's or OpenMP's.
    helper_cpu: float = 0.0

    #: Batches whose contents were measured, and their sums.
    weighed: int = 0
    rows: int = 0
    tensors: int = 0
    objects: int = 0
    returned_bytes: int = 0
    pixels: int = 0
    #: Of one clip, where samples are clips.
    clip_frames: int = 0
    read_bytes: int = 0

    #: Batches that workers pickled for the main process, and the CPU time of that.
    sent: int = 0
    send_cpu: float = 0.0


@dataclass
class FetchStats:
    totals: FetchTotals = field(default_factory=FetchTotals)
    stacks: StackSeconds = field(default_factory=dict)
    #: The stacks and the times of those batches alone that were probed after the first epoch.
    later: "FetchStats | None" = None
    #: By transform: what it was given, and the steps that follow it.
    inputs: dict[str, TransformInput] = field(default_factory=dict)
    #: Samples and their seconds, by the bit length of their microseconds.
    sample_counts: list[int] = field(default_factory=lambda: [0] * 48)
    sample_seconds: list[float] = field(default_factory=lambda: [0.0] * 48)
    #: Slowest first.
    slowest: list[SlowSample] = field(default_factory=list)
    #: Of the first batches.
    spans: list[FetchSpan] = field(default_factory=list)
    #: The most threads of native libraries in one worker.
    native_threads: int = 0
    #: Every core that some worker may run on.
    affinity: list[int] = field(default_factory=list)

    #: Of the last workers.
    growth: list[WorkerGrowth] = field(default_factory=list)
    #: By container that grew: the place and source of the line that adds to it.
    adding_lines: dict[str, SourceLine | None] = field(default_factory=dict)
    #: Those of them that are kept below some size.
    capped: list[str] = field(default_factory=list)
    #: For each worker and each generator that the dataset drew from.
    draws: list[GeneratorStart] = field(default_factory=list)
    #: By such a generator, the line that seeds it from `seed`.
    reseeding: dict[str, str] = field(default_factory=dict)
    #: Whether a first batch drew random numbers. None if none was watched.
    is_random: bool | None = None
    #: By worker id, the batches that it made. A worker is listed once it has ended a fetch.
    by_worker: dict[str, int] = field(default_factory=dict)
    #: The most frames of a video that were seen to be decoded for one sample.
    most_frames: int = 0
    #: The imported libraries that have an adapter.
    libraries: list[str] = field(default_factory=list)
    #: How many stacks the timer has sampled in this process. It is not saved.
    interrupts: int = 0

    def add_stack(self, stack: Stack, cpu: float, blocked: float) -> None:
        if stack not in self.stacks and len(self.stacks) >= MAX_STACKS:
            stack = stack[:CUT_DEPTH] if len(self.stacks) < 2 * MAX_STACKS else ()
        seconds = self.stacks.setdefault(stack, [0.0, 0.0])
        seconds[0] += cpu
        seconds[1] += blocked

    def add_probed(self, spent: Reading, stacks: StackSeconds) -> None:
        """The clocks and the sampled stacks of one fetch."""
        totals = self.totals
        totals.probed_wall += spent.wall
        totals.cpu += spent.cpu
        totals.helper_cpu += spent.process_cpu - spent.cpu
        if spent.queued is not None:
            totals.queued += spent.queued
            totals.scheduled_wall += spent.wall
        self._add_stacks(stacks)

    def forget_probed(self) -> None:
        totals, self.stacks = self.totals, {}
        totals.probed_wall = totals.scheduled_wall = 0.0
        totals.cpu = totals.helper_cpu = totals.queued = 0.0

    def _add_stacks(self, stacks: StackSeconds) -> None:
        for stack, seconds in list(stacks.items()):
            self.add_stack(stack, *seconds)

    def add_slow(self, samples: list[SlowSample]) -> None:
        by_key = {sample[1]: sample for sample in sorted(self.slowest + samples, key=_seconds)}
        self.slowest = sorted(by_key.values(), key=_seconds, reverse=True)[:MAX_SLOWEST]

    def add(self, other: "FetchStats") -> None:
        more = vars(other.totals)
        self.totals = FetchTotals(**{name: n + more[name] for name, n in vars(self.totals).items()})
        self._add_stacks(other.stacks)
        if other.later:
            self.later = self.later or FetchStats()
            self.later.add(other.later)
        self.inputs = other.inputs | self.inputs
        for size, count in enumerate(other.sample_counts):
            self.sample_counts[size] += count
            self.sample_seconds[size] += other.sample_seconds[size]
        self.add_slow(other.slowest)
        self.spans = sorted(self.spans + other.spans, key=lambda span: span[1])[:MAX_SPANS]
        self.native_threads = max(self.native_threads, other.native_threads)
        self.growth = (self.growth + other.growth)[-MAX_WORKERS:]
        self.adding_lines |= other.adding_lines
        self.draws = (self.draws + other.draws)[:MAX_WORKERS]
        self.capped = sorted({*self.capped, *other.capped})
        self.reseeding |= other.reseeding
        self.is_random = (
            self.is_random if other.is_random is None else self.is_random or other.is_random
        )
        for worker, batches in list(other.by_worker.items()):
            self.by_worker[worker] = self.by_worker.get(worker, 0) + batches
        self.most_frames = max(self.most_frames, other.most_frames)
        self.affinity = sorted({*self.affinity, *other.affinity})
        self.libraries = sorted({*self.libraries, *other.libraries})

    def to_json(self) -> FetchRecord:
        numbers: dict[SavedFrame, int] = {}

        def numbered(stacks: StackSeconds) -> SavedStacks:
            return [
                ([numbers.setdefault(frame, len(numbers)) for frame in stack], cpu, blocked)
                for stack, (cpu, blocked) in list(stacks.items())
            ]

        later = self.later
        return {
            "totals": vars(self.totals),
            "stacks": numbered(self.stacks),
            "later": (vars(later.totals), numbered(later.stacks)) if later else None,
            "frames": list(numbers),
            "inputs": self.inputs,
            "sample_counts": self.sample_counts,
            "sample_seconds": self.sample_seconds,
            "slowest": self.slowest,
            "spans": self.spans,
            "native_threads": self.native_threads,
            "affinity": self.affinity,
            "growth": self.growth,
            "adding_lines": self.adding_lines,
            "draws": self.draws,
            "libraries": self.libraries,
            "capped": self.capped,
            "reseeding": self.reseeding,
            "is_random": self.is_random,
            "by_worker": self.by_worker,
            "most_frames": self.most_frames,
        }

    @classmethod
    def from_json(cls, data: FetchRecord) -> "FetchStats":
        frames = [SavedFrame(*frame) for frame in data["frames"]]

        def read(totals: dict[str, Any], stacks: SavedStacks) -> tuple[FetchTotals, StackSeconds]:
            known = totals.keys() & vars(FetchTotals()).keys()  # An older record has more.
            return FetchTotals(**{name: totals[name] for name in known}), {
                tuple(frames[number] for number in numbers): [cpu, blocked]
                for numbers, cpu, blocked in stacks
            }

        return cls(
            *read(data["totals"], data["stacks"]),
            later=cls(*read(*later)) if (later := data.get("later")) else None,
            inputs=data["inputs"],
            sample_counts=data["sample_counts"],
            sample_seconds=data["sample_seconds"],
            slowest=data["slowest"],
            spans=data["spans"],
            native_threads=data["native_threads"],
            affinity=data["affinity"],
            growth=[WorkerGrowth(*each) for each in data["growth"]],
            adding_lines=data.get("adding_lines", {}),
            draws=data["draws"],
            libraries=data.get("libraries", list(_ASSUMED_LIBRARIES)),
            capped=data.get("capped", []),
            reseeding=data.get("reseeding", {}),
            is_random=data.get("is_random"),
            by_worker=data.get("by_worker", {}),
            most_frames=data.get("most_frames", 0),
        )


def _seconds(sample: SlowSample) -> float:
    return sample[0]

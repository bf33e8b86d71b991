"""Splits a batch's time into stages: reading, decoding, each transform, other code, collation."""

from collections import defaultdict
from dataclasses import dataclass, field

from stoker.diagnosis import limits
from stoker.diagnosis.classify import StackClassifier, StackLabel, plain_name
from stoker.diagnosis.libraries import Decoder, adapter_of, library_of
from stoker.diagnosis.schema import StageKind
from stoker.inspection.code import short_path
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import SavedFrame, Stack


@dataclass
class Stage:
    """Its times are seconds a batch."""

    kind: StageKind
    name: str
    cpu: float = 0.0
    blocked: float = 0.0
    #: Its library, if it is a transform that stoker's loader runs in its own kernels.
    fused_from: str | None = None
    #: Its seconds by place, by the library that is called there, and by decoder.
    places: dict[SavedFrame, float] = field(default_factory=lambda: defaultdict(float))
    libraries: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    decoders: dict[Decoder, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, stack: Stack, label: StackLabel, cpu: float, blocked: float) -> None:
        self.cpu += cpu
        self.blocked += blocked
        if label.decoder:
            self.decoders[label.decoder] += cpu + blocked
        if label.frame:
            self.places[label.frame] += cpu + blocked
            below = stack[stack.index(label.frame) + 1 :]
            self.libraries[library_of(below[0]) if below else ""] += cpu + blocked
        for frame in stack:
            if frame.owner == self.name and adapter_of(frame).fuses:
                self.fused_from = library_of(frame)

    @property
    def library(self) -> str:
        """The one that takes most of its time. Empty if that is the user's own code."""
        return max(self.libraries, key=self.libraries.__getitem__, default="")

    @property
    def decoder(self) -> Decoder | None:
        return max(self.decoders, key=self.decoders.__getitem__, default=None)

    @property
    def is_cached(self) -> bool:
        """Whether it is decoding that stoker's loader serves from its cache."""
        return self.decoder is not None and self.decoder.is_cached

    @property
    def seconds(self) -> float:
        return self.cpu + self.blocked

    @property
    def frame(self) -> SavedFrame | None:
        return max(self.places, key=self.places.__getitem__, default=None)

    @property
    def line(self) -> str:
        return f"{short_path(self.frame.file)}:{self.frame.line}" if self.frame else ""

    @property
    def where(self) -> str:
        if self.frame is None:
            return self.name
        function = plain_name(self.frame)
        is_named = self.kind != "transform" or self.name in function
        return f"{self.line} {function if is_named else self.name}"


def scales(fetches: FetchStats) -> tuple[float, float]:
    """What turns sampled seconds, on the CPU and blocked, into seconds a batch."""
    cpu, blocked = cost(fetches)
    sampled = [sum(seconds[n] for seconds in fetches.stacks.values()) for n in (0, 1)]
    return cpu / (sampled[0] or 1), blocked / (sampled[1] or 1)


def cost(fetches: FetchStats) -> tuple[float, float]:
    """A batch's seconds on the CPU and blocked. The wait for a core is neither."""
    totals = fetches.totals
    if not totals.batches or not totals.probed_wall:
        return 0.0, 0.0
    later = totals.batches - totals.first_batches
    use_later = later >= totals.first_batches  # A first batch also pays for imports and caches.
    wall = (totals.wall - totals.first_wall) / later if use_later else totals.wall / totals.batches
    asleep = max(0.0, totals.probed_wall - totals.cpu - totals.queued)
    return wall * totals.cpu / totals.probed_wall, wall * asleep / totals.probed_wall


def stages_of(fetches: FetchStats, classifier: StackClassifier) -> list[Stage]:
    """Slowest first."""
    stages: dict[tuple[StageKind, str], Stage] = {}
    (cpu_scale, blocked_scale), totals = scales(fetches), fetches.totals
    # A worker that sleeps while its own threads compute is waiting for them, and not for storage.
    asleep = totals.probed_wall - totals.cpu - totals.queued
    reads = not fetches.native_threads or totals.helper_cpu < limits.HELPING_SHARE * asleep
    for stack, seconds in fetches.stacks.items():
        for cpu, blocked in ((seconds[0] * cpu_scale, 0.0), (0.0, seconds[1] * blocked_scale)):
            if cpu or blocked:
                label = classifier.classify(stack, is_blocked=bool(blocked) and reads)
                stage = stages.setdefault((label.kind, label.name), Stage(label.kind, label.name))
                stage.add(stack, label, cpu, blocked)
    return sorted(stages.values(), key=lambda stage: -stage.seconds)

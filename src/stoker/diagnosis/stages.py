"""Splits a batch's time into stages: reading, decoding, each transform, other code, collation."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stoker.adapters.base.profiling import Saving
from stoker.diagnosis import limits
from stoker.diagnosis.classify import StackClassifier, StackLabel, plain_name
from stoker.diagnosis.libraries import Decoder, library_of
from stoker.diagnosis.savings import saving_for
from stoker.diagnosis.schema import StageKind
from stoker.inspection.code import short_path
from stoker.record.fetch_schema import SourceLine
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import SavedFrame, Stack

#: stoker's loader is said to speed a stage up if it leaves no more than this share of it.
MOST_LEFT = 0.75


_Seconds: Callable[[], Any] = partial(defaultdict, float)


@dataclass
class Stage:
    """Its times are seconds a batch."""

    kind: StageKind
    name: str
    cpu: float = 0.0
    blocked: float = 0.0
    #: The user's line that builds it, if it is a library's transform.
    built_at: SourceLine | None = None
    #: Its seconds by stack, by place, by the library's function that is called, and by decoder.
    stacks: dict[Stack, float] = field(default_factory=_Seconds)
    places: dict[SavedFrame, float] = field(default_factory=_Seconds)
    called: dict[tuple[str, str], float] = field(default_factory=_Seconds)
    decoders: dict[Decoder, float] = field(default_factory=_Seconds)
    #: What would be left of it on stoker's loader, in later epochs and in the first; the seconds
    #: that would be saved, by the means; and the bytes that a batch would add to the cache.
    left: float = 0.0
    cold: float = 0.0
    saved: dict[str, float] = field(default_factory=_Seconds)
    cached_bytes: float = 0.0
    #: The seconds for each sample that come on top of `left`.
    a_sample: float = 0.0
    #: Those of `stacks` that would run as they are.
    unsaved: dict[Stack, float] = field(default_factory=_Seconds)

    def add(self, stack: Stack, label: StackLabel, cpu: float, blocked: float) -> None:
        self.cpu += cpu
        self.blocked += blocked
        self.stacks[stack] += cpu + blocked
        if label.decoder:
            self.decoders[label.decoder] += cpu + blocked
        if label.frame:
            self.places[label.frame] += cpu + blocked
            below = stack[len(stack) - stack[::-1].index(label.frame) :]
            inner = _called_function(below)
            self.called[(library_of(inner), plain_name(inner)) if inner else ("", "")] += (
                cpu + blocked
            )

    def add_saving(self, stack: Stack, saving: Saving | None, seconds: float) -> None:
        self.left += seconds * (saving.left if saving else 1.0)
        self.cold += seconds * ((saving and saving.cold) or 1.0)
        if saving:
            self.saved[saving.how] += seconds * (1 - saving.left)
            self.a_sample = max(self.a_sample, saving.a_sample)
            self.cached_bytes += seconds * (saving.bytes_a_second or 0.0)
        else:
            self.unsaved[stack] += seconds

    @property
    def how(self) -> str | None:
        """The means by which stoker's loader would save much of it, if it would."""
        is_much = self.left <= MOST_LEFT * self.seconds
        return max(self.saved, key=self.saved.__getitem__, default=None) if is_much else None

    @property
    def library(self) -> str:
        """The one that takes most of its time. Empty if that is the user's own code."""
        seconds: dict[str, float] = defaultdict(float)
        for (library, _), spent in self.called.items():
            seconds[library] += spent
        return max(seconds, key=seconds.__getitem__, default="")

    @property
    def inner_call(self) -> str | None:
        """That library's function, if one that is called here takes most of its time."""
        called = max(self.called, key=self.called.__getitem__, default=("", ""))
        return called[1] if called[0] and self.called[called] > self.seconds / 2 else None

    @property
    def inner_words(self) -> str:
        if not self.library or (self.frame and library_of(self.frame) == self.library):
            return ""
        function = f"'s {self.inner_call}" if self.inner_call else ""
        return f" Most is spent in {self.library}{function}."

    @property
    def user_frame(self) -> SavedFrame | None:
        return self.frame if self.frame and not library_of(self.frame) else None

    @property
    def path(self) -> list[str]:
        """The user's own functions on the way to its hottest line, outermost first."""
        through = [stack for stack in self.stacks if self.frame in stack]
        own = (
            f for f in max(through, key=self.stacks.__getitem__, default=()) if not library_of(f)
        )
        lines = {(short_path(frame.file), plain_name(frame)): frame.line for frame in own}
        return [f"{file}:{line} {function}" for (file, function), line in lines.items()]

    @property
    def path_words(self) -> str:
        path = self.path
        return f"\nPath: {' > '.join(path)}" if path and path != [self.where] else ""

    @property
    def decoder(self) -> Decoder | None:
        return max(self.decoders, key=self.decoders.__getitem__, default=None)

    @property
    def seconds(self) -> float:
        return self.cpu + self.blocked

    @property
    def frame(self) -> SavedFrame | None:
        return max(self.places, key=self.places.__getitem__, default=None)

    @property
    def line(self) -> str:
        if self.built_at:
            return self.built_at[0]
        return f"{short_path(self.frame.file)}:{self.frame.line}" if self.frame else ""

    @property
    def where(self) -> str:
        if self.frame is None:
            return self.name
        function = plain_name(self.frame)
        is_named = self.name in (
            function,
            "decoding",
            "reading",
            "collation",
        ) or function.startswith(f"{self.name}.")
        return f"{self.line} {function if is_named and not self.built_at else self.name}"


def _called_function(below: Stack) -> SavedFrame | None:
    """The first of a library's, past the wrappers of its decorators."""
    frames = [frame for frame in below if library_of(frame) not in ("stoker", "")]
    same = (frame for frame in frames if library_of(frame) == library_of(frames[0]))
    return next((f for f in same if "<locals>" not in f.function), frames[0] if frames else None)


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


def stages_of(
    fetches: FetchStats, classifier: StackClassifier, lines: Mapping[str, SourceLine]
) -> list[Stage]:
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
                stage.add_saving(stack, saving_for(stack, label, classifier), cpu + blocked)
                stage.built_at = lines.get(label.name)
    return sorted(stages.values(), key=lambda stage: -stage.seconds)

"""What one loader's record shows as it is, before any model of its costs."""

from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Literal, Self

from stoker.diagnosis.classify import StackClassifier
from stoker.diagnosis.stages import Stage, cost, stages_of
from stoker.diagnosis.threads import with_decoder_threads
from stoker.record.fetch_stats import FetchStats
from stoker.record.schema import LoaderRecord, Overheads, Record

#: Later epochs are looked at apart from this many probed batches, and if a batch of theirs costs
#: this share more or less than the average. Otherwise the whole run has more samples to go by.
LEAST_LATER_BATCHES, LATER_CHANGE = 4, 0.15
#: A loader that is started more often than this, for one batch each time, is part of a loop.
MOST_PEEKS = 2


class MeasuredLoop:
    def __init__(self, loader: LoaderRecord, record: Record) -> None:
        self.loader, self.record = loader, record
        self.name: str = loader["name"]
        self.facts, self.overheads = loader["facts"], loader["overheads"]
        self.fetches = with_decoder_threads(FetchStats.from_json(loader["work"]))
        series = loader["series"]
        self.batches: int = series["batches"] if series else 0
        self.wait: float = series["wait"]["total"] if series else 0.0
        self.step: float = series["step"]["total"] if series else 0.0
        self.fraction = self.wait / (self.wait + self.step) if series else 0.0
        self.runs_on_torch = self.facts.get("engine") == "torch"
        #: Set once all records are read: whether it is the loader that waited longest, and the
        #: same loader in the other processes.
        self.is_main = False
        self.peers: list[Self] = []

    def drop_detail(self) -> None:
        """Free each batch's times and the stacks, in the record too. All totals stay."""
        if series := self.loader["series"]:
            for part in (series["wait"], series["step"]):
                part["times"], part["peaks"] = [], None
        self.loader["work"]["stacks"], self.loader["work"]["frames"] = [], []
        self.fetches.stacks = {}

    def later_epochs(self) -> Self:
        """The loop without what only its first epoch pays: cold files, compiling, own caches."""
        loop = type(self)(self.loader, self.record)
        if (waits := self._by_epoch("wait")) and (steps := self._by_epoch("step")):
            loop.wait, loop.step = waits[1] * self.batches, steps[1] * self.batches
            loop.overheads = self._later_overheads()
        later = self.fetches.later
        if later and later.totals.probed >= LEAST_LATER_BATCHES and later.stacks:
            later = with_decoder_threads(later)
            clocks = "probed_wall", "cpu", "queued", "scheduled_wall", "helper_cpu"
            totals = replace(self.fetches.totals, **{n: getattr(later.totals, n) for n in clocks})
            each = totals.probed_wall / later.totals.probed
            totals.wall, totals.first_wall = each * totals.batches, each * totals.first_batches
            fetches = replace(self.fetches, totals=totals, stacks=later.stacks)
            usual = sum(cost(self.fetches))
            if abs(sum(cost(fetches)) - usual) > LATER_CHANGE * usual:
                loop.fetches = fetches
        return loop

    def _later_overheads(self) -> Overheads:
        """As if the first start had been like the others."""
        overheads = self.overheads.copy()
        if (starts := overheads["first_batches"]) > 1 and "first_start" in overheads:
            others = overheads["first_batch"] - overheads["first_start"]
            overheads["first_batch"] = others * starts / (starts - 1)
        else:
            overheads["first_batch"] = 0.0
        return overheads

    def _by_epoch(self, part: Literal["wait", "step"]) -> tuple[float, float] | None:
        """A batch's mean in the first epoch, and in later ones. A peek is no epoch."""
        series, starts = self.loader["series"], self.loader["epoch_starts"]
        if not series or (second := next((start for start in starts if start > 1), None)) is None:
            return None
        times, cut = series[part]["times"], -(-second // series[part]["stride"])
        return (fmean(times[:cut]), fmean(times[cut:])) if times[cut:] else None

    def span(self, start: float, seconds: float) -> tuple[float, float]:
        """From the beginning of the record, to a tenth of a microsecond."""
        return round(start - (self.record["began"] or 0.0), 7), round(seconds, 7)

    @cached_property
    def classifier(self) -> StackClassifier:
        return StackClassifier(self.loader, self.fetches)

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.fetches, self.classifier, self.loader.get("step_lines", {}))

    @property
    def gives_fixed_samples(self) -> bool:
        """Whether `stoker.cached` would take its dataset: it has keys, and was seen not to draw."""
        is_fixed = self.fetches.is_random is False and not self.fetches.draws
        # A generator that is made for each sample is seen only in the source.
        is_fixed = is_fixed and not self.loader.get("first_draws")
        return is_fixed and self.facts.get("stream") is False

    @property
    def samples_an_epoch(self) -> float | None:
        """A stream's are known once it has started a second one."""
        starts = self.loader["epoch_starts"]
        return self.facts.get("length") or (
            (starts[1] - starts[0]) * self.rows if starts[1:] else None
        )

    @property
    def takes_only_firsts(self) -> bool:
        """Whether the loop leaves each iterator after one batch, though it has more."""
        starts, length = self.overheads["iterators"], self.facts.get("length")
        has_one = (
            2 * self.overheads.get("whole_epochs", 0) > starts or 0 < (length or 0) <= self.rows
        )
        return self.batches < 2 * starts and not has_one

    @property
    def is_peek(self) -> bool:
        """As `next(iter(loader))`, to look at a batch. No loop was timed."""
        return 0 < self.batches <= min(self.overheads["iterators"], MOST_PEEKS)

    @property
    def idle_workers(self) -> int:
        """Those whose share of a stream was empty."""
        made = list(self.fetches.by_worker.values())
        return made.count(0) if self.facts.get("stream") and any(made) else 0

    def per_batch(
        self,
        total: Literal["rows", "tensors", "objects", "returned_bytes", "pixels", "clip_frames"],
    ) -> float:
        return getattr(self.fetches.totals, total) / (self.fetches.totals.weighed or 1)

    @property
    def rows(self) -> float:
        return self.facts.get("batch_size") or self.per_batch("rows") or 1

    @property
    def workers(self) -> int:
        """Under stoker's loader, none are started for known code."""
        in_process = self.fetches.spans and all(span[0] is None for span in self.fetches.spans)
        return 0 if in_process else self.facts.get("num_workers", 0)

    @property
    def queued_share(self) -> float | None:
        totals = self.fetches.totals
        return totals.queued / totals.scheduled_wall if totals.scheduled_wall else None

    @property
    def cores(self) -> float:
        """This rank's share."""
        return self.record["cores"] / self.record["local_ranks"]

    @property
    def period(self) -> float:
        """Measured seconds a batch."""
        return (self.wait + self.step) / (self.batches or 1)

    @property
    def later_wait_share(self) -> float | None:
        """A batch's wait in later epochs against that in the first. None if that is not known."""
        waits = self._by_epoch("wait")
        return waits[1] / waits[0] if waits and waits[0] else None

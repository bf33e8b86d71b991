"""What one loader's record shows as it is, before any model of its costs."""

from functools import cached_property
from statistics import fmean
from typing import Literal, Self

from stoker.diagnosis.classify import StackClassifier
from stoker.diagnosis.stages import Stage, stages_of
from stoker.record.fetch_stats import FetchStats
from stoker.record.schema import LoaderRecord, Record


class MeasuredLoop:
    def __init__(self, loader: LoaderRecord, record: Record) -> None:
        self.loader, self.record = loader, record
        self.name: str = loader["name"]
        self.facts, self.overheads = loader["facts"], loader["overheads"]
        self.fetches = FetchStats.from_json(loader["work"])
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
        starts, series = self.loader["epoch_starts"], self.loader["series"]
        waits = series["wait"]["times"] if series else []
        if len(starts) < 2 or not 0 < starts[1] < len(waits) == self.batches:
            return None
        first = fmean(waits[: starts[1]])
        return fmean(waits[starts[1] :]) / first if first else None

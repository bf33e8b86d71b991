"""One loader's record, with what follows from it by arithmetic."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from stoker.diagnosis import limits
from stoker.diagnosis.model import Costs, handover_seconds
from stoker.diagnosis.stages import Stage, cost, stages_of
from stoker.findings import Finding, Severity
from stoker.record.work import Work


class Loop:
    def __init__(self, loader: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        self.loader, self.record = loader, record
        self.name: str = loader["name"]
        self.facts, self.overheads = loader["facts"], loader["overheads"]
        self.work = Work.from_json(loader["work"])
        series = loader["series"]
        self.batches: int = series["batches"] if series else 0
        self.wait: float = series["wait"]["total"] if series else 0.0
        self.step: float = series["step"]["total"] if series else 0.0
        self.fraction = self.wait / (self.wait + self.step) if series else 0.0
        self.is_torchs = self.facts.get("engine") == "torch"

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.work, self.loader["sources"])

    def a_batch(self, total: str) -> float:
        """The mean of rows, tensors, returned_bytes or pixels."""
        return getattr(self.work.totals, total) / (self.work.totals.weighed or 1)

    @property
    def rows(self) -> float:
        return self.facts.get("batch_size") or self.a_batch("rows") or 1

    @property
    def workers(self) -> int:
        """Under stoker's loader, none are started for known code."""
        in_process = self.work.spans and all(span[0] is None for span in self.work.spans)
        return 0 if in_process else self.facts.get("num_workers", 0)

    @property
    def handover(self) -> float:
        return handover_seconds(self.a_batch("returned_bytes"), self.a_batch("tensors"))

    @property
    def queued_share(self) -> float | None:
        totals = self.work.totals
        return totals.queued / totals.scheduled_wall if totals.scheduled_wall else None

    @cached_property
    def first_work(self) -> float:
        """The part of the waits for first batches that went into making them."""
        return min(
            self.overheads["first_batch"], self.overheads["first_batches"] * sum(cost(self.work))
        )

    @cached_property
    def costs(self) -> Costs:
        batches, totals, overheads = self.batches or 1, self.work.totals, self.overheads
        cpu, blocked = cost(self.work)
        step, load = self.step / batches, self.loader["process_load"] or 0.0
        loading = (
            overheads["receiving"] + overheads["sampler"] + (0 if self.workers else cpu * batches)
        )
        starting = (
            overheads["first_batch"]
            - self.first_work
            - overheads["sampler"] * (overheads["sampler"] < overheads["first_batch"])
        )
        cores = self.record["cores"] / self.record["local_ranks"]
        if self.workers and self.work.affinity:
            cores = min(cores, len(self.work.affinity))
        return Costs(
            cpu=cpu,
            blocked=blocked,
            sending=totals.send_cpu / (totals.sent or 1),
            receiving=overheads["receiving"] / batches,
            sampler=overheads["sampler"] / batches,
            startup=(max(0.0, starting) + overheads["shutdown"]) / batches,
            step=step,
            step_cpu=min(
                max(0.0, load * (self.wait + self.step) - loading) / batches, step * cores
            ),
            workers=self.workers,
            cores=cores,
        )

    @property
    def steady_fraction(self) -> float:
        """The wait without what comes once an epoch. Each first batch counts as a usual one."""
        firsts = self.overheads["first_batches"]
        once = self.overheads["first_batch"] + self.overheads["shutdown"]
        if self.batches < 2 * firsts or not self.batches:
            wait = self.first_work + max(0.0, self.wait - once)
        else:
            wait = max(0.0, self.wait - once) * self.batches / (self.batches - firsts)
        return wait / (wait + self.step) if wait else 0.0

    def gain(self, after: Costs) -> float:
        """What the model misses is taken to shrink with the wait that it does explain."""
        now, measured = self.costs, (self.wait + self.step) / self.batches
        left = (after.period - now.step) / max(now.period - now.step, 1e-9)
        return max(1.0, measured / max(now.step + left * (measured - now.step), 1e-9))

    def severity(self, fraction: float) -> Severity | None:
        """For a cause that makes the loop wait for this share of its time."""
        all_loops = [other["series"] for other in self.record["loaders"] if other["series"]]
        run = sum(series["wait"]["total"] + series["step"]["total"] for series in all_loops)
        lost = fraction * (self.wait + self.step)
        if fraction <= limits.NOTABLE or lost < limits.LEAST_WAIT_SECONDS:
            return None
        matters = lost >= limits.SHARE_OF_RUN * run and self.fraction > limits.SIGNIFICANT
        return "warning" if matters and fraction > limits.SIGNIFICANT else "note"

    def finding(
        self, kind: str, severity: Severity, where: str, evidence: str, fix: str, **more: Any
    ) -> Finding:
        details = {"loader": self.name, "rank": self.record["rank"]} | more.pop("details", {})
        return Finding(kind, severity, where, evidence, fix, details=details, **more)

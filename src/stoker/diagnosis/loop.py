"""The costs, shares and predicted gains that follow from one loader's measurements."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from stoker.diagnosis import limits
from stoker.diagnosis.measured import MeasuredLoop
from stoker.diagnosis.model import FREEING_SHARE, Costs, handover_seconds
from stoker.diagnosis.stages import cost
from stoker.findings import Finding, Severity
from stoker.record.schema import LoaderRecord


class LoopStats(MeasuredLoop):
    @property
    def is_prefetcher(self) -> bool:
        """Whether a thread only passes its batches on, so that the training step is not seen."""
        return self.loader["aside"] and self.steady_fraction > limits.PREFETCHER_WAIT

    @property
    def handover(self) -> float:
        return handover_seconds(self.per_batch("returned_bytes"), self.per_batch("tensors"))

    @property
    def freeing(self) -> float:
        """The part of a step that goes into freeing a batch from one of torch's workers."""
        return FREEING_SHARE * self.handover

    @cached_property
    def first_work(self) -> float:
        """The part of the waits for first batches that went into making them."""
        totals, usual = self.fetches.totals, sum(cost(self.fetches))
        usual /= 1 - min(self.queued_share or 0.0, 0.9)  # With its wait for a core.
        each = min(usual, totals.first_wall / totals.first_batches) if totals.first_batches else 0
        return min(self.overheads["first_batch"], self.overheads["first_batches"] * each)

    @cached_property
    def costs(self) -> Costs:
        batches, totals, overheads = self.batches or 1, self.fetches.totals, self.overheads
        cpu, blocked = cost(self.fetches)
        helping = max(0.0, cpu * totals.helper_cpu / (totals.cpu or 1) - self._sending)
        cores = self.cores
        if self.workers and self.fetches.affinity:
            cores = min(cores, len(self.fetches.affinity))
        return Costs(
            cpu=cpu,
            blocked=blocked,
            sending=self._sending,
            helping=helping if self.workers else 0.0,
            receiving=overheads["receiving"] / batches,
            sampler=overheads["sampler"] / batches,
            startup=self._starting / batches,
            step=self.step / batches,
            step_cpu=self._step_cpu(cpu + helping),
            firsts=overheads["first_batches"] / batches,
            workers=self.workers and max(1, self.workers - self.idle_workers),
            cores=cores,
        )

    @property
    def _sending(self) -> float:
        return self.fetches.totals.send_cpu / (self.fetches.totals.sent or 1)

    @property
    def _starting(self) -> float:
        """Seconds that went into starting and stopping, in all."""
        first, sampler = self.overheads["first_batch"], self.overheads["sampler"]
        share = self.overheads["first_batches"] / (self.batches or 1)
        if sampler >= first:  # It works for each batch, and not once before the first.
            sampler *= min(
                1.0, share * (self.workers * (self.facts.get("prefetch_factor") or 0) + 1)
            )
        moving = self.overheads["receiving"] + self._sending * self.batches
        others = self.first_work + sampler + moving * share
        return max(0.0, first - others) + self.overheads["shutdown"]

    def _step_cpu(self, making: float) -> float:
        batches, overheads = self.batches or 1, self.overheads
        used = (self.loader["process_load"] or 0.0) * (self.wait + self.step) - overheads["sampler"]
        most = self.step * self.cores + overheads["receiving"]
        return max(0.0, min(used - (0 if self.workers else making * batches), most)) / batches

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

    @property
    def shares_cores(self) -> bool:
        """Whether fetches wait for cores that this job leaves free, and so for other programs."""
        costs = self.costs
        has_room = costs.on_cpu < limits.OWN_SHARE * costs.cores * (self.period - costs.startup)
        return has_room and (self.queued_share or 0) >= limits.CROWDED_SHARE

    @cached_property
    def own_costs(self) -> Costs:
        """Without the waits for a core that other programs cause."""
        if not self.shares_cores:
            return self.costs
        calm = self.costs.with_cores(self.costs.cores, self.handover)
        return replace(calm, startup=calm.startup * (1 - (self.queued_share or 0)))

    @property
    def own_fraction(self) -> float:
        """The steady wait, less what other programs cause."""
        if not self.shares_cores:
            return self.steady_fraction
        calm = self.own_costs
        return min(self.steady_fraction, 1 - calm.step / (calm.period - calm.startup))

    def share_of(self, seconds_a_batch: float) -> float:
        """The share of the loop's time that such a part of the wait takes."""
        return min(self.fraction, seconds_a_batch / self.period)

    def gain(self, after: Costs) -> float:
        """The speed-up with these costs. Unexplained waiting shrinks like the explained."""
        now, measured = self.costs, self.period
        left = (after.period - now.step) / max(now.period - now.step, 1e-9)
        return max(1.0, measured / max(now.step + left * (measured - now.step), 1e-9))

    def whole_gain(self, after: Costs) -> float:
        """The speed-up if unexplained waiting goes too, as from a held-up queue or freeing."""
        return max(1.0, self.period / after.period)

    def severity(self, fraction: float) -> Severity | None:
        """For a cause that makes the loop wait for this share of its time."""
        lost = fraction * self._seconds_here
        if fraction <= limits.NOTABLE or lost < limits.LEAST_WAIT_SECONDS:
            return None
        matters = (
            lost >= limits.SHARE_OF_RUN * self._seconds_of_run
            and self.fraction > limits.SIGNIFICANT
        )
        return "warning" if matters and fraction > limits.SIGNIFICANT else "note"

    @cached_property
    def _seconds_of_run(self) -> float:
        return sum(map(_seconds, self.record["loaders"]))

    @cached_property
    def _seconds_here(self) -> float:
        """With the loaders that the same line built for the same loop, as for each client."""
        here = _origin(self.loader)
        return sum(_seconds(each) for each in self.record["loaders"] if _origin(each) == here)

    def finding(
        self, kind: str, severity: Severity, where: str, evidence: str, fix: str, **more: Any
    ) -> Finding:
        details = {"loader": self.name, "rank": self.record["rank"]} | more.pop("details", {})
        return Finding(kind, severity, where, evidence, fix, details=details, **more)


def _seconds(loader: LoaderRecord) -> float:
    series = loader["series"]
    return series["wait"]["total"] + series["step"]["total"] if series else 0.0


def _origin(loader: LoaderRecord) -> tuple[str, str | None]:
    return loader["name"].partition(" (")[0], loader["facts"].get("loop")

"""Decides whether stoker gives torch's batches for one loader."""

from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from stoker import units
from stoker.verification.budget import COMPARED_SECONDS, Budget
from stoker.verification.comparison import Comparison, compare
from stoker.verification.recording import Recording, record
from stoker.verification.sides import LoaderSide, WorkerSetUp
from stoker.verification.traits import LoaderTraits


@dataclass
class Verdict:
    same: bool | None
    #: Why `same` is None.
    reason: str | None = None
    comparison: Comparison = field(default_factory=Comparison)
    #: The documented exceptions that needed a further run.
    applied: set[str] = field(default_factory=set)
    #: The first run of torch, and of stoker if it came to that.
    recordings: list[Recording] = field(default_factory=list)


class EquivalenceCheck:
    def __init__(
        self, side: LoaderSide, traits: LoaderTraits, budget: Budget, folder: Path
    ) -> None:
        self._traits, self._budget = traits, budget
        self._paths = (folder / str(number) for number in count())
        self._stoker = replace(side, changes=traits.repeatable)
        set_up = WorkerSetUp(reseed_held=traits.reseeds_held)
        self._torch = replace(self._stoker, on_stoker=False, set_up=set_up)
        self._applied: set[str] = set()

    def decide(self) -> Verdict:
        seconds = self._budget.pass_seconds(COMPARED_SECONDS)
        reference = record(self._torch, next(self._paths), seconds, self._budget.reference_timeout)
        if not any(step.is_batch for step in reference.steps):
            return Verdict(None, _why_no_batch(reference), recordings=[reference])
        ours = self._record(self._stoker, reference)
        verdict = self._judge(reference, ours)
        return replace(verdict, applied=self._applied, recordings=[reference, ours])

    def _judge(self, reference: Recording, ours: Recording) -> Verdict:
        traits, found = self._traits, compare(reference, ours)
        if found.difference and (traits.auto or traits.threads):
            if self._ignores_workers(reference):
                return Verdict(False, None, found)
            named = {"auto-workers": traits.auto, "threads": traits.threads}
            self._applied |= {kind for kind, applies in named.items() if applies}
            fixed = replace(self._stoker, changes=traits.repeatable | traits.fixed)
            ours.path.unlink(missing_ok=True)
            found = compare(reference, ours := self._record(fixed, reference))
        if found.difference and traits.workers and _may_be_promotion(found.difference.how):
            promoting = replace(self._torch, set_up=replace(self._torch.set_up, promote=True))
            again = self._record(promoting, reference)
            if (promoted := compare(again, ours)).steps > found.steps:
                self._applied.add("promoted-dtypes")
                self._torch, reference, found = promoting, again, promoted
        if found.difference:
            return self._confirm(reference, found)
        if found.cut_short:
            done = f"{sum(found.batches)} of torch's {sum(s.is_batch for s in reference.steps)}"
            return Verdict(None, f"stoker gave {done} batches before {ours.failure}", found)
        if not found.has_values:
            return Verdict(None, "its batches hold no values that can be read", found)
        return Verdict(True, None, found)

    def _ignores_workers(self, reference: Recording) -> bool:
        """Whether torch gives the same batches with another worker count and other draws."""
        changes = self._traits.repeatable | {"num_workers": self._traits.workers + 1}
        other = replace(self._torch, changes=changes, set_up=WorkerSetUp(other_draws=True))
        return self._torch_again(other, reference).agrees

    def _confirm(self, reference: Recording, found: Comparison) -> Verdict:
        """A difference is stoker's only if torch repeats its own batches."""
        repeat = self._torch_again(self._torch, reference)
        if at := repeat.difference:
            reason = (
                f"torch doesn't repeat its own batches from one seed: in two runs, {at.field} "
                f"differs in batch {at.batch}. Look for an unseeded generator, or use of the clock"
            )
            return Verdict(None, reason, replace(found, difference=None))
        if repeat.steps <= found.steps:
            reason = "a batch differs, but there was no time to see whether torch repeats its own"
            return Verdict(None, reason, found)
        return Verdict(False, None, found)

    def _torch_again(self, side: LoaderSide, reference: Recording) -> Comparison:
        again = self._record(side, reference)
        found = compare(reference, again)
        again.path.unlink(missing_ok=True)
        return found

    def _record(self, side: LoaderSide, like: Recording) -> Recording:
        return record(side, next(self._paths), like, 0.8 * self._budget.left)


def _may_be_promotion(how: str) -> bool:
    """torch's workers cast to the first sample's dtype, or raise where they can't."""
    return how.startswith("dtype") or "can't be cast" in how


def _why_no_batch(reference: Recording) -> str:
    if error := next((step.message for step in reference.steps if step.error), None):
        return f"on torch, every batch fails, the first with {error}"
    if reference.timed_out:
        waited = units.duration(reference.seconds)
        return f"torch gave no batch in {waited}: it hangs, or needs a longer time limit"
    return f"on torch it fails with {reference.failure}" if reference.failure else "it is empty"

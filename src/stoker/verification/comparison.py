"""Finds the first difference between two recordings."""

import re
from dataclasses import dataclass, field

from stoker.adapters import loaded
from stoker.verification.fields import BatchField
from stoker.verification.recording import RecordedStep, Recording
from stoker.verification.tolerance import Tolerance

PASSES = ("cold", "cached")


@dataclass(frozen=True)
class Difference:
    #: "cold" or "cached".
    epoch: str
    #: Counted from 0 in its pass.
    batch: int
    field: str
    how: str


@dataclass
class Comparison:
    difference: Difference | None = None
    #: The steps that agree, and among them the batches of each pass and the errors.
    steps: int = 0
    batches: list[int] = field(default_factory=lambda: [0, 0])
    errors: int = 0
    #: Whether any field that agrees has a value.
    has_values: bool = False
    #: Fields whose content can't be read.
    opaque: set[str] = field(default_factory=set)
    #: Whether torch's epoch ended at a StopIteration of the dataset's, where stoker raises.
    stopped_early: bool = False
    #: Whether the second recording ends before the first.
    cut_short: bool = False
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def agrees(self) -> bool:
        return self.difference is None and not self.cut_short


def compare(reference: Recording, other: Recording) -> Comparison:
    result = Comparison()
    for (wanted, wanted_fields), (got, fields) in zip(
        reference.batches(), other.batches(), strict=False
    ):
        if wanted.is_end and "StopIteration was raised" in got.message:
            result.stopped_early = True
            return result
        if found := _in_outcome(wanted, got) or _in_fields(wanted_fields, fields, got, result):
            result.difference = Difference(PASSES[wanted.pass_index], wanted.number, *found)
            return result
        result.steps += 1
        result.batches[got.pass_index] += got.is_batch
        result.errors += got.error is not None
    result.cut_short = result.steps < len(reference.steps)
    if result.cut_short and not other.timed_out:
        missing = reference.steps[result.steps]
        how = f"torch {_outcome(missing)}, and stoker fails with {other.failure}"
        result.difference = Difference(PASSES[missing.pass_index], missing.number, "batch", how)
    return result


def _in_outcome(wanted: RecordedStep, got: RecordedStep) -> tuple[str, str] | None:
    if (wanted.is_batch, wanted.error) == (got.is_batch, got.error):
        return None
    return "batch", f"torch {_outcome(wanted)}, and stoker {_outcome(got)}"


def _in_fields(
    wanted: list[BatchField], got: list[BatchField], step: RecordedStep, result: Comparison
) -> tuple[str, str] | None:
    # A container's form fixes its parts, so the lists are in step up to the first difference.
    for one, other in zip(wanted, got, strict=True):
        if (how := result.tolerance.how(one, other, step.levels)) and not _is_address(one, other):
            return one.path, how
        result.has_values |= one.values is not None and one.form["type"] != "NoneType"
        if one.opaque:
            result.opaque.add(one.path)
    return None


def _is_address(wanted: BatchField, got: BatchField) -> bool:
    patterns = (pattern for adapter in loaded() for pattern in adapter.addresses)
    return wanted.form == got.form and any(re.search(each, wanted.path) for each in patterns)


def _outcome(step: RecordedStep) -> str:
    if step.is_batch:
        return "gives a batch"
    return "ends the epoch" if step.is_end else f"raises {step.message}"

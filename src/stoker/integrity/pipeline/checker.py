"""Runs every probe on every split."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stoker.integrity import classes
from stoker.integrity.pipeline import augmentation, labels, limits, overlap, ranks, workers
from stoker.integrity.pipeline.batched import check_batched_fetch
from stoker.integrity.pipeline.batches.checker import check_batches
from stoker.integrity.pipeline.draws import check_draws
from stoker.integrity.pipeline.label_fields import names_label
from stoker.integrity.pipeline.leaks import check_leaks
from stoker.integrity.pipeline.order import check_order
from stoker.integrity.pipeline.preparation import check_preparation
from stoker.integrity.pipeline.preview import Preview, preview
from stoker.integrity.pipeline.rows import read_rows
from stoker.integrity.pipeline.sandbox import probe
from stoker.integrity.pipeline.served import ServedSamples
from stoker.integrity.pipeline.shuffling import check_stream_order, may_train
from stoker.integrity.pipeline.spatial.alignment import check_alignment
from stoker.integrity.pipeline.spatial.survey import check_targets
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.integrity.pipeline.state import check_state
from stoker.integrity.pipeline.streams import check_stream
from stoker.integrity.pipeline.values import check_values
from stoker.processes.start_methods import can_fork
from stoker.progress import progress


@dataclass
class PipelineResult:
    notes: ProbeResults = field(default_factory=ProbeResults)
    served: list[ServedSamples] = field(default_factory=list)
    #: By split.
    class_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    preview: Preview | None = None


def check_pipeline(splits: list[Split], world: int | None) -> PipelineResult:
    checked = PipelineResult()
    with progress("Checking loaders", len(splits)) as advance:
        for split in splits:
            checked.served.append(_SplitCheck(split, splits, checked).run(world))
            advance(1)
    maps = {split.name: found for split in splits if (found := labels.class_map(split))}
    checked.notes.findings += classes.mismatches(maps)
    return checked


def check_overlap(
    served: list[ServedSamples], notes: ProbeResults, scanned: list[ServedSamples]
) -> list[str]:
    """Returns the checks that ran. Copies among `scanned` splits are left to the scan of images."""
    rest = [each for each in served if not any(each is other for other in scanned)]
    if rest and not overlap.check_indices(rest, notes):
        overlap.check_copies(rest, notes)
    if len(served) < 2:
        return []
    check_leaks(served, notes, scanned=not rest)
    ran = {
        "shared rows and equal samples": True,
        "overlapping windows": all(each.fetched.inputs is not None for each in served),
        "shared groups": all(any(each.rows.groups.values()) for each in served),
        "scale and channel order": check_preparation(served, notes),
    }
    return [what for what, has_run in ran.items() if has_run]


class _SplitCheck:
    def __init__(self, split: Split, splits: list[Split], checked: PipelineResult) -> None:
        self.split, self.splits, self.checked, self.notes = split, splits, checked, checked.notes
        self.served = ServedSamples(split)

    def probe(self, what: str, function: Any, **given: Any) -> Any:
        """`what` joins the split's checks, or else what was not checked."""
        return probe(what, partial(function, **given), self.split, self.notes, self.served.checks)

    def run(self, world: int | None) -> ServedSamples:
        split, served = self.split, self.served
        if not can_fork():  # A spawned child has a copy, which says nothing of what can be pickled.
            workers.check_start(split, self.notes)
        order: list[Any] = []
        first_batch, fixed = [], split.is_stream
        if not split.is_stream:
            epoch, fixed = self.probe("the sampler", check_order) or (None, False)
            if epoch is None or not epoch.keys:
                return served
            order, first_batch = epoch.keys, epoch.first_batch
            served.keys = order + epoch.later_keys
        self._values(order, fixed)
        if can_fork() and split.loader.num_workers:
            self.probe("pickling for workers", workers.check_start)
        if not served.fetched.keys:
            return served
        most = min(limits.MAX_HELD, max(2, limits.HELD_BYTES // (served.fetched.sample_bytes or 1)))
        good = [] if split.is_stream else served.fetched.keys[:most]
        self._targets()
        if split.is_stream:
            self._stream()
        else:
            self._draws(good)
        if split.loader.num_workers:
            self.probe("randomness in workers", workers.check_randomness, keys=good)
            self.probe("open files", workers.check_handles, keys=good)
            self.probe("state in workers", check_state, keys=good)
        if (size := ranks.world_of(split, world)) > 1:
            self._ranks(size)
        self._preview(first_batch)
        return served

    def _values(self, order: list[Any], fixed: bool) -> None:
        served, keys = self.served, self.served.keys
        served.fetched = (
            self.probe("the samples' values", check_values, keys=keys) or served.fetched
        )
        if served.fetched.labels:
            given = {"keys": order, "fetched": served.fetched, "fixed": fixed}
            if counts := self.probe("the labels", labels.check_labels, **given):
                self.checked.class_counts[self.split.role or self.split.name] = counts

    def _targets(self) -> None:
        served, has_others = self.served, len(self.splits) > 1
        if served.fetched.has_planes or (has_others and not self.split.is_stream):
            survey = self.probe("what a fetch reads", check_targets, keys=served.fetched.keys)
            served.survey = survey or served.survey
            served.checks += served.survey.checks
        if (has_others or served.survey.files) and not self.split.is_stream:
            rows = partial(
                read_rows,
                keys=served.keys,
                opened=served.survey.files,
                has_signal=served.fetched.has_signal,
            )
            served.rows = probe("its table", rows, self.split, self.notes) or served.rows
        if not self.split.bare and not self.notes.has("unreadable"):
            served.batch_fields = self.probe("whole batches", check_batches) or []
            served.checks += ["tokens and their padding"] * bool(served.batch_fields)

    def _stream(self) -> None:
        self.probe("the stream's workers", check_stream)
        self._alignment(self.served.fetched.keys[: limits.MAX_REPLAYED])
        if may_train(self.split) and any(map(names_label, self.served.fetched.fields)):
            self.probe("the order of the labels", check_stream_order)

    def _draws(self, keys: list[Any]) -> None:
        split, survey = self.split, self.served.survey
        variation = self.probe("repeated draws", check_draws, keys=keys)
        if variation and split.trains:
            augmentation.check_training(split, self.notes, variation, self.splits)
        elif variation and split.evaluates:
            augmentation.check_evaluation(split, self.notes, variation, self.splits)
        if variation and (variation.keys or (variation.in_collate and survey.is_collated)):
            self._alignment(keys)
        probe("__getitems__", partial(check_batched_fetch, keys=keys), split, self.notes)

    def _alignment(self, keys: list[Any]) -> None:
        if (survey := self.served.survey).target_fields:
            what = "that targets move with the image"
            self.probe(what, check_alignment, keys=keys, survey=survey)

    def _ranks(self, world: int) -> None:
        if ranks.can_simulate(self.split, world):
            self.probe("other ranks", ranks.check_ranks, world=world)
        else:
            why = "its sampler was built for another number of them"
            self.notes.skip(self.split, f"the other ranks, as {why}")

    def _preview(self, keys: list[Any]) -> None:
        survey = self.served.survey
        is_drawn = self.served.fetched.has_pictures or survey.masks or survey.boxes
        if is_drawn and keys and self.checked.preview is None:
            draw = partial(preview, keys=keys, survey=survey)
            self.checked.preview = probe("a preview", draw, self.split, ProbeResults())

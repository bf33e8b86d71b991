"""Runs every probe on every split."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stoker.integrity import classes
from stoker.integrity.pipeline import augmentation, labels, limits, overlap, ranks, workers
from stoker.integrity.pipeline.batched import check_batched_fetch
from stoker.integrity.pipeline.draws import check_draws
from stoker.integrity.pipeline.order import check_order
from stoker.integrity.pipeline.overlap import ServedSamples
from stoker.integrity.pipeline.preview import Preview, preview
from stoker.integrity.pipeline.sandbox import probe
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.integrity.pipeline.state import check_state
from stoker.integrity.pipeline.streams import check_stream
from stoker.integrity.pipeline.values import FetchedSamples, check_values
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
            checked.served.append(_check_split(split, splits, world, checked))
            advance(1)
    maps = {split.name: found for split in splits if (found := labels.class_map(split))}
    checked.notes.findings += classes.mismatches(maps)
    return checked


def check_overlap(
    served: list[ServedSamples], notes: ProbeResults, scanned: list[ServedSamples]
) -> None:
    """The copies among `scanned` splits are found by the scan of their images."""
    rest = [each for each in served if not any(each is other for other in scanned)]
    if rest and not overlap.check_indices(rest, notes):
        overlap.check_copies(rest, notes)


def _check_split(
    split: Split, splits: list[Split], world: int | None, checked: PipelineResult
) -> ServedSamples:
    notes = checked.notes

    def run(what: str, function: Any, **given: Any) -> Any:
        return probe(what, partial(function, **given), split, notes)

    if not can_fork():  # A spawned child has a copy, which says nothing of what can be pickled.
        workers.check_start(split, notes)
    keys, first_batch, fixed = [], [], split.is_stream
    if not split.is_stream:
        epoch, fixed = run("the sampler", check_order) or (None, False)
        if epoch is None or not epoch.keys:
            return ServedSamples(split)
        keys, first_batch = epoch.keys, epoch.first_batch
    fetched: FetchedSamples = (
        run("the samples' values", check_values, keys=keys) or FetchedSamples()
    )
    if counts := run("the labels", labels.check_labels, keys=keys, fetched=fetched, fixed=fixed):
        checked.class_counts[split.role or split.name] = counts
    if can_fork():
        run("pickling for workers", workers.check_start)
    if not fetched.keys:
        return ServedSamples(split, keys, fetched)
    most = min(limits.MAX_HELD, max(2, limits.HELD_BYTES // (fetched.sample_bytes or 1)))
    good = [] if split.is_stream else fetched.keys[:most]
    if split.is_stream:
        run("the stream's workers", check_stream)
    else:
        variation = run("repeated draws", check_draws, keys=good)
        if variation and split.trains:
            augmentation.check_training(split, notes, variation, splits)
        elif variation and split.evaluates:
            augmentation.check_evaluation(split, notes, variation, splits)
        run("__getitems__", check_batched_fetch, keys=good)
    if split.loader.num_workers:
        run("randomness in workers", workers.check_randomness, keys=good)
        run("open files", workers.check_handles, keys=good)
        run("state in workers", check_state, keys=good)
    if (size := ranks.world_of(split, world)) > 1:
        run("other ranks", ranks.check_ranks, world=size)
    if fetched.has_pictures and first_batch and checked.preview is None:
        checked.preview = probe(
            "a preview", lambda s, _: preview(s, first_batch), split, ProbeResults()
        )
    return ServedSamples(split, keys, fetched)

"""Training samples should change from draw to draw, and evaluation samples should not."""

import re

from stoker.inspection.datasets import attributes, walk
from stoker.integrity.pipeline.draws import Variation, is_random_transform
from stoker.integrity.pipeline.generators import holds_generators
from stoker.integrity.pipeline.program import Statement
from stoker.integrity.pipeline.samples import spelled
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

_TTA = re.compile(r"TTA|(?<![A-Za-z])[Tt]ta(?![a-z])")
SEPARATE = (
    "Subsets from random_split share one dataset, and so one transform: build the dataset twice, "
    "once with each transform, and take a Subset of each."
)


def check_training(
    split: Split, notes: ProbeResults, variation: Variation, splits: list[Split]
) -> None:
    if variation.picture is None or variation.keys or variation.in_collate:
        return
    proof = f"{count(variation.tried, 'training image')} came out the same in every draw"
    if variation.tried < 2:
        notes.skip(split, "augmentation, as samples load too slowly to draw many")
    elif variation.transforms:
        notes.report(
            "augmentation-missing",
            "warning",
            split.place(),
            f"{proof}, though the dataset holds {', '.join(variation.transforms)}.",
            "Apply the random transforms in __getitem__, after any cache and with no fixed seed. "
            "Setting .transform on a Subset has no effect.",
        )
    elif variation.generators:
        notes.report(
            "augmentation-missing",
            "warning",
            split.place(),
            f"{proof}, though each fetch uses {', '.join(sorted(variation.generators))}.",
            "Don't seed by the index alone in __getitem__: leave seeding to the loader, or add "
            "the epoch.",
        )
    elif built := _unused_transforms(split):
        notes.report(
            "augmentation-missing",
            "warning",
            split.place(),
            f"{proof}. {built[0].where} builds {built[0].name}, which this dataset doesn't apply.",
            SEPARATE if _sharers(split, splits) else "Apply it in __getitem__, for each fetch.",
        )
    elif not _augments_batches(split):
        notes.report(
            "augmentation-missing",
            "note",
            split.place(),
            f"{proof}. That is fine if the training step augments them, or none is wanted.",
            "Add random transforms, such as RandomResizedCrop and RandomHorizontalFlip.",
        )


def _unused_transforms(split: Split) -> list[Statement]:
    """Random transforms that the script builds outside any loop, and applies to no batch."""
    built = [
        step
        for step in split.program.calls(r"\w+")
        if is_random_transform(step.name) and not step.repeats
    ]
    return built if split.program.whole and not _augments_batches(split) else []


def _augments_batches(split: Split) -> bool:
    """Whether a loop, or a model's own method, calls something that holds random transforms."""
    program = split.program
    holders = {
        step.name
        for step in program.assignments(r"\w+")
        if any(map(is_random_transform, step.value.replace("(", ".").replace("[", ".").split(".")))
    }
    dataset_classes = {type(part.value).__name__ for part in walk([split.dataset])}
    return any(
        step.name in holders and step.repeats and step.owner not in dataset_classes
        for step in program.calls(r"\w+")
    )


def check_evaluation(
    split: Split, notes: ProbeResults, variation: Variation, splits: list[Split]
) -> None:
    if not variation.keys:
        if variation.in_collate:
            notes.report(
                "augmented-eval",
                # Masked language models are commonly evaluated with fresh masks.
                "error" if variation.picture else "note",
                f"{split.name}, collate_fn",
                "collate_fn makes different batches of the same samples, so the metric is noisy.",
                "Give evaluation a collate_fn that draws nothing, or seed it for each batch.",
            )
        return
    sharers = _sharers(split, splits)
    if not sharers and (_is_fixed_noise(split, variation) or _is_for_tta(split)):
        return
    cause = f" It holds {', '.join(variation.transforms)}." if variation.transforms else ""
    if sharers:
        cause += f" It shares its dataset with {sharers[0].name}."
    notes.report(
        "augmented-eval",
        "error",
        split.place(),
        f"{len(variation.keys)} of {count(variation.tried, 'evaluation sample')} changed from one "
        f"draw to the next, in {', '.join(map(spelled, sorted(variation.fields)[:3]))}.{cause}",
        SEPARATE if sharers else "Use fixed transforms here, such as Resize and CenterCrop.",
        map(split.identify, variation.keys),
    )


def _is_for_tta(split: Split) -> bool:
    """Whether it is named for test-time augmentation, or has a setting for it that is on."""
    held = attributes(split.dataset)
    on = (name for name, value in held.items() if isinstance(value, int) and value)
    return any(map(_TTA.search, [split.name, type(split.dataset).__name__, *on]))


def _is_fixed_noise(split: Split, variation: Variation) -> bool:
    """People hold a seeded generator so that fresh workers add the same noise each epoch."""
    restarts = split.loader.num_workers > 0 and not split.keeps_workers
    return (
        variation.only_own_generators
        and (restarts or split.is_stokers)
        and not any(holds_generators(part.value) for part in walk(split.dataset))
    )


def _sharers(split: Split, splits: list[Split]) -> list[Split]:
    """Splits of the other sort, training or evaluation, that read the same dataset object."""

    def datasets(of: Split) -> set[int]:
        return {id(p.value) for p in walk([of.dataset]) if p.key in (0, "dataset", "subset")}

    return [o for o in splits if o.trains != split.trains and datasets(o) & datasets(split)]

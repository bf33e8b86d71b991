"""Fetches some samples while watching what they read, and checks their masks and boxes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from os.path import isfile
from typing import Any

from stoker.inspection.generators import reseed
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.spatial import sources
from stoker.integrity.pipeline.spatial.box_checks import BoxCheck, SeenBoxes, seen_boxes
from stoker.integrity.pipeline.spatial.classes import Classes, stored_classes
from stoker.integrity.pipeline.spatial.collated import collated, keeps_targets
from stoker.integrity.pipeline.spatial.fetches import fetch_of, generators_of
from stoker.integrity.pipeline.spatial.inpainting import has_holes, is_written_for_inpainting
from stoker.integrity.pipeline.spatial.levels import Levels, levels_of
from stoker.integrity.pipeline.spatial.masks import MaskCheck, SeenMask, seen_mask
from stoker.integrity.pipeline.spatial.pairs import check_pairs, target_words
from stoker.integrity.pipeline.spatial.targets import names_target, targets_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split


@dataclass
class Survey:
    #: By key, the files that its fetch opened, or that its row names.
    files: dict[Any, list[str]] = field(default_factory=dict)
    levels: list[Levels] = field(default_factory=list)
    #: The same after `collate_fn`, of the samples that it takes alone.
    collated_levels: list[Levels] = field(default_factory=list)
    #: The field of the image or volume.
    image: str | None = None
    #: By field.
    masks: dict[str, list[SeenMask]] = field(default_factory=lambda: defaultdict(list))
    boxes: dict[str, list[SeenBoxes]] = field(default_factory=lambda: defaultdict(list))
    points: set[str] = field(default_factory=set)
    #: Images that are the input's targets, such as depth or a sharp original.
    images: set[str] = field(default_factory=set)
    is_paired: bool | None = None
    #: The fields above are those that `collate_fn` gives. These are their names in the sample.
    is_collated: bool = False
    sample_fields: set[str] = field(default_factory=set)
    is_inpainting: bool = False

    @property
    def checks(self) -> list[str]:
        ran = {"paired names": self.is_paired is not None, "masks": self.masks, "boxes": self.boxes}
        return [what for what, has_run in ran.items() if has_run]

    @property
    def target_fields(self) -> list[str]:
        return [*self.masks, *self.boxes, *sorted(self.points), *sorted(self.images)]


def check_targets(split: Split, notes: ProbeResults, keys: list[Any]) -> Survey:
    """`keys` are known to load."""
    survey, total = Survey(is_inpainting=is_written_for_inpainting(split.program)), 0
    named: list[list[str]] = []
    for key, sample, read in _watched_samples(split, keys):
        survey.is_collated = survey.is_collated if total else keeps_targets(split, sample)
        total += 1
        read.sort(key=target_words)
        held = [] if split.is_stream else sources.held_for(split.dataset, key)
        named += filter(None, [_paths(read) or sorted(_paths(held), key=target_words)])
        if split.is_stream:  # What it reads may belong to any sample in its buffer.
            read = []
        elif files := _paths(read) or sorted(_paths(_existing(held)), key=target_words):
            survey.files[key if isinstance(key, int | str) else repr(key)] = files
        _add(split, survey, key, sample, read, held)
    if len(survey.files) < limits.NEARLY_ALL * total:  # They were opened once, for all samples.
        survey.files = {}
    least = limits.NEARLY_ALL * len(survey.levels)
    survey.masks = {path: seen for path, seen in survey.masks.items() if len(seen) >= least}
    survey.images -= survey.masks.keys()
    if survey.is_inpainting:
        survey.masks = {}
    has_targets = bool(survey.masks or survey.boxes or any(map(names_target, survey.images)))
    has_pairs = sum(len(paths) > 1 for paths in named) > total / 2
    if has_pairs and not survey.is_inpainting and _opens_the_same_files(split, keys):
        survey.is_paired = check_pairs(split, notes, named, has_targets)
    # An image with no name is a target if it has a file of its own, and otherwise another view.
    if has_targets or not survey.is_paired:
        survey.images = set(filter(names_target, survey.images))
    _check_each_field(split, notes, survey)
    survey.boxes = dict(survey.boxes)
    return survey


def _paths(read: list[Any]) -> list[str]:
    return [source for source in read if isinstance(source, str)]


def _opens_the_same_files(split: Split, keys: list[Any]) -> bool:
    """A background or a mask that is picked at random is not meant to be a pair."""
    generators = generators_of(split)

    def opened(key: Any, seed: int) -> set[Any]:
        fetch = fetch_of(split, key, generators)
        for generator in generators:
            reseed(generator, seed)
        return set(sources.watched(fetch)[1])

    reads = ((opened(key, 2 * n), opened(key, 2 * n + 1)) for n, key in enumerate(keys[:2]))
    # A stream may draw its next pair as a whole.
    return all(a == b or (split.is_stream and a.isdisjoint(b)) for a, b in reads)


def _watched_samples(split: Split, keys: list[Any]) -> Iterator[tuple[Any, Any, list[Any]]]:
    clock = ProbeDeadline(split.seconds)
    stream = iter(split.dataset if split.is_stream else ())
    for number, key in enumerate(islice(keys, limits.MAX_WATCHED), 1):
        fetch = partial(next, stream, None) if split.is_stream else fetch_of(split, key, ())
        yield key, *sources.watched(fetch)
        if clock.is_up() and number >= limits.MIN_WATCHED:
            return


def _add(
    split: Split, survey: Survey, key: Any, sample: Any, read: list[Any], held: list[Any]
) -> None:
    if not (targets := targets_of(sample)):
        return
    pictures = (sources.opened(source) for source in read[: limits.MAX_SOURCES])
    picture = next(filter(None, pictures), None)
    size = picture.size if picture else None
    survey.image = targets.path
    survey.levels.append(levels_of(targets, picture))
    batch = collated(split, sample) if split.own_collate else sample
    after = targets_of(batch) if split.own_collate else targets
    if after and after.is_picture == targets.is_picture:
        own = survey.levels[-1] if after is targets else levels_of(after, picture)
        survey.collated_levels.append(own)
    if survey.is_collated:
        survey.sample_fields.update(targets.masks, targets.boxes, targets.points)
        if not after:
            return
        sample, targets = batch, after
    survey.is_inpainting = survey.is_inpainting or has_holes(targets)
    stored = (_stored_mask(read) or _stored_mask(_existing(held))) if targets.masks else None
    for path, mask in targets.masks.items():
        survey.masks[path].append(seen_mask(key, mask, targets.image, stored))
    for path in targets.boxes:
        survey.boxes[path].append(seen_boxes(key, path, targets, fields_of(sample), size))
    survey.points.update(targets.points)
    survey.images.update(targets.images)


def _existing(held: list[Any]) -> list[Any]:
    return [source for source in held if not isinstance(source, str) or isfile(source)]


def _stored_mask(read: list[Any]) -> Classes | None:
    """Several maps may be drawn into one, each as a class of its own. Then none is the source."""
    if len(read) == 1 and not target_words(read[0]):  # It is the image.
        return None
    maps = list(filter(None, map(stored_classes, sources.decoded(read))))
    maps = [each for each in maps if not each.in_colours] or maps
    if len(maps) == 2 and len(read) == 2:  # The image is flat too.
        return replace(maps[1], values=maps[0].values | maps[1].values)
    return maps[0] if len(maps) == 1 else None


def _check_each_field(split: Split, notes: ProbeResults, survey: Survey) -> None:
    # A sample of several crops has the same fault in each.
    for path, masks in survey.masks.items():
        if not notes.has("bad-targets"):
            MaskCheck(split, notes, path, masks).run()
    found = [ProbeResults() for _ in survey.boxes]
    for own, (path, boxes) in zip(found, survey.boxes.items(), strict=True):
        BoxCheck(split, path, boxes).run(own)
    # Beside right boxes, wrong ones are the stored annotations, passed along.
    if found and all(own.findings for own in found):
        notes.findings += found[0].findings

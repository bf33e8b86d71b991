"""Fetches some samples while watching what they read, and checks their masks and boxes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.spatial import sources
from stoker.integrity.pipeline.spatial.box_checks import BoxCheck, SeenBoxes, seen_boxes
from stoker.integrity.pipeline.spatial.classes import Classes, stored_classes
from stoker.integrity.pipeline.spatial.levels import Levels, levels_of
from stoker.integrity.pipeline.spatial.masks import MaskCheck, SeenMask, seen_mask
from stoker.integrity.pipeline.spatial.pairs import check_pairs, target_words
from stoker.integrity.pipeline.spatial.targets import Targets, names_target, targets_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split


@dataclass
class Survey:
    #: By key, the files that its fetch opened, or that its row names.
    files: dict[Any, list[str]] = field(default_factory=dict)
    levels: list[Levels] = field(default_factory=list)
    #: The field of the image or volume.
    image: str | None = None
    #: By field.
    masks: dict[str, list[SeenMask]] = field(default_factory=lambda: defaultdict(list))
    boxes: dict[str, list[SeenBoxes]] = field(default_factory=lambda: defaultdict(list))
    points: set[str] = field(default_factory=set)
    #: Images that are the input's targets, such as depth or a sharp original.
    images: set[str] = field(default_factory=set)
    is_paired: bool | None = None

    @property
    def checks(self) -> list[str]:
        ran = {"paired names": self.is_paired is not None, "masks": self.masks, "boxes": self.boxes}
        return [what for what, has_run in ran.items() if has_run]

    @property
    def target_fields(self) -> list[str]:
        return [*self.masks, *self.boxes, *sorted(self.points), *sorted(self.images)]


def check_targets(split: Split, notes: ProbeResults, keys: list[Any]) -> Survey:
    """`keys` are known to load."""
    survey, total = Survey(), 0
    for key, sample, read in _watched_samples(split, keys):
        total += 1
        read.sort(key=target_words)
        held = [] if split.is_stream else sources.held_for(split.dataset, key)
        if files := _paths(read) or sorted(_paths(held), key=target_words):
            survey.files[key if isinstance(key, int | str) else repr(key)] = files
        if targets := targets_of(sample):
            _add(survey, key, sample, targets, read, held)
    if len(survey.files) < limits.NEARLY_ALL * total:  # They were opened once, for all samples.
        survey.files = {}
    least = limits.NEARLY_ALL * len(survey.levels)
    survey.masks = {path: seen for path, seen in survey.masks.items() if len(seen) >= least}
    survey.images -= survey.masks.keys()
    has_targets = bool(survey.masks or survey.boxes or any(map(names_target, survey.images)))
    if survey.files and _opens_the_same_files(split, keys):
        survey.is_paired = check_pairs(split, notes, list(survey.files.values()), has_targets)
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
    fetches = (partial(split.dataset.__getitem__, key) for key in keys[:2])
    return all(sources.watched(fetch)[1] == sources.watched(fetch)[1] for fetch in fetches)


def _watched_samples(split: Split, keys: list[Any]) -> Iterator[tuple[Any, Any, list[Any]]]:
    clock = ProbeDeadline(split.seconds)
    # What a stream reads may belong to any sample in its buffer.
    samples = (
        ((place, sample, []) for place, sample in enumerate(split.dataset))
        if split.is_stream
        else ((key, *sources.watched(partial(split.dataset.__getitem__, key))) for key in keys)
    )
    for number, sample in enumerate(islice(samples, limits.MAX_WATCHED), 1):
        yield sample
        if clock.is_up() and number >= limits.MIN_WATCHED:
            return


def _add(
    survey: Survey, key: Any, sample: Any, targets: Targets, read: list[Any], held: list[Any]
) -> None:
    pictures = (sources.opened(source) for source in read[: limits.MAX_SOURCES])
    picture = next(filter(None, pictures), None)
    size = picture.size if picture else None
    survey.image = targets.path
    survey.levels.append(levels_of(targets, picture))
    stored = (_stored_mask(read) or _stored_mask(held)) if targets.masks else None
    for path, mask in targets.masks.items():
        survey.masks[path].append(seen_mask(key, mask, targets.image, stored))
    for path in targets.boxes:
        survey.boxes[path].append(seen_boxes(key, path, targets, fields_of(sample), size))
    survey.points.update(targets.points)
    survey.images.update(targets.images)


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

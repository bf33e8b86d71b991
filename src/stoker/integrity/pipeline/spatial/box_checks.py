"""Boxes against the images that the model gets with them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.findings import Severity
from stoker.integrity import boxes
from stoker.integrity.boxes import Convention
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.samples import Fields, spelled
from stoker.integrity.pipeline.spatial.targets import Boxes, Targets
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

XYXY = Convention("xyxy")
#: torchvision's detectors, which take x1, y1, x2, y2 in pixels.
_DETECTORS = r"torchvision\.models\.detection\..*"
#: An evaluation that is given these scales its predictions, and not the boxes.
_ORIGINAL_SIZE = re.compile(r"ori\w*_(size|shape)|scale|ratio", re.I)


@dataclass(frozen=True)
class SeenBoxes:
    key: Any
    boxes: Boxes
    size: tuple[int, int]
    #: The width and height of the image's file.
    stored_size: tuple[int, int] | None
    #: The classes beside them, under torchvision's name.
    labels: np.ndarray | None
    has_original_size: bool
    #: The image's last row or column is one colour.
    is_padded: bool


def seen_boxes(
    key: Any, path: str, targets: Targets, fields: Fields, stored_size: tuple[int, int] | None
) -> SeenBoxes:
    image, beside = targets.image, path.replace("'boxes'", "'labels'")
    return SeenBoxes(
        key,
        targets.boxes[path],
        targets.size,
        stored_size,
        fields.get(beside) if beside != path else None,
        any(map(_ORIGINAL_SIZE.search, fields)),
        any(not np.ptp(edge, axis=-1).any() for edge in (image[..., -1, :], image[..., -1])),
    )


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


class BoxCheck:
    """Of one field."""

    def __init__(self, split: Split, path: str, seen: list[SeenBoxes]) -> None:
        self.split, self.path = split, path
        self.seen = [each for each in seen if len(each.boxes.rows)]
        counts = [len(each.boxes.rows) for each in self.seen]
        self.owners = np.repeat(np.arange(len(counts)), counts)
        self.sizes = np.reshape([each.size for each in self.seen], (-1, 2))[self.owners]
        rows = np.concatenate([each.boxes.rows for each in self.seen] or [np.zeros((0, 4))])
        # A fifth number is the class, which comes first or last.
        is_first = rows.shape[1] > 4 and _are_whole(rows[:, 0]) and not _are_whole(rows[:, -1])
        ends = (slice(1, 5), slice(4)) if is_first else (slice(4), slice(-4, None))
        self.columns = min(ends, key=lambda end: boxes.best_fit(rows[:, end], self.sizes)[1])
        self.rows = rows[:, self.columns]
        self.has_detector = split.program.has_model(_DETECTORS)
        self.stated = self._stated()
        self.convention = self.stated or self._likeliest()

    def _stated(self) -> Convention | None:
        if not self.seen:
            return None
        if self.has_detector and not self.split.program.step_has("convert|xyxy"):
            return XYXY
        first = self.seen[0]
        if np.abs(self.rows).max() <= 2:  # DETR has torchvision's names, and shares of the sides.
            return None
        return first.boxes.stated or (XYXY if first.labels is not None else None)

    def _likeliest(self) -> Convention:
        """Corners, if they are nearly always in order: widths and heights would not be."""
        best, wrong = boxes.best_fit(self.rows, self.sizes)
        is_ordered = (self.rows[:, 2:] >= self.rows[:, :2]).all(1)
        if wrong and np.mean(is_ordered) > 0.9 and not best.normalised:
            return XYXY
        return best

    def corners(self, each: Boxes, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """One sample's boxes in pixels, and which of them are wrong."""
        rows = each.rows[:, self.columns].reshape(-1, 4)
        found = boxes.faults(rows, size, self.convention)
        return boxes.corners(rows, size, self.convention), found.wrong

    def run(self, notes: ProbeResults) -> None:
        if not self.seen or (self.split.evaluates and self.seen[0].has_original_size):
            return
        found = boxes.faults(self.rows, self.sizes, self.convention)
        if found.wrong.any():
            self._report_wrong(notes, found)
        elif self._stay_in_stored_size():
            what = "all lie within the size of the image's file, though the image was enlarged"
            fix = "Scale the boxes by the same factors as the image."
            self._report(notes, "warning", ~found.wrong, what, fix)
        zeros = [each.labels is not None and bool(np.any(each.labels == 0)) for each in self.seen]
        if any(zeros) and self.split.program.has_model(_DETECTORS + "(RCNN|SSD)"):
            what = "are in images that use label 0, which this detector keeps for the background"
            fix = "Number the classes from 1, and count the background in num_classes."
            self._report(notes, "error", np.array(zeros)[self.owners], what, fix)

    def _report_wrong(self, notes: ProbeResults, found: boxes.BoxFaults) -> None:
        is_common = np.mean(found.wrong) >= boxes.WRONG_SHARE
        if not self.stated and "box" not in self.path.lower() and not self._could_be_boxes():
            return
        first = int(np.argmax(found.wrong))
        example = (
            f"One is {np.round(self.rows[first], 2).tolist()}, in an image of "
            f"{self.sizes[first, 0]}x{self.sizes[first, 1]}"
        )
        if other := self.stated and boxes.other_convention(self.rows, self.sizes, self.stated):
            if self.split.program.step_has("box_convert|xywh"):
                return
            what = f"are wrong as {self.stated}, and right as {other}. {example}"
            fix = f"Convert the boxes to {self.stated}, as torchvision.ops.box_convert does."
        elif found.outside.sum() >= found.empty.sum():
            what = f"reach outside their image, read as {self.convention}. {example}"
            fix = "Resize, crop and flip the boxes with the image, and clip them to it."
        else:
            what = f"have no area, read as {self.convention}. {example}"
            fix = "Drop boxes that a crop has emptied, and swap x1 with x2 when you flip."
        self._report(notes, "error" if is_common else "warning", found.wrong, what, fix)

    def _could_be_boxes(self) -> bool:
        """For rows of four numbers that have no name."""
        is_ordered = (self.rows[:, 2:] > self.rows[:, :2]).any(1)
        return bool(np.mean(is_ordered) > 0.9 and np.median(self.rows) > 2)

    def _stay_in_stored_size(self) -> bool:
        if len(self.rows) < limits.MIN_UNSCALED_BOXES or self.convention.normalised:
            return False
        if any(each.stored_size is None for each in self.seen):
            return False
        stored = np.array([each.stored_size for each in self.seen])[self.owners]
        points = boxes.corners(self.rows, self.sizes, self.convention)
        centres = (points[:, :2] + points[:, 2:]) / 2 / self.sizes
        enlarged = np.median(self.sizes / stored, axis=0) >= limits.ENLARGED
        return bool(
            np.mean([each.is_padded for each in self.seen]) < 0.5
            and not boxes.faults(points, stored, XYXY).wrong.any()
            and (enlarged & (centres.mean(0) < limits.OFF_CENTRE)).any()
        )

    def _report(
        self, notes: ProbeResults, severity: Severity, bad: np.ndarray, what: str, fix: str
    ) -> None:
        total = count(len(self.rows), "box", "boxes")
        notes.report(
            "bad-targets",
            severity,
            self.split.place(),
            f"{int(bad.sum()):,} of {total} in {spelled(self.path)} {what}.",
            fix,
            (self.split.identify(self.seen[n].key) for n in np.unique(self.owners[bad])),
        )

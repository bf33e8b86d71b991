"""Tells a sample's image from its masks, boxes and points, by their names, types and contents."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.integrity.boxes import Convention
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.images import NOT_PICTURES, as_channels, picture_field, planes
from stoker.integrity.pipeline.samples import Fields, fields_of, leaves_of

_MASK = re.compile(r"mask|label|seg|target|annot|(?<![a-z])(gt|y)(?![a-z])", re.I)
_DENSE = re.compile(
    r"target|label|depth|disp|normal|clean|sharp|(?<![a-z])(gt|hr|y)(?![a-z])", re.I
)
_BOXES = re.compile(r"box", re.I)
_BESIDE_BOXES = re.compile(r"label|class|mask|weight|score|_id|mode|delta|offset|target", re.I)
_POINTS = re.compile(r"keypoint|landmark|kpts|joints", re.I)
#: What is not meant to line up with the image as the model gets it.
_APART = re.compile(
    r"attention|attn|pad|pixel_mask|valid|bool_masked|orig|(?<![a-z])(ori|raw)_|meta|3d|world", re.I
)
_LAST_POSITIONS = re.compile(r"(\[\d+\])+$")
_POSITION = re.compile(r"(?<=\])\[\d+\](?=\[')")


@dataclass
class Boxes:
    #: Four numbers in a row, or five with the class first or last.
    rows: np.ndarray
    #: What the boxes' own type says.
    stated: Convention | None = None


@dataclass
class Targets:
    """Each dictionary is by field. Fields that differ only in a list position are joined."""

    path: str
    #: As `planes` gives it. So are `masks` and `images`.
    image: np.ndarray
    is_picture: bool
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    boxes: dict[str, Boxes] = field(default_factory=dict)
    points: dict[str, np.ndarray] = field(default_factory=dict)
    #: Further images: targets such as depth, or other views of the same one.
    images: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[-1], self.image.shape[-2]

    @property
    def has_any(self) -> bool:
        return bool(self.masks or self.boxes or self.points or any(map(names_target, self.images)))


def is_flat(array: np.ndarray) -> bool:
    """Whether most pixels equal the next, as in a map of classes."""
    return bool(np.mean(array[..., 1:] == array[..., :-1]) >= limits.FLAT_SHARE)


def names_target(path: str) -> bool:
    return bool(_DENSE.search(path))


def names_mask(path: str) -> bool:
    return bool(_MASK.search(path))


def joined(path: str) -> str:
    """`[1][0]['bbox'][2]` as `[1][i]['bbox']`. A path with no name in it stays as it is."""
    named = _LAST_POSITIONS.sub("", path)
    return _POSITION.sub("[i]", named) if named else path


def targets_of(sample: Any) -> Targets | None:
    """None if the sample has no image or volume."""
    fields = _prepared(fields_of(sample))
    if (path := _input_field(fields)) is None:
        return None
    may_have_boxes = as_channels(fields[path]) is not None
    image: Any = planes(fields.pop(path))
    found = Targets(path, image, image.dtype.kind in "uf" and image.shape[:-2] in ((), (3,), (4,)))
    numbers = defaultdict(list)
    for name, value in fields.items():
        if not isinstance(value, np.ndarray) or _APART.search(name) or value.dtype.kind == "c":
            continue
        if (array := planes(value)) is not None:
            _add_dense(found, name, array)
        elif _are_coordinates(name, value, may_have_boxes) and "['input_ids']" not in fields:
            # Models of documents take boxes from 0 to 1000, whatever the image's size.
            numbers[joined(name)].append(value)
    stated = {joined(name): _stated(leaf) for name, leaf in leaves_of(sample)} if numbers else {}
    for name, values in numbers.items():
        _add_coordinates(found, name, values, stated.get(name))
    return found


def _prepared(fields: Fields) -> Fields:
    """Without the raw columns that a Hugging Face transform leaves before what it adds."""
    paths = list(fields)
    start = paths.index("['pixel_values']") if "['pixel_values']" in paths else 0
    has_raw = any(as_channels(fields[path]) is not None for path in paths[:start])
    return {path: fields[path] for path in paths[start:]} if has_raw else fields


def _input_field(fields: Fields) -> str | None:
    dense = (
        path
        for path, value in fields.items()
        if not (NOT_PICTURES.search(path) or _APART.search(path) or names_mask(path))
        if planes(value) is not None and value.dtype not in (bool, np.int64)
    )
    return next(dense, None) or picture_field(fields)


def _add_dense(found: Targets, path: str, array: np.ndarray) -> None:
    same_size = array.shape[-2:] == found.image.shape[-2:]
    if not same_size and found.image.ndim == 2 and min(found.size) < limits.MIN_GREY_SIDE:
        return  # A window of a series, with the window that follows it.
    if not _has_its_shape(array, found) and not re.search("mask|seg", path, re.I):
        return  # Rows of tokens, or a grid of anchors.
    whole = array.dtype.kind in "bi"
    if whole or (is_flat(array) and _is_mask(path, array, found.image)):
        found.masks[path] = array
    else:
        found.images[path] = array


def _has_its_shape(array: np.ndarray, found: Targets) -> bool:
    """At any scale, and perhaps with its sides swapped."""
    own, images = (max(sides) / min(sides) for sides in (array.shape[-2:], found.size))
    return abs(own / images - 1) < 0.1


def _is_mask(path: str, array: np.ndarray, image: np.ndarray) -> bool:
    if names_mask(path):
        return True
    if names_target(path) or (
        array.ndim > 2 and array.shape[0] == 3 and array.dtype == image.dtype
    ):
        return False
    # A digit on a black ground is flat too, and so is a second view of it.
    return not is_flat(image) or len(np.unique(array)) * 4 < len(np.unique(image))


def _are_coordinates(path: str, value: np.ndarray, is_picture: bool) -> bool:
    if _LAST_POSITIONS.sub("", path):
        return bool(_BOXES.search(path) or _POINTS.search(path))
    return is_picture and value.ndim == 2 and value.shape[1] == 4


def _are_on_image(points: np.ndarray, size: tuple[int, int]) -> bool:
    """Points in space have a depth where these have a visibility, and are centred on the body."""
    has_depth = not np.isin(points[:, 2:], (0, 1, 2)).all()
    inside = (points[:, :2] >= -1) & (points[:, :2] <= size)
    return bool(not has_depth and len(points) and np.mean(inside) > 0.7)


def _stated(leaf: Any) -> Convention | None:
    order = getattr(leaf, "format", None) if type(leaf).__name__ == "BoundingBoxes" else None
    name = getattr(order, "name", "").lower()
    return Convention(name) if name in ("xyxy", "xywh", "cxcywh") else None


def _add_coordinates(
    found: Targets, path: str, values: list[np.ndarray], stated: Convention | None
) -> None:
    widths = {value.shape[-1] if value.ndim else 0 for value in values if value.size} or {4}
    rows = np.concatenate([value.ravel() for value in values]).astype(np.float64)
    width = widths.pop()
    if widths:
        return
    if _POINTS.search(path):
        if width in (2, 3) and _are_on_image(rows.reshape(-1, width), found.size):
            found.points[path] = rows.reshape(-1, width)[:, :2]
    elif not _BESIDE_BOXES.search(path.rpartition("[")[2]) and (
        width in (4, 5) or (not width and len(rows) % 4 == 0)
    ):
        rows = rows.reshape(-1, width or 4)
        is_padding = (rows == rows[:, :1]).all(1) & (rows[:, 0] <= 0)
        found.boxes[path] = Boxes(rows[~is_padding], stated)

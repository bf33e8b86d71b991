"""What is kept of the samples that were fetched, for the checks that follow."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.images import picture_field, planes
from stoker.integrity.pipeline.label_fields import LABEL_NAME, is_null, label_field
from stoker.integrity.pipeline.samples import Fields, digest


@dataclass
class FetchedSamples:
    """By key, in the order of fetching. A stream's keys are its samples' positions."""

    keys: list[Any] = field(default_factory=list)
    labels: dict[Any, int] = field(default_factory=dict)
    #: Of each sample's largest field, where that is large enough to tell samples apart.
    digests: dict[Any, int] = field(default_factory=dict)
    has_pictures: bool = False
    #: Some array has a height and a width.
    has_planes: bool = False
    #: Some array is an image or a long run of floats. Any text beside it is then a caption.
    has_signal: bool = False
    #: Of the largest sample's arrays.
    sample_bytes: int = 0
    #: Every field, those that hold numbers, and those taken for the picture or the label.
    fields: dict[str, None] = field(default_factory=dict)
    numeric_fields: set[str] = field(default_factory=set)
    known_fields: set[str] = field(default_factory=set)
    #: The samples' first arrays, stacked, if they are rows or windows of one shape.
    inputs: np.ndarray | None = None
    input_keys: list[Any] = field(default_factory=list)
    _unstacked: list[np.ndarray] = field(default_factory=list)

    def add(self, key: Any, fields: Fields) -> None:
        arrays = {path: value for path, value in fields.items() if isinstance(value, np.ndarray)}
        self.keys.append(key)
        self.sample_bytes = max(self.sample_bytes, sum(a.nbytes for a in arrays.values()))
        if not fields.keys() <= self.fields.keys():
            self.fields |= dict.fromkeys(fields)
            self.numeric_fields |= arrays.keys()
            self.known_fields.update(filter(None, [picture_field(fields)]))
            self.has_planes |= any(planes(value) is not None for value in arrays.values())
            floats = (value.size for value in arrays.values() if value.dtype.kind == "f")
            self.has_signal |= self.has_planes or max(floats, default=0) > limits.SIGNAL_FLOATS
        if not isinstance(key, int | str):
            key = repr(key)
        if (label := label_field(fields)) is not None and not is_null(fields[label]):
            self.labels[key] = int(fields[label].item())
            self.known_fields.add(label)
        if (content := content_of(fields)) is not None:
            self.digests[key] = content
        inputs = (a for path, a in arrays.items() if a.size > 1 and not LABEL_NAME.search(path))
        if (first := next(inputs, None)) is not None:
            self._add_input(key, first.squeeze())

    def _add_input(self, key: Any, array: np.ndarray) -> None:
        fits = (len(self.input_keys) + 1) * array.nbytes <= limits.INPUT_BYTES
        if fits and array.ndim <= 2 and array.dtype.kind in "fiu":
            self.input_keys.append(key)
            self._unstacked.append(array.copy())

    def finish(self) -> None:
        rows, self._unstacked = self._unstacked, []
        if len({(row.shape, row.dtype) for row in rows}) != 1:
            return
        self.inputs = np.stack(rows)
        if not self.digests and _are_telling(self.inputs):
            pairs = zip(self.input_keys, rows, strict=True)
            self.digests = {key: digest(row) for key, row in pairs if np.ptp(row)}


def _are_telling(rows: np.ndarray) -> bool:
    """Even short rows tell samples apart, if one of their features is continuous."""
    if rows.dtype.kind != "f" or rows.ndim != 2 or not limits.MIN_FEATURES <= rows.shape[1] < 16:
        return False
    return max(len(np.unique(column)) for column in rows.T) > 0.6 * len(rows)


def content_of(fields: Fields) -> int | None:
    """A digest of the largest field, if that is large and varied enough to tell samples apart."""

    def size(value: Any) -> int:
        return value.nbytes if isinstance(value, np.ndarray) else len(value or "")

    largest = max(fields.values(), key=size, default=None)
    if size(largest) < limits.DISTINCT_BYTES:
        return None
    if (
        isinstance(largest, np.ndarray)
        and len(np.unique(largest.ravel()[:: 1 + largest.size // 512])) < 4
    ):
        return None
    # Two graphs may have the same nodes, or the same edges.
    edges = [value for path, value in fields.items() if "edge_" in path]
    return digest(largest, *edges, *[fields.get("['x']")] * bool(edges))

"""One array of an HDF5, MATLAB or .npz file, described but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.storage.formats.base import ColumnPiece
from stoker.storage.samples.structure import Leaf


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its rows, as a column of this name.
    column: Callable[[str], tuple[Leaf, ColumnPiece]]
    #: All of it.
    value: Callable[[], Any]
    attributes: Callable[[], dict[str, Any]] = dict
    #: The same with its rows along the last axis, in a format that has both conventions.
    by_last_axis: "StoredArray | None" = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def ends(self) -> list[int]:
        """The lengths that it may have as a column."""
        return [array.rows for array in (self, self.by_last_axis) if array]

    @property
    def is_colour_image(self) -> bool:
        is_shaped = len(self.shape) == 3 and self.shape[2] in (3, 4) and min(self.shape[:2]) > 1
        return is_shaped and self.dtype == np.uint8


Arrays = dict[str, StoredArray]

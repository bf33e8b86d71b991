"""The files in Hugging Face's Image columns."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MASK_COLUMN = re.compile(r"mask|annot|label|seg|depth|target", re.IGNORECASE)
#: With such a column, one image may rightly be in several rows.
_TEXT_COLUMN = re.compile(r"question|caption|text|prompt|conversation|message", re.IGNORECASE)


def file_in(value: Any, folders: Sequence[Path] = ()) -> bytes | str | None:
    """Hugging Face stores a file's bytes, or else its path."""
    if not isinstance(value, dict):
        return value
    if value.get("bytes") is not None or not (path := value.get("path")):
        return value.get("bytes")
    return str(next(filter(Path.is_file, (folder / path for folder in folders)), path))


class HubImages:
    """Gives a row's bytes or path, without the dataset's own decoding and transforms."""

    def __init__(self, dataset: Any, column: str) -> None:
        undecoded = type(dataset.features[column])(decode=False)
        self._rows = (
            dataset.with_format(None).select_columns([column]).cast_column(column, undecoded)
        )
        self._column = column

    def __getitem__(self, row: int) -> bytes | str | None:
        return file_in(self._rows[row][self._column])


def hub_images(dataset: Any) -> HubImages | None:
    """None unless it is such a dataset, with one image in each row besides any masks."""
    library = sys.modules.get("datasets")
    if type(dataset) is not getattr(library, "Dataset", None):
        return None
    names = [name for name, kind in dataset.features.items() if type(kind).__name__ == "Image"]
    names = [name for name in names if not MASK_COLUMN.search(name)]
    has_text = any(map(_TEXT_COLUMN.search, dataset.features))
    return HubImages(dataset, names[0]) if len(names) == 1 and not has_text else None

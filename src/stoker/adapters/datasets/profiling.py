"""Hugging Face's datasets, as the profiler sees it."""

from types import FrameType
from typing import Any

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Step

_FORMATTERS = ("Python", "Torch", "Numpy", "Custom")
_FORMATTING = r"^datasets/formatting/.*Formatter\.format_(row|batch)"
#: In a wider table, later columns are not looked at.
MAX_COLUMNS = 64


def _largest_list(frame: FrameType) -> str:
    """The column of lists that has most bytes, with the depth of its lists: `'frames' (4 deep)`."""
    table = frame.f_locals.get("pa_table")
    if table is None:
        return ""
    fields = [table.schema.field(n) for n in range(min(table.num_columns, MAX_COLUMNS))]
    lists = [
        (table.column(n).nbytes, f.name, depth)
        for n, f in enumerate(fields)
        if (depth := _depth(f.type))
    ]
    if not lists:
        return ""
    _, name, depth = max(lists)
    return f"{name!r} ({'nested ' * (depth > 1)}lists)"


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if type(kind).__name__.endswith("ListType") else 0


class Profiling(Adapter):
    roles = {"decode": r"features/(image|audio|video|pdf)\.py"}
    notes = {
        f"{kind}Formatter.format_{part}": _largest_list
        for kind in _FORMATTERS
        for part in ("row", "batch")
    }
    steps = (
        Step(rf"{_FORMATTING} .", "code", "column {}"),
        Step(_FORMATTING, "code", "formatting rows"),
        Step(r"^datasets/formatting/.*:query_table", "code", "gathering rows"),
        Step(r"^datasets/.*:BufferShuffledExamplesIterable\.", "code", "shuffle()"),
        Step(r"^datasets/.*:FilteredExamplesIterable\.", "code", "filter()"),
        Step(r"^datasets/.*:MappedExamplesIterable\.", "code", "map()"),
        Step(r"^datasets/packaged_modules/|:(Arrow)?ExamplesIterable\.", "read", "reading"),
    )
    hints = (
        Hint(
            r"^datasets/formatting/(torch|np)_formatter.*nested lists",
            "Store the column as arrays, with dataset.cast_column(name, "
            "datasets.Array2D(shape, dtype)) (up to Array5D), or as raw bytes.",
            stage="column",
        ),
        Hint(
            r"^datasets/.*PythonFormatter.*nested lists",
            'Each number becomes a Python object. Use dataset.with_format("numpy"), and store the '
            "column as datasets.Array2D(shape, dtype) (up to Array5D).",
            stage="column",
        ),
        Hint(
            r"^datasets/.*PythonFormatter.*\(lists",
            'Each number becomes a Python object. Use dataset.with_format("numpy").',
            stage="column",
        ),
        Hint(
            r"^datasets/.*:BufferShuffledExamplesIterable\._iter_arrow$",
            "The shuffle buffer copies whole rows. Drop the columns that you don't use before it, "
            "with select_columns(), or shuffle the table once and save it.",
            stage="shuffle()",
        ),
        Hint(
            r"^datasets/.*:_query_table_with_indices_mapping",
            "After shuffle(), select() or filter(), each row is looked up. Call "
            "dataset.flatten_indices() once.",
        ),
    )
    advice = {
        "idle-workers": (
            "Use to_iterable_dataset(num_shards=...), or save the data as that many files."
        ),
    }

    def shards_of(self, value: Any) -> int | None:
        return int(value.num_shards) if type(value).__name__ == "IterableDataset" else None

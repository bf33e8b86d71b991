"""Reads a Dataset's rows straight from its Arrow table, which never changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from stoker.adapters.base import Source
from stoker.adapters.base.batching import FEATURES
from stoker.adapters.datasets.formats import converter
from stoker.columns.features import Features, samples_of
from stoker.columns.guards import Guards
from stoker.columns.values import within
from stoker.fallback import need
from stoker.reading import Rows

#: Rows are taken from each record batch at once if each has this many, and else cut out singly.
ROWS_A_TAKE = 12
#: The order of a shuffled or filtered set is joined into one array up to this many rows.
JOINED_INDICES = 4_000_000
_STATE = "_data _indices _format_type _format_kwargs _format_columns _output_all_columns _info"


def source(dataset: Any, guards: Guards) -> Source:
    guards.require(dataset, "datasets.arrow_dataset.Dataset", "__getitem__ __getitems__ _getitem")
    data, indices, style, options, chosen, has_all, info = guards.attributes(dataset, _STATE)
    need(style != "custom", "the Dataset has a transform")
    if style == "torch":
        guards.default_tensors()
    need(not guards.equal(lambda: bool(options)), "the Dataset's format has options")
    formatted = guards.equal(lambda: None if chosen is None else tuple(chosen))
    styles = {name: style for name in data.column_names if formatted is None or name in formatted}
    if has_all:
        styles |= {name: None for name in data.column_names if name not in styles}
    need(styles, "the Dataset has no columns")
    decodes = guards.attribute(info, "features")._column_requires_decoding
    for name in styles:
        need(not decodes[name], f"the Dataset decodes its column {name!r}")
    schema = data.schema
    converters = [converter(schema.field(name), own) for name, own in styles.items()]
    take, rows_of = _taker(data, list(styles)), _positions(indices)

    def read(rows: Rows) -> Features:
        columns = zip(styles, converters, take(rows_of(rows)), strict=True)
        return {name: convert(column) for name, convert, column in columns}

    outline = repr([(name, own, schema.field(name).type) for name, own in styles.items()])
    samples = samples_of if style else None  # Arrow itself is as quick to make Python's lists.
    return Source(FEATURES, read, dataset.__getitems__, "the Arrow table", outline, samples)


def _positions(indices: Any) -> Callable[[Rows], Rows]:
    """Where a shuffled, filtered or selected set has its rows in the table."""
    if indices is None:
        return lambda rows: rows
    if indices.num_rows <= JOINED_INDICES:
        order = indices.column(0).to_numpy()
        return lambda rows: order[rows].astype(np.int64)
    take = _taker(indices, indices.column_names[:1])
    return lambda rows: take(rows)[0].to_numpy().astype(np.int64)


def _taker(table: Any, names: list[str]) -> Callable[[Rows], list[Any]]:
    """Gives some rows as an array for each column. `Table.take` would join whole columns first."""
    batches, starts, length = table._batches, table._offsets, table.num_rows

    def take(rows: Rows) -> list[Any]:
        owners = starts.searchsorted(within(rows, length), "right") - 1
        inner, numbers = rows - starts[owners], owners.tolist()
        if len(distinct := set(numbers)) * ROWS_A_TAKE > len(rows):
            pieces = [
                batches[n].slice(at, 1) for n, at in zip(numbers, inner.tolist(), strict=True)
            ]
            return _joined(pieces, names).columns
        pieces = [batches[n].select(names).take(inner[owners == n]) for n in sorted(distinct)]
        if len(pieces) == 1:
            return pieces[0].columns
        return _joined(pieces, names).take(owners.argsort(kind="stable").argsort()).columns

    return take


def _joined(pieces: list[Any], names: list[str]) -> Any:
    (batch,) = pa.Table.from_batches(pieces).select(names).combine_chunks().to_batches()
    return batch

"""Reads JSON and Parquet into records: one dict for each row."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stoker.errors import StokerError, require
from stoker.splits import is_image_name

#: Its line number, and its fields. An index with no name is the field "".
Record = tuple[int, dict[str, Any]]
_NOT_BETWEEN = re.compile(r"[^\s,\[\]]")


def of_parquet(path: Path) -> list[Record]:
    parquet = require("pyarrow.parquet", "parquet")
    try:
        plain = [
            field.name
            for field in parquet.read_schema(path)
            if "box" in field.name or not (field.type.num_fields or "binary" in str(field.type))
        ]
        return list(enumerate(parquet.read_table(path, columns=plain).to_pylist(), 1))
    except ValueError as error:
        raise StokerError(f"{path} is not a valid Parquet file: {error}") from None


def of_json(path: Path | str, text: str) -> Iterator[Record]:
    records = _objects(path, text)
    firsts = list(islice(records, 2))
    if len(firsts) == 1:
        return ((firsts[0][0], row) for row in _rows_in(firsts[0][1]))
    return chain(firsts, records)


def _objects(path: Path | str, text: str) -> Iterator[Record]:
    decoder, at, line = json.JSONDecoder(), 0, 1
    while start := _NOT_BETWEEN.search(text, at):
        line += text.count("\n", at, start.start())
        try:
            record, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise StokerError(f"{path} is not valid JSON Lines: {error}") from None
        if not isinstance(record, dict):
            raise StokerError(f"line {line} of {path} is not an object with named fields")
        yield line, record
        line, at = line + text.count("\n", start.start(), end), end


def _rows_in(whole: dict[str, Any]) -> list[dict[str, Any]]:
    """One object may be a whole table, in any of the layouts of pandas' `to_json`."""
    values, data = list(whole.values()), whole.get("data")
    if isinstance(data, list) and _are(dict, data):
        return data
    if isinstance(data, list) and _are(list, data) and isinstance(whole.get("columns"), list):
        rows = [dict(zip(map(str, whole["columns"]), row, strict=False)) for row in data]
        index = whole.get("index")
        return _indexed(zip(index, rows, strict=False)) if isinstance(index, list) else rows
    if _are(dict, values):
        keys = dict.fromkeys(key for value in values for key in value)
        if _are_row_keys(keys) or (len(keys) > len(whole) and not _are_row_keys(whole)):
            return _indexed((key, {name: whole[name].get(key) for name in whole}) for key in keys)
        return _indexed(whole.items())
    if all(map(is_image_name, whole)):
        return [{"path": name, "label": label} for name, label in whole.items()]
    tables = [value for value in values if isinstance(value, list) and _are(dict, value)]
    is_by_column = len(values) > 1 and _are(list, values) and len(set(map(len, values))) == 1
    if len(tables) == 1 and not is_by_column:  # Rows under one key, beside a version or the like.
        return tables[0]
    if _are(list, values) and len(set(map(len, values))) == 1:
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return [whole]


def _are(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _are_row_keys(keys: Iterable[str]) -> bool:
    return all(key.isdecimal() or is_image_name(key) for key in keys)


def _indexed(rows: Iterable[tuple[Any, dict[str, Any]]]) -> list[dict[str, Any]]:
    return [{"": key} | row for key, row in rows]

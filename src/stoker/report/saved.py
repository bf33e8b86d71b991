"""Results as JSON files."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from stoker import units
from stoker.errors import StokerError
from stoker.record.files import write_whole
from stoker.record.schema import Record

SCHEMA = 1
#: Reading takes about four times this much memory.
MAX_BYTES = 2 * 10**9
_PLAIN = frozenset({str, int, bool, type(None)})


class Fields(dict[str, Any]):
    """A JSON object whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


def plain(value: Any) -> Any:
    """Dataclasses, arrays and paths as the values that JSON would give back."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        if set(map(type, value)) == {float} and math.isfinite(sum(value)):
            return list(value)
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return Fields({str(key): plain(item) for key, item in value.items()})
    if dataclasses.is_dataclass(value):
        return Fields({f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)})
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def write(data: Fields, path: Path) -> None:
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        path.write_text(json.dumps(data) + "\n")
    else:
        write_whole(path.resolve(), data)


def read(path: Path) -> Fields:
    if path.is_file():
        _check_size_and_start(path)
    try:
        data = json.loads(path.read_text("utf-8"), object_hook=Fields)
    except (ValueError, RecursionError) as error:
        raise StokerError(f"{path} is damaged, or is not a stoker result: {error}") from None
    if not isinstance(data, Fields) or not isinstance(data.get("schema"), int):
        raise StokerError(f"{path} is not a stoker result: it has no schema version")
    if data.schema > SCHEMA:
        raise StokerError(
            f"{path} was saved by a newer stoker (schema {data.schema}; this one reads up to "
            f"{SCHEMA}). Upgrade stoker to open it."
        )
    return data


def read_record(path: Path) -> Record:
    """Its keys are not checked here: a damaged record fails where it is diagnosed."""
    return cast(Record, read(path))


def _check_size_and_start(path: Path) -> None:
    """So that a checkpoint or a data file, named by mistake, is not read into memory."""
    with path.open("rb") as file:
        if not file.read(4096).lstrip().startswith(b"{"):
            raise StokerError(f"{path} is not a stoker result: it holds no JSON object")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise StokerError(
            f"{path} has {units.size(size)}, and a result may have up to {units.size(MAX_BYTES)}"
        )

"""`stoker.load`."""

import os
from itertools import chain
from pathlib import Path
from typing import Any, cast

from stoker.api.result import Result
from stoker.api.run_result import RunResult
from stoker.errors import StokerError
from stoker.record import files
from stoker.record.schema import Record
from stoker.report import saved

KINDS = ("run", "verify", "bench", "tune", "check", "formats", "pack", "compare")


def load(path: str | os.PathLike[str]) -> Result[Any]:
    """Open a saved result, or merge a folder of records that `stoker run --record` wrote."""
    path = Path(path)
    if not path.exists():
        raise StokerError(f"{path} does not exist")
    paths = files.records_in(path) if path.is_dir() else [path]
    if not paths:
        raise StokerError(f"{path} holds no records. `stoker run --record FOLDER` writes them.")
    first = saved.read(paths[0])
    kind = first.get("kind")
    if kind != files.KIND and kind not in KINDS:
        raise StokerError(f"{path} is not a stoker result: its kind is {kind!r}")
    try:
        if kind == files.KIND:
            result: Result[Any] = RunResult.of(
                chain([cast(Record, first)], map(saved.read_record, paths[1:]))
            )
        else:
            result = (RunResult if kind == "run" else Result).of_saved(first)
        result.summary()
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise StokerError(f"{path} is damaged: it fails with {error!r}") from error
    return result

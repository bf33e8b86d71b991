"""A record folder: one file for each process that iterated a loader, replaced whole as it runs."""

import json
import os
import re
import socket
from pathlib import Path
from typing import Any

SUFFIX = ".record.json"
KIND, SCHEMA = "record", 1
_MARK = re.compile(rf"\+(?P<launch>\d+)\+(?P<who>.+){re.escape(SUFFIX)}$")


def write_whole(path: Path, data: Any) -> None:
    """A reader, or a SIGKILL, finds either the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(data))
    draft.replace(path)


def all_records_in(folder: Path) -> list[Path]:
    """Not by `rglob`, which raises if a process removes its scratch folder meanwhile."""
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if path.name.endswith(SUFFIX))


def records_in(folder: Path) -> list[Path]:
    """Of the latest run. A launch is of an earlier one if a later launch has one of its ranks."""
    paths = all_records_in(folder)
    marks = {path: mark for path in paths if (mark := _MARK.search(path.name))}
    latest: dict[str, int] = {}
    for mark in marks.values():
        latest[mark["who"]] = max(int(mark["launch"]), latest.get(mark["who"], 0))
    earlier = {m["launch"] for m in marks.values() if int(m["launch"]) < latest[m["who"]]}
    return [path for path in paths if path not in marks or marks[path]["launch"] not in earlier]


def name_of(process: str, launch: int, rank: int | None) -> str:
    """`launch` is when `stoker run` started on this machine."""
    host = socket.gethostname()
    return f"{host}-{process}+{launch}+{host if rank is None else f'rank{rank}'}{SUFFIX}"

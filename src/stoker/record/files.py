"""A record folder: one file for each process that iterated a loader, replaced whole as it runs."""

import json
import os
from pathlib import Path
from typing import Any

SUFFIX = ".record.json"
KIND, SCHEMA = "record", 1


def write_whole(path: Path, data: Any) -> None:
    """A reader, or a SIGKILL, finds either the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(data))
    draft.replace(path)


def records_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob(f"*{SUFFIX}"))

"""What every result object can do."""

import os
from pathlib import Path
from typing import IO, Any, ClassVar

from stoker.report import saved, terminal
from stoker.report.blocks import Block, blocks_of


class Result:
    """Plain data, read as attributes. A saved and loaded result equals a fresh one."""

    #: Names the view in `stoker.report.views`, and is saved with the data.
    kind: ClassVar[str]

    def __init__(self, data: Any) -> None:
        """Take a dataclass or a mapping."""
        self.data = saved.Fields({"schema": saved.SCHEMA, "kind": self.kind} | saved.plain(data))

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("data", ()):
            return self.data[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *vars(self).get("data", ())]

    def __str__(self) -> str:
        return self.summary()

    def blocks(self) -> list[Block]:
        return blocks_of(self.kind, self.data)

    def summary(self) -> str:
        """The terminal report, as plain text."""
        return terminal.as_text(self.blocks())

    def show(self, file: IO[str]) -> None:
        """Print the terminal report, in colour where that is wanted."""
        terminal.show(self.blocks(), file)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON."""
        saved.write(self.data, Path(path))

"""The base class of results: attributes, reports and saving."""

import os
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from stoker.redaction import redacted
from stoker.report import saved, terminal
from stoker.report.blocks import Block, blocks_of


class Result:
    """Plain data, read as attributes. A saved and loaded result equals a fresh one."""

    #: Names the view in `stoker.report.views`, and is saved with the data.
    kind: ClassVar[str] = ""

    def __init__(self, data: Any) -> None:
        """Take a dataclass or a mapping."""
        self.data = self._as_saved(data)

    @classmethod
    def of_saved(cls, data: saved.Fields) -> Self:
        """What was read from a file is plain already, and may be too large to copy."""
        result = cls({})
        result.data = data
        return result

    def _as_saved(self, data: Any) -> saved.Fields:
        stamp = {"schema": saved.SCHEMA, "kind": self.kind}
        return saved.Fields(stamp | redacted(saved.plain(data)))

    def __getattr__(self, name: str) -> Any:
        if name != "data" and not name.startswith("_") and name in (data := self.data):
            return data[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.data]

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from stoker.report import page

        return page.framed(self.data)

    def blocks(self) -> list[Block]:
        data = self.data
        return blocks_of(data["kind"], data)

    def summary(self) -> str:
        """The terminal report, as plain text."""
        return terminal.as_text(self.blocks())

    def show(self, file: IO[str]) -> None:
        """Print the terminal report, in colour where that is wanted."""
        terminal.show(self.blocks(), file)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a web page if the name ends in .html, and JSON otherwise."""
        is_page = Path(path).suffix.lower() in (".html", ".htm")
        self.save_html(path) if is_page else self.save_json(path)

    def save_json(self, path: str | os.PathLike[str]) -> None:
        saved.write(self.data, Path(path))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from stoker.report import page

        Path(path).write_text(page.whole(self.data), encoding="utf-8", errors="replace")

"""The base class of results: attributes, reports and saving."""

import os
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, Self, TypeVar, cast

from stoker.redaction import redacted
from stoker.report import saved, terminal
from stoker.report.blocks import Block, blocks_of

#: The TypedDict of one kind of result.
Data = TypeVar("Data", covariant=True)


class Result(Generic[Data]):
    """Plain data, read as attributes. A saved and loaded result equals a fresh one."""

    #: Names the view in `stoker.report.views`, and is saved with the data.
    kind: ClassVar[str] = ""

    def __init__(self, data: Data) -> None:
        self._saved = self._as_saved(data)

    @classmethod
    def of_saved(cls, data: saved.Fields) -> Self:
        """What was read from a file is plain already, and may be too large to copy."""
        result = cls.__new__(cls)
        result._saved = data
        vars(result)["kind"] = data["kind"]
        return result

    @property
    def data(self) -> Data:
        """All fields as JSON has them, with `schema` and `kind`."""
        return cast(Data, self._saved)

    def _as_saved(self, data: object) -> saved.Fields:
        header = {"schema": saved.SCHEMA, "kind": self.kind}
        return saved.Fields(header | redacted(saved.plain(data)))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in (data := self._saved):
            return data[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._saved]

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from stoker.report import page

        return page.framed(self._saved)

    def blocks(self) -> list[Block]:
        data = self._saved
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
        saved.write(self._saved, Path(path))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from stoker.report import page

        Path(path).write_text(page.whole(self._saved), encoding="utf-8", errors="replace")

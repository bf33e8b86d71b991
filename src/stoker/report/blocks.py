"""The parts of a report. Views build them; the terminal and the HTML page draw them.

Every string is plain text, never markup.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from stoker.findings import Finding


@dataclass(frozen=True)
class Headline:
    """The answer. It comes first."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Code:
    """A line to paste. It is never wrapped."""

    text: str


@dataclass(frozen=True)
class Table:
    """Rows of cells. Columns of figures are aligned to the right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: For each row, a share from 0 to 1, drawn as a bar after its cells.
    shares: Sequence[float] | None = None
    #: The row to mark as the choice.
    chosen: int | None = None

    @property
    def figures(self) -> list[bool]:
        """For each column, whether it holds figures."""
        columns = zip(*self.rows, strict=True)
        return [all(re.match(r"[-+±]?\d|n/a|$", cell) for cell in cells) for cells in columns]


@dataclass(frozen=True)
class Findings:
    """Most important first."""

    findings: Sequence[Finding]


Block = Headline | Paragraph | Code | Table | Findings


def blocks_of(kind: str, data: object) -> list[Block]:
    """`data` has the schema that the view of this kind takes."""
    return list(import_module(f"stoker.report.views.{kind}").view(data))

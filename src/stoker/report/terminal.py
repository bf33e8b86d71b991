"""Draws a report in 80 columns."""

import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import IO

import rich.table
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from stoker.findings import Finding
from stoker.record.safety import printable as printable
from stoker.report.blocks import Block, Code, Findings, Headline, Paragraph, Table

WIDTH = 80
BAR_WIDTH, LEAST_BAR_WIDTH = 14, 4
GROUPS_SHOWN = 5
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}


def show(blocks: Sequence[Block], file: IO[str]) -> None:
    """Write the report, in colour if `file` is a terminal and NO_COLOR is not set."""
    if file.isatty():
        _draw(blocks, Console(file=file, width=WIDTH, force_jupyter=False))
    else:
        print(as_text(blocks), file=file, flush=True)


def as_text(blocks: Sequence[Block]) -> str:
    file = io.StringIO()
    _draw(blocks, Console(file=file, width=WIDTH, force_jupyter=False, color_system=None))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def _draw(blocks: Sequence[Block], console: Console) -> None:
    for number, block in enumerate(b for b in blocks if b != Findings([])):
        if number:
            console.print()
        match block:
            case Headline(text):
                console.print(_text(text, "bold"))
            case Paragraph(text):
                console.print(_text(text))
            case Code(text):
                console.print(_text(f"  {text}", "cyan"), soft_wrap=True)
            case Table():
                if block.title:
                    console.print(_text(block.title, "bold"))
                if block.rows:
                    console.print(Padding(_table(block), (0, 0, 0, 2), expand=False))
            case Findings(findings):
                console.print(_numbered(findings))


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def _table(block: Table) -> RenderableType:
    table = rich.table.Table(
        box=None, pad_edge=False, show_header=any(block.header), header_style="dim"
    )
    for column, figures in enumerate(block.figures):
        title = _text(block.header[column] if block.header else "")
        table.add_column(title, justify="right" if figures else "left", overflow="fold")
    width = _bar_width(block)
    for number, row in enumerate(block.rows):
        extras = []
        if block.shares is not None:
            share = block.shares[number]
            bar = "█" * round(min(share, 1) * width)
            extras.append(Text(f"{bar:<{width}} {share:4.0%}", no_wrap=True))
        if block.chosen is not None:
            extras.append(Text("<" if number == block.chosen else ""))
        table.add_row(*map(_text, row), *extras, style="green" if number == block.chosen else None)
    return table


def _bar_width(block: Table) -> int:
    """Bars get shorter before a long name is broken over two lines."""
    columns = zip_longest(block.header, *block.rows, fillvalue="")
    used = sum(max(len(printable(cell)) for cell in column) + 2 for column in columns)
    return max(LEAST_BAR_WIDTH, min(BAR_WIDTH, WIDTH - used - len("   100%")))


def _numbered(findings: Sequence[Finding]) -> RenderableType:
    grid = rich.table.Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for number, finding in enumerate(findings, 1):
        grid.add_row(Text(f"{number}."), Text("\n", overflow="fold").join(_lines(finding)))
    return grid


def _lines(finding: Finding) -> Iterator[Text]:
    title = _text(f"{finding.kind} ({finding.severity})")
    title.stylize(SEVERITY_STYLES.get(finding.severity, ""))
    yield title + _text(f"  {finding.where}")
    yield _text(finding.evidence)
    groups = finding.samples
    splits = finding.details.get("splits") or []
    for number, group in enumerate(groups[:GROUPS_SHOWN]):
        names = list(map(str, group[:GROUPS_SHOWN]))
        if len(splits) == len(groups) and all(type(each) is int for each in group):
            names = [f"{s} {n}" if s else n for s, n in zip(splits[number], names, strict=False)]
        more = f" and {len(group) - GROUPS_SHOWN:,} more" if len(group) > GROUPS_SHOWN else ""
        yield _text("  " + ", ".join(names) + more, "dim")
    if len(groups) > GROUPS_SHOWN:
        yield _text(f"  and {len(groups) - GROUPS_SHOWN:,} more (--json lists all)", "dim")
    gain = finding.predicted_speedup
    yield _text(f"Fix: {finding.fix}" + (f" Predicted gain: {gain:.1f}x." if gain else ""))

"""Blocks and figures as HTML. All text is escaped here."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from stoker.findings import Finding
from stoker.record.safety import printable
from stoker.report.blocks import Block, Code, Findings, Headline, Paragraph, Table
from stoker.report.page.charts import Chart, Gallery

GROUPS_PICTURED, GROUPS_LISTED, MEMBERS_SHOWN = 24, 500, 6
_PICTURE = re.compile(r"data:image/jpeg;base64,[\w+/=]+")


def text(value: object) -> str:
    return escape(printable(value))


def of_block(block: Block | Chart | Gallery, thumbnails: Mapping[str, str]) -> str:
    match block:
        case Headline(words):
            return f"<h1>{text(words)}</h1>"
        case Paragraph(words):
            return f"<p>{text(words)}</p>"
        case Code(words):
            return f"<pre>{text(words)}</pre>"
        case Table():
            return _heading(block.title) + _table(block)
        case Findings(findings):
            return "".join(_finding(finding, thumbnails) for finding in findings)
        case Chart():
            return f'{_heading(block.title)}<div class="chart"></div>'
        case Gallery():
            return _heading(block.title) + "".join(map(_pictures, block.rows))


def _heading(title: str) -> str:
    return f"<h2>{text(title)}</h2>" if title else ""


def _table(table: Table) -> str:
    kinds = ['class="figure"' if is_figures else "" for is_figures in table.figures]
    head = "".join(
        f"<th {kind}>{text(c)}</th>" for kind, c in zip(kinds, table.header, strict=False)
    )
    rows = []
    for number, row in enumerate(table.rows):
        cells = "".join(
            f"<td {kind}>{text(cell)}</td>" for kind, cell in zip(kinds, row, strict=True)
        )
        if table.shares is not None:
            share = float(table.shares[number])
            cells += (
                f'<td><span class="bar" style="width:{8 * share:.2f}rem"></span>{share:.0%}</td>'
            )
        rows.append(f'<tr class="{"chosen" * (number == table.chosen)}">{cells}</tr>')
    return f'<div class="scroll"><table><tr>{head}</tr>{"".join(rows)}</table></div>'


def _pictures(pictures: Sequence[tuple[str | None, str]]) -> str:
    figures = (
        "<figure>"
        + (f'<img alt="" src="{source}">' if source and _PICTURE.fullmatch(source) else "")
        + f"<figcaption>{text(caption)}</figcaption></figure>"
        for source, caption in pictures
    )
    return f'<div class="pictures">{"".join(figures)}</div>'


def _finding(finding: Finding, thumbnails: Mapping[str, str]) -> str:
    gain, source = finding.predicted_speedup, finding.details.get("source")
    return (
        f'<section class="finding {text(finding.severity)}"><h3>{text(finding.kind)} '
        f"({text(finding.severity)})<code>{text(finding.where)}</code></h3>"
        f"<p>{text(finding.evidence)}</p>"
        + (f"<p><code>{text(source)}</code></p>" if source else "")
        + f"<p><b>Fix:</b> {text(finding.fix)}"
        + (f" Predicted gain: <b>{gain:.1f}x</b>." if gain else "")
        + f"</p>{_samples(finding, thumbnails)}</section>"
    )


def _samples(finding: Finding, thumbnails: Mapping[str, str]) -> str:
    groups, details = finding.samples, finding.details
    if not groups:
        return ""

    def remark(number: int) -> str:
        if "similarity" in details:
            return f"similarity {details['similarity'][number]:.2f}"
        return details["reasons"][number] if "reasons" in details else ""

    def pictured(number: int, place: int, name: Any) -> tuple[str | None, str]:
        split, label = (
            details[k][number][place] if k in details else None for k in ("splits", "labels")
        )
        words = [re.split(r"[/\\]", str(name))[-1], split, label, remark(number) if place else None]
        source = thumbnails.get(name if isinstance(name, str) else f"{split} {name}")
        return source, " · ".join(str(word) for word in words if word is not None)

    shown = [
        [pictured(number, *member) for member in enumerate(group[:MEMBERS_SHOWN])]
        for number, group in enumerate(groups[:GROUPS_PICTURED])
    ]
    gallery = "".join(_pictures(row) for row in shown if any(source for source, _ in row))
    lines = (
        ", ".join(map(str, group[: 4 * MEMBERS_SHOWN])) + (f": {remark(n)}" if remark(n) else "")
        for n, group in enumerate(groups[:GROUPS_LISTED])
    )
    listed, title = (
        text("\n".join(lines)),
        f"{min(len(groups), GROUPS_LISTED):,} of {len(groups):,}",
    )
    is_open = "open" * (not gallery and len(groups) <= 12)
    return (
        f'<div class="groups">{gallery}</div>'
        f"<details {is_open}><summary>List {title}</summary><pre>{listed}</pre></details>"
    )

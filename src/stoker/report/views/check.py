"""What is wrong with the data, and what was looked at."""

import re
from collections import Counter
from collections.abc import Iterator

from stoker.report.blocks import Block, Findings, Headline, Paragraph
from stoker.report.schema import CheckData
from stoker.units import count

#: How `Inventory.unexamined` starts a line.
_UNREAD_FILES = re.compile(r"([\d,]+) (\.\S+ files|files with no suffix)")


def view(data: CheckData) -> Iterator[Block]:
    found = Counter(finding.severity for finding in data["findings"])
    problems = " and ".join(count(found[s], s) for s in ("error", "warning") if found[s])
    yield Headline(
        f"Found {problems or 'nothing wrong'} in {_looked_at(data)}{_passed_over(data)}."
    )
    yield Findings(data["findings"])
    for title, lines in (
        ("Checked", data.get("checks")),
        ("Not checked", data["skipped"]),
        ("No check looked at", data.get("unexamined")),
    ):
        if lines:
            yield Paragraph(f"{title}:\n" + "\n".join(f"- {line}" for line in lines))


def _counts(data: CheckData) -> dict[str, int]:
    read = data.get("counts", {})
    # The splits of a table are no loaders.
    return {"loader": len(data["splits"]) * ("row" not in read), "image": data["images"], **read}


def _passed_over(data: CheckData) -> str:
    """Where as many files of one kind were not read, the verdict is not about all the data."""
    files = _UNREAD_FILES.match(next(iter(data.get("unexamined", ())), ""))
    if files and int(files[1].replace(",", "")) >= max(_counts(data).values()):
        return f", but did not look at {files[0]}"
    return ""


def _looked_at(data: CheckData) -> str:
    *others, last = [
        count(number, noun, "boxes" if noun == "box" else None)
        for noun, number in _counts(data).items()
        if number
    ] or ["0 samples"]
    return f"{', '.join(others)} and {last}" if others else last

"""What is wrong with the data, and what was looked at."""

from collections import Counter
from collections.abc import Iterator

from stoker.report.blocks import Block, Findings, Headline, Paragraph
from stoker.report.schema import CheckData
from stoker.units import count


def view(data: CheckData) -> Iterator[Block]:
    found = Counter(finding.severity for finding in data["findings"])
    problems = " and ".join(count(found[s], s) for s in ("error", "warning") if found[s])
    yield Headline(f"Found {problems or 'nothing wrong'} in {_looked_at(data)}.")
    yield Findings(data["findings"])
    for title, lines in (
        ("Checked", data.get("checks")),
        ("Not checked", data["skipped"]),
        ("No check looked at", data.get("unexamined")),
    ):
        if lines:
            yield Paragraph(f"{title}:\n" + "\n".join(f"- {line}" for line in lines))


def _looked_at(data: CheckData) -> str:
    counts = {"loader": len(data["splits"]), "image": data["images"], **data.get("counts", {})}
    *others, last = [
        count(number, noun, "boxes" if noun == "box" else None)
        for noun, number in counts.items()
        if number
    ] or ["0 samples"]
    return f"{', '.join(others)} and {last}" if others else last

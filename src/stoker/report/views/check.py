"""What is wrong with the data, and what was looked at."""

from collections import Counter
from collections.abc import Iterator

from stoker.report.blocks import Block, Findings, Headline, Paragraph
from stoker.report.schema import CheckData
from stoker.units import count


def view(data: CheckData) -> Iterator[Block]:
    found = Counter(finding.severity for finding in data["findings"])
    problems = " and ".join(count(found[s], s) for s in ("error", "warning") if found[s])
    seen = [count(len(data["splits"]), "loader")] * bool(data["splits"])
    seen += [count(data["images"], "image")] * bool(data["images"])
    yield Headline(f"Found {problems or 'nothing wrong'} in {' and '.join(seen)}.")
    yield Findings(data["findings"])
    if data["skipped"]:
        yield Paragraph("Not checked:\n" + "\n".join(f"- {what}" for what in data["skipped"]))

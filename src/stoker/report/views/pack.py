"""A finished pack."""

from collections.abc import Iterator, Mapping
from typing import Any

from stoker import units
from stoker.report.blocks import Block, Code, Headline, Paragraph


def view(data: Mapping[str, Any]) -> Iterator[Block]:
    kind = data["format"] + (f" with {data['compression']}" if data["compression"] else "")
    yield Headline(
        f"Packed {units.count(data['rows'], 'sample')} of {data['source']} as {kind}: "
        f"{units.size(data['bytes'])} in {units.duration(data['seconds'])}."
    )
    if data["resumed_rows"]:
        yield Paragraph(f"An earlier run had written {data['resumed_rows']:,} of them.")
    if data["left_out"]:
        yield Paragraph(f"Left out, so as to freeze no random draw: {', '.join(data['left_out'])}.")
    yield Code(
        f"stoker.PackedDataset({data['path']!r}{', transform=...' * bool(data['left_out'])})"
    )

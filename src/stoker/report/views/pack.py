"""A finished pack."""

import re
from collections.abc import Iterator

from stoker import units
from stoker.report.blocks import Block, Code, Headline, Paragraph
from stoker.report.schema import PackData


def view(data: PackData) -> Iterator[Block]:
    kind = data["format"] + (f" with {data['compression']}" if data["compression"] else "")
    yield Headline(
        f"Packed {units.count(data['rows'], 'sample')} of {data['source']} as {kind}: "
        f"{units.size(data['bytes'])} in {units.duration(data['seconds'])}."
    )
    if data["resumed_rows"]:
        yield Paragraph(f"{data['resumed_rows']:,} of them were kept from an earlier run.")
    if others := data.get("not_packed"):
        yield Paragraph(f"Not packed, as they are in no split, class or column: {_some(others)}.")
    if splits := data.get("splits"):
        yield Code(
            "\n".join(
                f"{_variable(name)} = stoker.PackedDataset({split['path']!r})  # {split['rows']:,}"
                for name, split in splits.items()
            )
        )
    elif data["left_out"]:
        yield from _left_out(data)
    else:
        yield Code(f"stoker.PackedDataset({data['path']!r})")


def _left_out(data: PackData) -> Iterator[Block]:
    what = f"Random transforms that were left out: {', '.join(data['left_out'])}"
    packed = f"stoker.PackedDataset({data['path']!r}, transform=...)"
    runs = [run for run in data.get("runs", ()) if run.left_out]
    if not runs:
        yield from (Paragraph(f"{what}."), Code(packed))
        return
    rows = _some([f"{run.start:,} to {run.stop - 1:,}" for run in runs])
    yield Paragraph(
        f"{what}, of rows {rows}. The parts differ in their transforms, and fixed ones are packed "
        "in, so give each part its own."
    )
    yield Code(f"Subset({packed}, range({runs[0].start}, {runs[0].stop}))")


def _variable(split: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", split)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)

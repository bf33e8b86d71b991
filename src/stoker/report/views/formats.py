"""Storage formats side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stoker import units
from stoker.report.blocks import Block, Code, Headline, Paragraph, Table
from stoker.report.schema import FormatsData

if TYPE_CHECKING:
    from stoker.report.schema import FormatResult

SPEEDS = ("shuffled_warm", "shuffled_cold", "ordered_warm", "ordered_cold")


def label(result: FormatResult) -> str:
    return " ".join(filter(None, (result.format, result.compression))) or "as it is"


def view(data: FormatsData) -> Iterator[Block]:
    if data["command"] is None:
        yield Headline(
            f"The present format is fine: the best of the others is {data['speedup']:.1f}x as fast."
        )
    else:
        gain = (
            f": shuffled reads are {units.figure(data['speedup'])}x as fast"
            if data["speedup"]
            else ""
        )
        yield Headline(f"Pack it as {label(data['results'][data['chosen']])}{gain}.")
        yield Code(data["command"])
    rows = [
        (
            label(result),
            units.size(result.bytes),
            units.duration(result.write_seconds),
            *(_brief(result.speeds.get(speed)) for speed in SPEEDS),
            units.size(result.memory),
        )
        for result in data["results"]
    ]
    title = f"Samples a second, on {data['samples']:,} of {data['rows']:,}, with stoker's cache off"
    header = ("", "size", "write", "shuffled", "cold", "in order", "cold", "memory")
    yield Table(title, header, rows, chosen=data["chosen"])
    for result in data["results"]:
        if result.error:
            yield Paragraph(f"Not measured, {label(result)}: {result.error}")


def _brief(speed: float | None) -> str:
    return f"{speed / 1e3:,.0f}k" if speed and speed >= 1e4 else units.figure(speed)

"""The parts that only the page shows: charts for plotly.js, and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from stoker.report.blocks import Table


@dataclass(frozen=True)
class Chart:
    title: str
    #: As plotly.js takes them.
    traces: list[dict[str, Any]]
    layout: dict[str, Any]


@dataclass(frozen=True)
class Gallery:
    title: str
    #: Each picture's data address and caption.
    rows: Sequence[Sequence[tuple[str, str]]]


Figure = Chart | Gallery | Table


def label(text: object) -> str:
    """plotly.js reads tags in its labels."""
    return escape(str(text), quote=False)


def axes(x: str, y: str, **more: Any) -> dict[str, Any]:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, "rangemode": "tozero"}}
    return axes | more

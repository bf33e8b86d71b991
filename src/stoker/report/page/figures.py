"""The figures on the page of each kind of result."""

from collections.abc import Callable, Iterator
from typing import Any

from stoker.report.page.charts import Chart, Figure, Gallery, axes, label
from stoker.report.page.run_figures import run_figures
from stoker.report.schema import BenchData, CheckData, FormatsData
from stoker.report.views import bench, formats

CLASSES_DRAWN = 60


def figures_of(kind: str, data: object) -> Iterator[Figure]:
    """`data` has the schema of this kind of result."""
    drawers: dict[str, Callable[[Any], Iterator[Figure]]] = {
        "run": run_figures,
        "bench": _trials,
        "tune": _trials,
        "formats": _formats,
        "check": _check,
    }
    return drawers[kind](data) if kind in drawers else iter(())


def _choices(title: str, x: str, y: str, points: list[tuple[Any, ...]], chosen: int) -> Chart:
    traces = []
    for name, is_choice in (("chosen", True), ("others", False)):
        own = [p for n, p in enumerate(points) if (n == chosen) == is_choice and None not in p[1:3]]
        traces.append(
            {
                "name": name,
                "mode": "markers+text",
                "textposition": "top center",
                "cliponaxis": False,
                "text": [label(point[0]) for point in own],
                "x": [point[1] / 1e6 for point in own],
                "y": [point[2] for point in own],
                "error_y": {"array": [point[2] * (point[3] or 0) for point in own]},
                "marker": {
                    "size": 14 if is_choice else 8,
                    "symbol": "star" if is_choice else "circle",
                },
            }
        )
    return Chart(title, traces, axes(x, y, height=380))


def _trials(data: BenchData) -> Iterator[Figure]:
    points = [
        (bench.label(t.settings), t.peak_memory, t.batches_per_second, t.spread)
        for t in data["trials"]
    ]
    yield _choices("Speed against memory", "MB", "batches a second", points, data["chosen"])


def _formats(data: FormatsData) -> Iterator[Figure]:
    points = [
        (formats.label(r), r.bytes, r.speeds.get("shuffled_warm"), r.spread)
        for r in data["results"]
    ]
    yield _choices("Speed against size", "MB", "shuffled samples a second", points, data["chosen"])


def _check(data: CheckData) -> Iterator[Figure]:
    if preview := data["preview"]:
        batch, *draws = (
            [(p["image"], p["label"]) for p in row] for row in (preview["batch"], *preview["draws"])
        )
        yield Gallery("One batch, as the model gets it", [batch])
        yield Gallery("The same samples, drawn again and again", draws)
    if examples := data.get("examples"):
        yield Gallery("Some images with their annotations", [examples])
    traces = [
        {
            "type": "bar",
            "name": label(split),
            "x": list(map(label, counts))[:CLASSES_DRAWN],
            "y": list(counts.values())[:CLASSES_DRAWN],
        }
        for split, counts in data["class_counts"].items()
    ]
    if traces:
        yield Chart(
            "Samples in each class", traces, axes("", "samples") | {"xaxis": {"type": "category"}}
        )

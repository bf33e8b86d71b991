"""What only the page shows: charts for plotly.js, pictures, and long tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from stoker import units
from stoker.report.blocks import Table
from stoker.report.views import bench, formats

Data = Mapping[str, Any]
MAX_POINTS, MAX_SPANS, MAX_EPOCH_MARKS, LOADERS_DRAWN, CLASSES_DRAWN = 1500, 600, 60, 3, 60


@dataclass(frozen=True)
class Chart:
    title: str
    traces: list[dict[str, Any]]
    layout: dict[str, Any]


@dataclass(frozen=True)
class Gallery:
    title: str
    #: Each picture's data address and caption.
    rows: Sequence[Sequence[tuple[str, str]]]


Figure = Chart | Gallery | Table


def figures_of(data: Data) -> Iterator[Figure]:
    drawers = {"run": _run, "bench": _trials, "tune": _trials, "formats": _formats, "check": _check}
    return drawers[data["kind"]](data) if data["kind"] in drawers else iter(())


def _label(text: object) -> str:
    """plotly.js reads tags in its labels."""
    return escape(str(text), quote=False)


def _axes(x: str, y: str, **more: Any) -> dict[str, Any]:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, "rangemode": "tozero"}}
    return axes | more


def _run(data: Data) -> Iterator[Figure]:
    for loader in [loader for loader in data["loaders"] if loader["batches"]][:LOADERS_DRAWN]:
        yield _batches(loader, data["stall_threshold"])
        if loader["stages"]:
            yield _stages(loader["stages"][:10])
        yield _timeline(loader["ranks"][:8])
        if lines := loader["hot_lines"][:12]:
            rows: list[tuple[str, ...]] = [
                (
                    units.duration(line["cpu"]),
                    units.duration(line["blocked"]),
                    line["where"],
                    line["source"],
                )
                for line in lines
            ]
            yield Table(
                "Hot lines, for one sample", ("on the CPU", "blocked", "line", "source"), rows
            )
        if slowest := loader["slowest"][:8]:
            rows = [
                (units.duration(s["seconds"]), str(s["index"]), s["path"] or "") for s in slowest
            ]
            yield Table("The slowest samples", ("time", "index", "file"), rows)
    yield from _memory(data["processes"])


def _batches(loader: Data, threshold: float) -> Chart:
    wait, step = loader["wait"], loader["step"]
    group = math.ceil(len(wait["times"]) / MAX_POINTS)

    def merged(times: Sequence[float], how: Any) -> list[float]:
        return [round(1e3 * how(times[at : at + group]), 4) for at in range(0, len(times), group)]

    places = list(range(0, loader["batches"], group * wait["stride"]))
    traces: list[dict[str, Any]] = [
        {
            "name": name,
            "x": places,
            "y": merged(part["times"], lambda v: sum(v) / len(v)),
            "mode": "lines",
            "line": {"width": 1.3},
        }
        for name, part in (("wait", wait), ("step", step))
    ]
    peaks = zip(places, merged(wait["peaks"] or wait["times"], max), strict=False)
    stalls = [(place, peak) for place, peak in peaks if peak > 1e3 * threshold]
    points = {"x": [place for place, _ in stalls], "y": [peak for _, peak in stalls]}
    traces.append(
        {"name": "stall", "mode": "markers", "marker": {"size": 4, "color": "#d33"}} | points
    )
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"width": 1, "dash": "dot", "color": "#888"},
    }
    starts = [line | {"x0": at, "x1": at} for at in loader["epoch_starts"][:MAX_EPOCH_MARKS]]
    title = f"{loader['name']}: each batch's wait and step"
    return Chart(title, traces, _axes("batch (dotted lines start epochs)", "ms", shapes=starts))


def _stages(stages: Sequence[Data]) -> Chart:
    names = [_label(stage["name"]) for stage in stages]
    parts = (("on the CPU", "cpu"), ("blocked", "blocked"), ("waiting for a core", "queued"))
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": names,
            "x": [1e3 * (s[key] or 0) for s in stages],
        }
        for name, key in parts
    ]
    layout = _axes("ms a sample", "", barmode="stack", height=110 + 26 * len(stages))
    return Chart(
        "Where a sample's time goes",
        traces,
        layout | {"yaxis": {"autorange": "reversed", "type": "category"}},
    )


def _timeline(ranks: Sequence[Data]) -> Chart:
    bars: dict[str, list[tuple[Any, ...]]] = {"the loop waits": [], "making a batch": []}
    for rank in ranks:
        prefix = "" if rank["rank"] is None else f"rank {_label(rank['rank'])} "
        spans = rank["spans"][: MAX_SPANS // len(ranks)]
        end = max((start + seconds for _, start, seconds in spans), default=math.inf)
        waits = [wait for wait in rank["waits"][: MAX_SPANS // len(ranks)] if wait[0] <= end]
        bars["the loop waits"] += [(f"{prefix}loop", *wait) for wait in waits]
        names = {
            w: prefix + ("main process" if w is None else f"worker {_label(w)}")
            for w, _, _ in spans
        }
        bars["making a batch"] += [(names[worker], *span) for worker, *span in spans]
    traces = [
        {"type": "bar", "orientation": "h", "name": name}
        | dict(zip(("y", "base", "x"), zip(*rows, strict=True), strict=False))
        for name, rows in bars.items()
    ]
    tracks = len({row[0] for rows in bars.values() for row in rows})
    layout = _axes("seconds", "", barmode="overlay", height=110 + 24 * tracks)
    return Chart("The first batches", traces, layout | {"yaxis": {"autorange": "reversed"}})


def _memory(processes: Sequence[Data]) -> Iterator[Chart]:
    lines: dict[str, list[tuple[float, float]]] = {}
    for process in [process for process in processes if process["health"]][:4]:
        prefix = "" if process["rank"] is None else f"rank {process['rank']} "
        health = process["health"]
        lines[f"{prefix}main, resident"] = [(s["time"], s["rss"]) for s in health["samples"]]
        for sample in health["memory"]:
            for name, usage in sample["processes"].items():
                lines.setdefault(f"{prefix}{name}, private", []).append(
                    (sample["time"], usage["uss"])
                )
    traces = [
        {"name": _label(name), "x": [t for t, _ in points], "y": [n / 1e6 for _, n in points]}
        for name, points in list(lines.items())[:12]
        if points
    ]
    if traces:
        yield Chart("Memory", traces, _axes("seconds", "MB", showlegend=True))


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
                "text": [_label(point[0]) for point in own],
                "x": [point[1] / 1e6 for point in own],
                "y": [point[2] for point in own],
                "error_y": {"array": [point[2] * (point[3] or 0) for point in own]},
                "marker": {
                    "size": 14 if is_choice else 8,
                    "symbol": "star" if is_choice else "circle",
                },
            }
        )
    return Chart(title, traces, _axes(x, y, height=380))


def _trials(data: Data) -> Iterator[Figure]:
    keys = ("peak_memory", "batches_per_second", "spread")
    points = [(bench.label(t["settings"]), *(t[key] for key in keys)) for t in data["trials"]]
    yield _choices("Speed against memory", "MB", "batches a second", points, data["chosen"])


def _formats(data: Data) -> Iterator[Figure]:
    points = [
        (formats.label(r), r["bytes"], r["speeds"].get("shuffled_warm"), r["spread"])
        for r in data["results"]
    ]
    yield _choices("Speed against size", "MB", "shuffled samples a second", points, data["chosen"])


def _check(data: Data) -> Iterator[Figure]:
    if preview := data["preview"]:
        batch, *draws = (
            [(p["image"], p["label"]) for p in row] for row in (preview["batch"], *preview["draws"])
        )
        yield Gallery("One batch, as the model gets it", [batch])
        yield Gallery("The same samples, drawn again and again", draws)
    traces = [
        {
            "type": "bar",
            "name": _label(split),
            "x": list(map(_label, counts))[:CLASSES_DRAWN],
            "y": list(counts.values())[:CLASSES_DRAWN],
        }
        for split, counts in data["class_counts"].items()
    ]
    if traces:
        yield Chart(
            "Samples in each class", traces, _axes("", "samples") | {"xaxis": {"type": "category"}}
        )

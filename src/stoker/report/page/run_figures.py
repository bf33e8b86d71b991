"""The charts and long tables of a profile's page."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from stoker import units
from stoker.diagnosis.schema import (
    LoaderSummary,
    ProcessSummary,
    RankSummary,
    RunData,
    StageTimes,
    durations,
)
from stoker.report.blocks import Table
from stoker.report.page.charts import Chart, Figure, axes, label

MAX_POINTS, MAX_SPANS, MAX_EPOCH_MARKS, LOADERS_DRAWN = 1500, 600, 60, 3


def run_figures(data: RunData) -> Iterator[Figure]:
    for loader in [loader for loader in data["loaders"] if loader["batches"]][:LOADERS_DRAWN]:
        yield _batches(loader, data["stall_threshold"] or 0.0)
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


def _batches(loader: LoaderSummary, threshold: float) -> Chart:
    wait, step = durations(loader, "wait"), durations(loader, "step")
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
    return Chart(title, traces, axes("batch (dotted lines start epochs)", "ms", shapes=starts))


def _stages(stages: Sequence[StageTimes]) -> Chart:
    names = [label(stage["name"]) for stage in stages]
    parts = {
        "on the CPU": [stage["cpu"] for stage in stages],
        "blocked": [stage["blocked"] for stage in stages],
        "waiting for a core": [stage["queued"] or 0.0 for stage in stages],
    }
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": names,
            "x": [1e3 * each for each in seconds],
        }
        for name, seconds in parts.items()
    ]
    layout = axes("ms a sample", "", barmode="stack", height=110 + 26 * len(stages))
    return Chart(
        "Where a sample's time goes",
        traces,
        layout | {"yaxis": {"autorange": "reversed", "type": "category"}},
    )


def _timeline(ranks: Sequence[RankSummary]) -> Chart:
    bars: dict[str, list[tuple[Any, ...]]] = {"the loop waits": [], "making a batch": []}
    for rank in ranks:
        prefix = "" if rank["rank"] is None else f"rank {label(rank['rank'])} "
        spans = rank["spans"][: MAX_SPANS // len(ranks)]
        end = max((start + seconds for _, start, seconds in spans), default=math.inf)
        waits = [wait for wait in rank["waits"][: MAX_SPANS // len(ranks)] if wait[0] <= end]
        bars["the loop waits"] += [(f"{prefix}loop", *wait) for wait in waits]
        names = {
            w: prefix + ("main process" if w is None else f"worker {label(w)}") for w, _, _ in spans
        }
        bars["making a batch"] += [(names[worker], *span) for worker, *span in spans]
    traces = [
        {"type": "bar", "orientation": "h", "name": name}
        | dict(zip(("y", "base", "x"), zip(*rows, strict=True), strict=False))
        for name, rows in bars.items()
    ]
    tracks = len({row[0] for rows in bars.values() for row in rows})
    layout = axes("seconds", "", barmode="overlay", height=110 + 24 * tracks)
    return Chart("The first batches", traces, layout | {"yaxis": {"autorange": "reversed"}})


def _memory(processes: Sequence[ProcessSummary]) -> Iterator[Chart]:
    lines: dict[str, list[tuple[float, float]]] = {}
    for rank, health in [(p["rank"], p["health"]) for p in processes if p["health"]][:4]:
        prefix = "" if rank is None else f"rank {rank} "
        lines[f"{prefix}main, resident"] = [(s["time"], s["rss"]) for s in health["samples"]]
        for sample in health["memory"]:
            for name, usage in sample["processes"].items():
                lines.setdefault(f"{prefix}{name}, private", []).append(
                    (sample["time"], usage["uss"])
                )
    traces = [
        {"name": label(name), "x": [t for t, _ in points], "y": [n / 1e6 for _, n in points]}
        for name, points in list(lines.items())[:12]
        if points
    ]
    if traces:
        yield Chart("Memory", traces, axes("seconds", "MB", showlegend=True))

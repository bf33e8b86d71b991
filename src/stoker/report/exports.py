"""A profile in other tools' formats: Perfetto, speedscope and pstats."""

import json
import marshal
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from stoker.diagnosis.schema import RunData


def write_trace(data: RunData, path: Path) -> None:
    """Chrome's trace format: a process for each loader and rank, and a track for each worker."""
    path.write_text(json.dumps({"traceEvents": list(_events(data))}))


def _events(data: RunData) -> Iterator[dict[str, Any]]:
    tracks = [(loader, rank) for loader in data["loaders"] for rank in loader["ranks"]]
    for pid, (loader, rank) in enumerate(tracks, 1):
        name = loader["name"] + ("" if rank["rank"] is None else f" rank {rank['rank']}")
        spans: list[tuple[Any, ...]] = [
            ("main process" if w is None else f"worker {w}", "batch", *s) for w, *s in rank["spans"]
        ]
        spans += [("training loop", "wait", *span) for span in rank["waits"]]
        spans += [
            ("training loop", "step", a + n, b - a - n)
            for (a, n), (b, _) in pairwise(rank["waits"])
        ]
        tids = {track: tid for tid, track in enumerate(sorted({span[0] for span in spans}), 1)}
        yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
        for track, tid in tids.items():
            yield {
                "ph": "M",
                "pid": pid,
                "tid": tid,
                "name": "thread_name",
                "args": {"name": track},
            }
        for track, what, start, seconds in spans:
            times = {"ts": round(start * 1e6), "dur": int(seconds * 1e6)}
            yield {"ph": "X", "pid": pid, "tid": tids[track], "name": what} | times


def write_speedscope(data: RunData, path: Path) -> None:
    numbers: dict[tuple[Any, ...], int] = {}
    profiles = []
    for loader in data["loaders"]:
        weights = [stack["cpu"] + stack["blocked"] for stack in loader["stacks"]]
        samples = [
            [numbers.setdefault(tuple(frame[:3]), len(numbers)) for frame in stack["frames"]]
            for stack in loader["stacks"]
        ]
        span = {"unit": "seconds", "startValue": 0, "endValue": sum(weights)}
        profiles.append(
            {"type": "sampled", "name": loader["name"], "samples": samples, "weights": weights}
            | span
        )
    frames = [{"file": file, "line": line, "name": name} for file, line, name in numbers]
    schema = "https://www.speedscope.app/file-format-schema.json"
    path.write_text(
        json.dumps({"$schema": schema, "shared": {"frames": frames}, "profiles": profiles})
    )


def write_pstats(data: RunData, path: Path) -> None:
    """Calls are not counted, so each count is the number of different stacks."""
    table: dict[Any, list[Any]] = defaultdict(lambda: [0, 0, 0.0, 0.0, {}])
    for stack in (stack for loader in data["loaders"] for stack in loader["stacks"]):
        seconds = stack["cpu"] + stack["blocked"]
        functions = [(file, first, name) for file, _, name, first in stack["frames"]]
        for function in set(functions):
            row = table[function]
            row[:4] = row[0] + 1, row[1] + 1, row[2], row[3] + seconds
        table[functions[-1]][2] += seconds
        for caller, callee in set(pairwise(functions)):
            count, _, own, total = table[callee][4].get(caller, (0, 0, 0.0, 0.0))
            own += seconds * (callee == functions[-1])
            table[callee][4][caller] = count + 1, count + 1, own, total + seconds
    path.write_bytes(marshal.dumps({function: tuple(row) for function, row in table.items()}))

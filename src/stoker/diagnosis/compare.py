"""Compares two runs, and says whether the difference is more than noise."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from stoker.diagnosis.schema import CompareData, LoaderChange, LoaderSummary, RunData, durations

#: Neighbouring batches are alike, so the noise is judged from this many stretches of a run.
STRETCHES = 10
#: A change is real from this many standard errors, and this share. Runs differ by more than
#: their own stretches show.
ERRORS, LEAST_SHARE = 3.0, 0.05
SETTINGS: Final = ("engine", "num_workers", "batch_size")


def compare_runs(before: RunData, after: RunData) -> CompareData:
    kinds = [{f.kind for f in run["findings"] if f.severity != "note"} for run in (before, after)]
    return {
        "loaders": [_of_loader(*pair) for pair in _pairs(before["loaders"], after["loaders"])],
        "gone": sorted(kinds[0] - kinds[1]),
        "findings": [f for f in after["findings"] if f.kind in kinds[1] - kinds[0]],
    }


def _pairs(
    before: Sequence[LoaderSummary], after: Sequence[LoaderSummary]
) -> list[tuple[LoaderSummary, LoaderSummary]]:
    """By name, and then by their number of batches: an edit moves a loader to another line."""
    old, new = (
        {each["name"]: each for each in side if each["batches"]} for side in (before, after)
    )
    pairs = [(old.pop(name), new.pop(name)) for name in list(old) if name in new]
    left = (sorted(side.values(), key=lambda each: -each["batches"]) for side in (old, new))
    return sorted(
        [*pairs, *zip(*left, strict=False)], key=lambda pair: -durations(pair[0], "wait")["total"]
    )


def _of_loader(before: LoaderSummary, after: LoaderSummary) -> LoaderChange:
    by_sample = before["batch_size"] and after["batch_size"]
    (old, old_error), (new, new_error) = (
        _seconds(side, (by_sample and side["batch_size"]) or 1) for side in (before, after)
    )
    noise = (
        None
        if old_error is None or new_error is None
        else ERRORS * math.hypot(old_error, new_error)
    )
    stages = [
        {s["name"]: s["cpu"] + s["blocked"] for s in side["stages"]} for side in (before, after)
    ]
    return {
        "name": after["name"],
        "speedup": old / new,
        "noise": noise and max(noise / max(old, new), LEAST_SHARE),
        "is_real": None
        if noise is None
        else abs(old - new) > max(noise, LEAST_SHARE * max(old, new)),
        "data_wait_fraction": [before["data_wait_fraction"], after["data_wait_fraction"]],
        "wait": [durations(before, "wait")["mean"], durations(after, "wait")["mean"]],
        "step": [durations(before, "step")["mean"], durations(after, "step")["mean"]],
        "settings": {
            key: [before[key], after[key]] for key in SETTINGS if before[key] != after[key]
        },
        "stages": {name: [side.get(name) for side in stages] for name in stages[0] | stages[1]},
    }


def _seconds(loader: LoaderSummary, rows: int) -> tuple[float, float | None]:
    """For a batch or a sample, with its standard error."""
    waits, steps = durations(loader, "wait")["times"], durations(loader, "step")["times"]
    mean = (durations(loader, "wait")["mean"] + durations(loader, "step")["mean"]) / rows
    if len(waits) < STRETCHES:
        return mean, None
    ends = [len(waits) * stretch // STRETCHES for stretch in range(STRETCHES + 1)]
    means = [(sum(waits[a:b]) + sum(steps[a:b])) / (b - a) / rows for a, b in pairwise(ends)]
    return mean, statistics.stdev(means) / math.sqrt(STRETCHES)

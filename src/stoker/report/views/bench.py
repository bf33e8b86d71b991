"""Timed settings."""

from collections.abc import Iterator

from stoker import units
from stoker.report.blocks import Block, Headline, Paragraph, Table
from stoker.report.schema import Arguments, BenchData

_SHORT = {
    "num_workers": "workers",
    "prefetch_factor": "prefetch",
    "persistent_workers": "persistent",
}


def view(data: BenchData) -> Iterator[Block]:
    best = data["trials"][data["chosen"]]
    speed = f"{units.figure(best.batches_per_second)} batches a second"
    answer = f"{data['target']} is fastest with {arguments(data['best'])}: {speed}."
    if failed := sum(bool(trial.error) for trial in data["trials"]):
        answer = f"{failed} of {len(data['trials'])} trials failed. Of the rest, {answer}"
    yield Headline(answer)
    yield from trials(data)


def arguments(settings: Arguments) -> str:
    return ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in settings.items())


def label(settings: Arguments) -> str:
    if settings["num_workers"] == "auto":
        return "stoker, auto"
    shown = {
        k: v for k, v in settings.items() if (k, v) != ("prefetch_factor", 2) and v is not False
    }
    return ", ".join(_SHORT.get(k, k) + ("" if v is True else f" {v}") for k, v in shown.items())


def trials(data: BenchData) -> Iterator[Block]:
    rows = [
        (
            label(trial.settings),
            units.figure(trial.batches_per_second),
            units.figure(trial.samples_per_second),
            units.NOT_MEASURED if trial.spread is None else f"±{trial.spread:.0%}",
            *map(units.duration, (trial.mean_batch_time, trial.median_batch_time, trial.startup)),
            units.size(trial.peak_memory),
        )
        for trial in data["trials"]
    ]
    header = ("", "batch/s", "sample/s", "", "mean", "median", "start", "memory")
    yield Table("", header, rows, chosen=data["chosen"])
    if any(trial.includes_startup for trial in data["trials"]):
        yield Paragraph(
            "Where an epoch is too short to reach a steady speed, its start counts too."
        )
    for trial in data["trials"]:
        if trial.error:
            yield Paragraph(f"With {arguments(trial.settings)} it failed: {trial.error}")
    yield from map(Paragraph, data.get("notes", ()))

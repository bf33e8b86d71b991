"""A profile: the wait, where it comes from, and what to do."""

from collections.abc import Iterator
from typing import Final

from stoker import units
from stoker.diagnosis.limits import LEAST_GAIN
from stoker.diagnosis.schema import (
    PARTS,
    FastForecast,
    LoaderSummary,
    RunData,
    StageTimes,
    durations,
)
from stoker.report.blocks import Block, Code, Findings, Headline, Paragraph, Table

LOADERS_SHOWN, STAGES_SHOWN = 5, 6
#: A loop that takes less than this share of the longest one's time doesn't speak for the training.
MINOR_LOOP = 0.5
BOUNDS = {
    "cpu": "CPU bound",
    "io": "I/O bound",
    "transfer": "transfer bound",
    "startup": "start-up bound",
    "model": "bound by the step",
}
MEANS = {
    "caches": "cache {}",
    "fuses": "fuse {}",
    "batches": "do {} for whole batches",
    None: "run {} as written",
}


def view(data: RunData) -> Iterator[Block]:
    yield Headline(_answer(data))
    loaders = [loader for loader in data["loaders"] if loader["batches"]]
    for loader in loaders[:LOADERS_SHOWN]:
        yield from _loader(loader, data["stall_threshold"] or 0.0, len(loaders) > 1)
    if len(loaders) > LOADERS_SHOWN:
        yield Paragraph(
            f"{len(loaders) - LOADERS_SHOWN} more loaders waited less (--json has all)."
        )
    yield Findings(data["findings"])
    if loaders and loaders[0]["remarks"]:
        yield Paragraph(" ".join(loaders[0]["remarks"]))
    if not data["complete"]:
        yield Paragraph("The run did not end by itself, so its last moments may be missing.")
    if loaders and loaders[0]["verdict"] != "none" and (fast := loaders[0].get("fast")):
        yield from _forecast(fast)


def _forecast(fast: FastForecast) -> Iterator[Block]:
    if fast["reason"]:
        yield Paragraph(f"--fast would gain nothing here: {fast['reason']}.")
        return
    later, first = fast["speedup"], fast["first_epoch_speedup"]
    names = {how: ", ".join(n for n, its in fast["stages"].items() if its == how) for how in MEANS}
    does = "; ".join(MEANS[how].format(names[how]) for how in MEANS if names[how])
    text = f"--fast would run this about {units.figure(later)}x faster"
    if later < LEAST_GAIN:
        text = "--fast would gain nothing here"
    elif later >= LEAST_GAIN * first:
        text += f" from the second epoch on, and {units.figure(first)}x in the first"
    text += f". It would {does}." if does else "."
    needed, room = fast["cache_bytes"], fast["cache_room"]
    if needed and room is not None and needed > room:
        text += f" The cache has room for {units.size(room)} of about {units.size(needed)}."
    yield Paragraph(text)
    if later >= LEAST_GAIN:
        yield Code(fast["command"])


def _answer(data: RunData) -> str:
    fraction = data["data_wait_fraction"]
    if fraction is None and any(f.severity == "error" for f in data["findings"]):
        return "The loader gave no batch."
    if fraction is None:
        return "No batch came from a DataLoader. For any other source, use stoker.watch(batches)."
    loader = next(loader for loader in data["loaders"] if loader["batches"])
    who = "The GPU" if loader["on_device"] else "Training"
    text = f"{who} waits for data {fraction:.0%} of the time."
    if loader["verdict"] == "none":
        has_trouble = any(f.severity != "note" and f.kind != "slow-step" for f in data["findings"])
        return text + (" The loader keeps up." if has_trouble else " The loader is fine.")
    longest = max((each for each in data["loaders"] if each["batches"]), key=_seconds)
    if _seconds(loader) < MINOR_LOOP * _seconds(longest):
        return (
            f"The loop over {loader['name']} waits for data {fraction:.0%} of its time. That is "
            f"{units.duration(durations(loader, 'wait')['total'])}, beside the "
            f"{units.duration(_seconds(longest))} of the loop over {longest['name']}, which waits "
            f"{longest['data_wait_fraction']:.0%}."
        )
    if fraction > 0.99:
        return f"{text} The loop does little else."
    return f"{text} Without the wait it would run {units.figure(1 / (1 - fraction))}x faster."


def _seconds(loader: LoaderSummary) -> float:
    return sum(durations(loader, part)["total"] for part in PARTS)


def _loader(loader: LoaderSummary, threshold: float, several: bool) -> Iterator[Block]:
    parts = [units.count(loader["batches"], "batch", "batches")]
    parts[0] += f" of {loader['batch_size']}" if loader["batch_size"] else ""
    if loader["engine"]:
        parts.append(units.count(loader["workers_started"], "worker"))
    parts.append(f"{units.count(loader['n_stalls'] or 0, 'stall')} over {threshold * 1e3:g} ms")
    parts += [f"waits {loader['data_wait_fraction']:.0%}"] * several
    parts += [BOUNDS[loader["bound"]]] if loader["bound"] else []
    figures: Final = ("mean", "median", "p95", "max")
    yield Table(
        f"{loader['name']}   {', '.join(parts)}",
        ("a batch", *figures),
        [(part, *(units.duration(durations(loader, part)[f]) for f in figures)) for part in PARTS],
    )
    if loader["stages"] and loader["verdict"] != "none":
        yield _stages(loader["stages"])
    if len(loader["ranks"]) > 1 and loader["ranks"][0]["rank"] is not None:
        worst = sorted(loader["ranks"], key=lambda rank: -rank["data_wait_fraction"])[:8]
        rows = [(f"rank {r['rank']}", units.count(r["batches"], "batch", "batches")) for r in worst]
        yield Table("Wait by rank", (), rows, [rank["data_wait_fraction"] for rank in worst])
    if loader["plan"]:
        lead = (
            "On stoker's loader: " if loader["engine"] == "stoker" else "Not on stoker's loader. "
        )
        yield Paragraph(lead + " ".join(loader["plan"]))


def _stages(stages: list[StageTimes]) -> Table:
    timed = [(s["name"], s["where"].rpartition("/")[2], s["cpu"] + s["blocked"]) for s in stages]
    total = sum(seconds for *_, seconds in timed)
    shown = [row for row in timed[:STAGES_SHOWN] if row[2] >= 0.03 * total]
    if rest := timed[len(shown) :]:
        shown.append(("everything else", "", sum(seconds for *_, seconds in rest)))
    rows = [(name, where, units.duration(seconds)) for name, where, seconds in shown]
    return Table("", ("a sample", "", ""), rows, [seconds / total for *_, seconds in shown])

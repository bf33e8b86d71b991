"""Whether stoker gives torch's batches, and how much faster."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from stoker import units
from stoker.fallback import FILLS_SLOWLY
from stoker.report.blocks import Block, Headline, Paragraph, Table
from stoker.report.schema import VerifyData
from stoker.report.terminal import WIDTH

if TYPE_CHECKING:
    from stoker.report.schema import Difference, Outcome

#: A ratio between these is within the noise of a short timing.
SLOWER, FASTER = 0.9, 1.1
VERDICTS = {True: "same batches", False: "different batches", None: "no verdict"}


def view(data: VerifyData) -> Iterator[Block]:
    loaders = data["loaders"]
    deciding = next(loader for loader in loaders if loader.same is data["same"])
    yield Headline(_headline(data, deciding))
    for loader in loaders:
        yield from _loader(loader, loader is deciding)


def _headline(data: VerifyData, deciding: Outcome) -> str:
    loaders = data["loaders"]
    if data["same"] is False and (difference := data["difference"]):
        return f"stoker's batches differ from torch's in {deciding.name}. {_difference(difference)}"
    if data["same"] is None:
        agreed = sum(loader.same is True for loader in loaders)
        others = f" {agreed} of the {len(loaders)} loaders gave the same batches." * bool(agreed)
        return f"No verdict for {deciding.name}: {data['reason']}.{others}"
    several = {1: "", 2: " in both loaders"}.get(len(loaders), f" in all {len(loaders)} loaders")
    excepted = any(e["kind"] != "rounding" for loader in loaders for e in loader.exceptions)
    same = f"stoker gives torch's batches{several}{', with the exceptions below' * excepted}."
    if data["speedup"] is None:
        return same
    subject = loaders[0].name if several else "It"
    cold = "" if data["cold_speedup"] is None else f", and {_speed(data['cold_speedup'])} cold"
    speed = f"{same} {subject} is {_speed(data['speedup'])}"
    if FILLS_SLOWLY in loaders[0].explanation:
        return f"{speed} while its cache of video frames fills{cold}."
    return f"{speed} from the second epoch on{cold}."


def _speed(ratio: float) -> str:
    if SLOWER <= ratio <= FASTER:
        return "about as fast"
    return f"{units.figure(max(ratio, 1 / ratio))}x {'faster' if ratio > 1 else 'slower'}"


def _difference(at: Difference) -> str:
    field = "" if at.field == "batch" else f", at {at.field}"
    return f"The first is batch {at.batch} of the {at.epoch} pass{field}: {at.how}."


def _loader(loader: Outcome, in_headline: bool) -> Iterator[Block]:
    rows = []
    if loader.batch_time or any(loader.compared.values()):
        rows = [_row(loader, "cold", loader.cold_speedup), _row(loader, "cached", loader.speedup)]
    header = ("", "batches that agree", "torch, a batch", "stoker, a batch", "speed-up")
    if rows or not in_headline:
        yield Table(f"{loader.name}: {VERDICTS[loader.same]}", header, rows)
    if loader.reason and not in_headline:
        yield Paragraph(f"The reason: {loader.reason}.")
    if loader.difference and not (in_headline and loader.same is False):
        yield Paragraph(_difference(loader.difference))
    if notes := [*_timed(loader), *loader.notes]:
        yield Paragraph(" ".join(notes))
    yield from _listed("Allowed for:", [each["text"] for each in loader.exceptions])
    yield from _listed("What ran on stoker:", loader.explanation)


def _row(loader: Outcome, epoch: str, gain: float | None) -> tuple[str, ...]:
    times = loader.batch_time[epoch] if loader.batch_time else None
    speedup = units.NOT_MEASURED if gain is None else f"{units.figure(gain)}x"
    sides = map(units.duration, (times["torch"], times["stoker"]) if times else (None, None))
    return epoch, f"{loader.compared[epoch]:,}", *sides, speedup


def _timed(loader: Outcome) -> Iterator[str]:
    if loader.timed_batches is None:
        return
    batches = units.count(loader.timed_batches, "batch", "batches")
    extent = f"whole epochs of {batches}" if loader.whole_epoch else f"the first {batches}"
    yield f"Timed over {extent}, with no training step or one-time compilation."
    if not loader.whole_epoch:
        yield "The cached pass repeats them, so its figure assumes that the set fits the cache."


def _listed(title: str, lines: Iterable[str]) -> Iterator[Block]:
    if items := [textwrap.fill(f"- {line}", WIDTH, subsequent_indent="  ") for line in lines]:
        yield Paragraph("\n".join([title, *items]))

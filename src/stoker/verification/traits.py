"""The properties of a loader that decide how it is compared, and which exceptions apply."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from stoker import units
from stoker.cache import keys
from stoker.inspection.sample_paths import sample_path
from stoker.loader import swap
from stoker.loader.execution.settings import Auto
from stoker.verification.clocks import clock_seeded
from stoker.verification.comparison import Comparison
from stoker.verification.sides import LoaderSide, reseeds_held

#: The documented ways in which stoker's batches may depart from torch's.
EXCEPTIONS = {
    "pixels": "Pixels differ by up to {levels} of 255 after resampling, blur or colour steps; "
    "2 are allowed.",
    "rounding": "Some floats differ by rounding.",
    "held-generator": "The dataset holds a generator, which stoker reseeds in each worker, where "
    "torch repeats its draws. It was reseeded in the same way on torch's side.",
    "clock-seeds": "Where {libraries} would take a seed from the clock, both sides got the same "
    "fixed one.",
    "auto-workers": 'With num_workers="auto", batches are seeded one by one and go to any worker, '
    "so they are not torch's. They were compared with {workers}.",
    "threads": "With threads=, your own random draws don't repeat. Batches were compared with no "
    "threads.",
    "out-of-order": "With in_order=False, the order depends on timing. Batches were compared in "
    "order.",
    "skipped-samples": 'With on_error="skip", stoker leaves out the samples for which torch '
    'raises. Batches were compared with on_error="raise".',
    "promoted-dtypes": "Samples of one batch have different dtypes. stoker promotes them, as torch "
    "does without workers; torch's workers cast them to the first sample's.",
    "stop-iteration": "The dataset raises StopIteration, which ends torch's epoch early. stoker "
    "raises an error there, and the comparison stopped.",
}


class AppliedException(TypedDict):
    #: A key of `EXCEPTIONS`.
    kind: str
    text: str


@dataclass(frozen=True)
class LoaderTraits:
    workers: int
    prefetch: int
    auto: bool
    threads: bool
    in_order: bool
    skips: bool
    reseeds_held: bool
    #: The libraries whose seeds from the clock are fixed.
    clock_seeded: frozenset[str]
    #: Why stoker's engine does not run it, if it doesn't.
    passed_over: str | None
    #: The name of its class, if it had to be rebuilt as a plain loader.
    lost_class: str | None

    @property
    def repeatable(self) -> dict[str, Any]:
        """The changes without which torch could not give stoker's batches."""
        return {"in_order": True} | ({"on_error": "raise"} if self.skips else {})

    @property
    def fixed(self) -> dict[str, Any]:
        """The changes with which stoker makes torch's draws."""
        return {"num_workers": self.workers} | ({"threads": None} if self.threads else {})

    def exceptions(self, comparison: Comparison, applied: set[str]) -> list[AppliedException]:
        """Those that the comparison relied on. `applied` are the ones that took another run."""
        tolerance = comparison.tolerance
        needed = {
            "pixels": tolerance.pixel_levels > 0,
            "rounding": tolerance.rounded,
            "held-generator": self.reseeds_held,
            "clock-seeds": bool(self.clock_seeded),
            "out-of-order": not self.in_order,
            "skipped-samples": self.skips,
            "stop-iteration": comparison.stopped_early,
        }
        figures = {
            "levels": units.count(max(1, round(tolerance.pixel_levels)), "level"),
            "workers": units.count(self.workers, "worker"),
            "libraries": " or ".join(sorted(self.clock_seeded)),
        }
        return [
            {"kind": kind, "text": text.format(**figures)}
            for kind, text in EXCEPTIONS.items()
            if needed.get(kind) or kind in applied
        ]


def traits_of(side: LoaderSide) -> LoaderTraits:
    """Call it in a child. It returns once the dataset's files are old enough to be cached."""
    with side.entered() as original:
        run = side.cold(original)
        loader, options = run.loader, run.engine.options
        _wait_for_files(loader.dataset)
        return LoaderTraits(
            workers=int(loader.num_workers),
            prefetch=loader.prefetch_factor or 0,
            auto=isinstance(loader.num_workers, Auto),
            threads=bool(options.threads),
            in_order=loader.in_order,
            skips=options.on_error == "skip",
            reseeds_held=reseeds_held(loader),
            clock_seeded=frozenset(name.partition(".")[0] for name in clock_seeded(loader.dataset)),
            passed_over=swap.passed_over(loader),
            lost_class=None if type(loader) is type(original) else type(original).__name__,
        )


def _wait_for_files(dataset: Any) -> None:
    for path in filter(None, (sample_path(dataset, key) for key in (0, -1))):
        with suppress(OSError):
            if keys.key_of_file(os.stat(path)) is None:
                return time.sleep(keys.SETTLE_SECONDS)

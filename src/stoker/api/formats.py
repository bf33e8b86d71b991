"""`stoker.compare_formats`."""

import os
import shlex
import tempfile
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset, Subset, default_collate

from stoker import machine, overlay
from stoker.api.pack import dataset_in
from stoker.api.result import Result
from stoker.api.target import Target
from stoker.errors import StokerError
from stoker.inspection.generators import preserved
from stoker.loader.planning import planner
from stoker.loader.transforming import transformed
from stoker.processes.isolate import isolated
from stoker.processes.start_methods import forking
from stoker.progress import progress
from stoker.report.schema import FormatsData
from stoker.resources import Resources
from stoker.splits import with_usual_recipe
from stoker.storage import comparing
from stoker.storage.comparing import FormatResult
from stoker.storage.writing.source import source_of

#: Formats within this share of the fastest are as good, and win if they are clearly smaller.
AS_GOOD = 0.05
#: A conversion must bring this much.
WORTH_IT = 1.2
#: The best of many timings is often lucky, so a smaller gain than this is measured again.
SURE = 2.0


class FormatsResult(Result[FormatsData]):
    kind = "formats"


def compare_formats(dataset: Any, folder: str | os.PathLike[str] = ".") -> FormatsResult:
    """Measure each storage format on a sample of a dataset, and recommend one.

    Args:
        dataset: A map-style dataset, a loader or a data path.
        folder: On the disk to measure. What is written there is removed again.
    """
    if not os.path.isdir(folder):
        raise StokerError(f"{folder} is not a folder")
    target = _as_typed(dataset) if isinstance(dataset, Target) else None
    name, given = dataset_in(dataset)
    if isinstance(given, IterableDataset):
        raise StokerError(
            f"{name} is a stream, which can't be sampled. Pack it, and compare on the pack."
        )
    source = source_of(given, None)
    sample = comparing.DatasetSample.of(source)
    with preserved():
        timed = with_usual_recipe(given)
        # This loads the kernels once for all trials.
        planner.plan(timed, default_collate, True, Resources())
    transform = source.transform or (None if timed is given else timed.transform)
    # Where a pack can't be given the same steps, neither side is timed with them.
    if source.left_out and (
        source.runs
        or len(source.left_out) > 1
        or not isolated(partial(_applies, transform, source.plain))
    ):
        timed, transform = source.plain, None
    present, choices = Subset(timed, sample.indices), list(comparing.candidates())
    with (
        tempfile.TemporaryDirectory(prefix=".stoker-formats-", dir=folder) as scratch,
        progress("Measuring", 1 + len(choices)) as advance,
        forking(),
    ):
        overlay.exempt(scratch)

        def measured(format: str | None, compression: str | None = None) -> FormatResult:
            advance(1)
            if format is None:
                return comparing.measure(FormatResult(None), lambda: present, [])
            out = Path(scratch, "pack")
            return comparing.measure_format(sample, out, transform, format, compression)

        results = [measured(None), *starmap(measured, choices)]
        best, speed = _best(results, len(given) / len(sample.indices))
        if (gain := _gain(results[0], best)) and WORTH_IT <= gain < SURE:
            again = measured(None), measured(best.format, best.compression)
            if second := _gain(*again):
                results[0], results[results.index(best)] = again
                best, gain = again[1], second
    converts = gain is None or gain >= WORTH_IT
    return FormatsResult(
        {
            "source": name,
            "samples": len(sample.indices),
            "rows": len(given),
            "judged_by": speed,
            "results": results,
            "chosen": results.index(best) if converts else 0,
            "speedup": gain,
            "recommendation": {"format": best.format, "compression": best.compression}
            if converts
            else None,
            "command": _command(best, target) if converts else None,
        }
    )


def _as_typed(target: Target) -> str:
    """A script's text is quoted already, and has ARGS in place of its arguments."""
    is_script = target.script or target.text.startswith("-m ")
    columns = f"--columns {shlex.quote(','.join(target.columns))} " if target.columns else ""
    return target.text if is_script else columns + shlex.quote(target.text)


def _gain(present: FormatResult, other: FormatResult) -> float | None:
    now, then = (result.speeds.get("shuffled_warm") for result in (present, other))
    return then / now if now and then else None


def _applies(transform: Any, dataset: Any) -> bool:
    try:
        transformed(dataset[0], transform)
    except Exception:  # The user's code may raise anything.
        return False
    return True


def _best(results: list[FormatResult], scale: float) -> tuple[FormatResult, str]:
    written = [result for result in results[1:] if result.error is None]
    if not written:
        raise StokerError(f"no format could be measured: {results[1].error}")
    fits = min(result.bytes or 0 for result in written) * scale < machine.memory().available
    speed = "shuffled_warm" if fits or not written[0].speeds["shuffled_cold"] else "shuffled_cold"
    fastest = max(written, key=lambda result: result.speeds[speed] or 0)
    # Plain HDF5 is mapped and read just as .npy is, so any lead of its is noise.
    twins = [
        r
        for r in written
        if r.format == "npy" and (fastest.format, fastest.compression) == ("hdf5", None)
    ]
    fastest = (twins or [fastest])[0]
    bar, size = (1 - AS_GOOD) * (fastest.speeds[speed] or 0), (fastest.bytes or 0) / WORTH_IT
    smaller = [r for r in written if (r.speeds[speed] or 0) >= bar and (r.bytes or 0) < size]
    return min(smaller, key=lambda result: result.bytes or 0, default=fastest), speed


def _command(best: FormatResult, target: str | None) -> str:
    if target is None:
        return (
            f'stoker.pack(dataset, "packed", format="{best.format}", '
            f"compression={best.compression!r})"
        )
    compression = f" --compression {best.compression}" if best.compression else ""
    return f"stoker pack --format {best.format}{compression} {target} packed"

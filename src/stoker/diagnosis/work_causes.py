"""Causes inside the making of a batch."""

import re
from collections.abc import Iterator
from dataclasses import replace

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import STACKING_SECONDS
from stoker.diagnosis.stages import Stage
from stoker.findings import Finding, Severity

DECODED = "<decoded>"
_PLAIN_NAMED = ("read", "decode", "collate")
_SHRINKS = re.compile(r"Resize|Crop|MaxSize")
_HINTS = {
    "pandas": "Take the columns out of the DataFrame once, in __init__, as NumPy arrays.",
    "multiprocessing": "Start no processes for a sample: the loader's workers are the pool.",
    "concurrent": "Start no processes for a sample: the loader's workers are the pool.",
    "subprocess.py": "Start no process for each sample: convert the data once, beforehand.",
    "h5py": "Open the file once in each worker, on first use, and keep it open.",
    "zipfile.py": "Open the archive once in each worker, on first use, and keep it open.",
}


def causes(loop: LoopStats) -> Iterator[Finding]:
    severity, costs = loop.severity(loop.steady_fraction), loop.costs
    if severity is None or not loop.stages:
        return
    if outliers := _outliers(loop, severity):
        yield outliers
        return
    busy = min(costs.workers, costs.cores)
    is_hidden = costs.making < limits.HIDDEN * costs.step * busy
    if is_hidden or not (severity := loop.severity(loop.own_fraction)):
        return
    own_collate = loop.facts.get("collate") and loop.stages[0].kind == "collate"
    if costs.making / loop.rows < limits.TINY_SAMPLE_SECONDS and loop.rows >= 4 and not own_collate:
        if loop.runs_on_torch and loop.gain(costs.without(costs.cpu, 0)) >= limits.LEAST_GAIN:
            yield _per_sample(loop, severity)
        return
    for number, stage in enumerate(loop.stages):
        is_cause = number == 0 or stage.seconds >= limits.STAGE_SHARE * costs.making
        is_torchs_own = stage.kind == "collate" and not loop.facts.get("collate") and loop.workers
        if is_cause and not is_torchs_own and (stage.frame or stage.kind == "collate"):
            finding = _of_stage(loop, stage, severity)
            if loop.gain(costs.without(stage.cpu, stage.blocked)) >= limits.LEAST_GAIN:
                yield finding


def _of_stage(loop: LoopStats, stage: Stage, severity: Severity) -> Finding:
    costs = loop.costs
    each, whole = (units.duration(s / loop.rows) for s in (stage.seconds, costs.making))
    share = stage.blocked / stage.seconds
    how = "all on the CPU" if share < 0.1 else f"{share:.0%} of it blocked"
    name = stage.name.capitalize() if stage.kind in _PLAIN_NAMED else stage.name
    kind, more, fix, left = _ADVICE[stage.kind](loop, stage)
    source = stage.frame and loop.loader["sources"].get(f"{stage.frame.file}:{stage.frame.line}")
    return loop.finding(
        kind,
        severity,
        stage.where if stage.frame else loop.facts.get("collate") or f"{loop.name} default_collate",
        f"{name} takes {each} of {whole} a sample, {how}.{more}",
        fix,
        predicted_speedup=loop.gain(
            costs.without(stage.cpu * (1 - left), stage.blocked * (1 - left))
        ),
        details={"source": source, "share_left_after_fix": left},
    )


#: The kind, more evidence, the fix, and the share of the stage that would be left after it.
Advice = tuple[str, str, str, float]


def _read(loop: LoopStats, stage: Stage) -> Advice:
    totals = loop.fetches.totals
    ratio = totals.read_bytes / (totals.returned_bytes or 1)
    if ratio >= limits.READ_AMPLIFICATION or stage.cpu > stage.blocked:
        more = f" It reads {ratio:,.0f} bytes for each one returned." if ratio >= 2 else ""
        fix = (
            "Store it in chunks about the size of a sample, with light compression or none. "
            "`stoker formats` measures the choices."
        )
        return "slow-read", more, fix, 0.0
    fix = (
        'Overlap the reads, with stoker.DataLoader(threads="auto") or more workers, or copy the '
        "data to a local disk."
    )
    return "slow-read", "", fix, 0.0


def _decode(loop: LoopStats, stage: Stage) -> Advice:
    decoded, kept = loop.fetches.inputs.get(DECODED, {}).get("pixels", 0), loop.per_batch("pixels")
    wasteful = decoded and kept and decoded > 2 * kept
    more = f" It decodes {decoded / kept:.0f} pixels for each one kept." if wasteful else ""
    if not loop.runs_on_torch:
        return "slow-decode", more, "Give the cache more memory, or store smaller images.", 0.0
    fix = "Decode each image once: stoker.DataLoader caches them (try `stoker run --fast`)."
    return (
        "slow-decode",
        more,
        fix + " Or store them smaller: `stoker pack --max-side`." * bool(more),
        0.0,
    )


def _transform(loop: LoopStats, stage: Stage) -> Advice:
    given, kept = loop.fetches.inputs.get(stage.name, {}), loop.per_batch("pixels")
    shape = "x".join(map(str, given.get("shape", ())))
    more = f" Its input is {shape} {given['dtype']}." if shape else ""
    shrink = next(filter(_SHRINKS.search, given.get("later", ())), None)
    if shrink and not _SHRINKS.search(stage.name) and 0 < 1.5 * kept < given.get("pixels", 0):
        fix = f"It runs at full size, before {shrink}. Put {shrink} first."
        return "slow-transform", more, fix, kept / given["pixels"]
    if stage.is_stock and given.get("dtype", "").startswith("float") and stage.name != "Normalize":
        return "slow-transform", more, "It runs on floats. Put it before the conversion.", 0.4
    if stage.is_stock and loop.runs_on_torch:
        fix = "stoker.DataLoader fuses torchvision's transforms (try `stoker run --fast`)."
        return "slow-transform", more, fix, 0.15
    layout = " Its input is not contiguous, which may be why." * (given.get("contiguous") is False)
    fix = "Make it cheaper, or run it on whole batches on the GPU. If it isn't random, cache it."
    return "slow-transform", more + layout, fix, 0.0


def _code(loop: LoopStats, stage: Stage) -> Advice:
    library = max(stage.libraries, key=stage.libraries.__getitem__, default="")
    fix = "Do this once, in __init__ or beforehand, or keep its results with stoker.cached."
    more = f" Most is spent in {library.removesuffix('.py')}." if library else ""
    return "slow-dataset-code", more, _HINTS.get(library, fix), 0.0


def _collate(loop: LoopStats, stage: Stage) -> Advice:
    if loop.facts.get("collate"):
        fix = "Build the batch with whole-tensor calls, such as torch.stack or pad_sequence."
        return "slow-collate", "", fix, 0.0
    fix = "Return a few arrays, not lists of numbers. stoker.DataLoader reuses batch memory."
    return "slow-collate", "", fix, min(0.5, loop.rows * STACKING_SECONDS / stage.seconds)


_ADVICE = {
    "read": _read,
    "decode": _decode,
    "transform": _transform,
    "code": _code,
    "collate": _collate,
}


def _per_sample(loop: LoopStats, severity: Severity) -> Finding:
    costs = loop.costs
    return loop.finding(
        "per-sample-overhead",
        severity,
        loop.facts.get("dataset", loop.name),
        f"A sample takes only {units.duration(costs.making / loop.rows)}, but {loop.rows:,.0f} of "
        f"them are fetched and collated one by one: {units.duration(costs.making)} a batch.",
        "Index whole batches. stoker.DataLoader does, where __getitem__ only indexes arrays.",
        predicted_speedup=loop.gain(
            replace(costs.without(0.93 * costs.cpu, 0), workers=0, startup=0.0, sampler=0.0)
        ),
    )


def _outliers(loop: LoopStats, severity: Severity) -> Finding | None:
    counts, seconds = loop.fetches.sample_counts, loop.fetches.sample_seconds
    total = sum(counts)
    if not total:
        return None
    median = next(size for size in range(len(counts)) if 2 * sum(counts[: size + 1]) >= total)
    # Below a scheduler's time slice, a sample may only have been unlucky.
    start = max(median + limits.OUTLIER_DOUBLINGS + 1, (16_000).bit_length() + 1)
    few, slow = sum(counts[start:]), sum(seconds[start:])
    share = slow / max(sum(seconds), loop.fetches.totals.wall)  # Quick samples are not all timed.
    if few > limits.OUTLIER_COUNT_SHARE * total or share < limits.OUTLIER_TIME_SHARE:
        return None
    costs, held = loop.costs, loop.overheads["held_up"]
    named = [
        path or key for spent, key, path in loop.fetches.slowest if spent * 1e6 >= 1 << start - 1
    ]
    return loop.finding(
        "slow-outliers",
        severity,
        loop.stages[0].where,
        f"{few:,} of {total:,} samples take {units.duration(slow / few)} each, against "
        f"{units.duration((sum(seconds) - slow) / (total - few))} for the rest: "
        f"{share:.0%} of the work."
        + f" The loop waited {units.duration(held)} while later batches were ready."
        * (held > 0),
        "Shrink or drop these samples. stoker.DataLoader, or in_order=False, works around them.",
        predicted_speedup=loop.whole_gain(costs.without(costs.cpu * share, costs.blocked * share)),
        samples=[[name] for name in named],
    )

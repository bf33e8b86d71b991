"""A stage of the fetch that takes much of its time: reading, decoding, a transform and so on."""

import re
from collections.abc import Iterator

from stoker import units
from stoker.diagnosis import libraries, limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import (
    STACKING_SECONDS,
)
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.rules.samples import fetch_severity, has_tiny_samples
from stoker.diagnosis.schema import StageKind
from stoker.diagnosis.stages import Stage
from stoker.findings import Finding
from stoker.record.fetch_stats import DECODED

#: Bytes read for each byte returned, from which a read is mostly waste.
READ_AMPLIFICATION = 8
_SHRINKS = re.compile(r"Resize|Crop|MaxSize")


def _slow_stages(loop: LoopStats, kind: StageKind) -> Iterator[Stage]:
    """The stages of this kind that are worth a change."""
    if not fetch_severity(loop) or has_tiny_samples(loop):
        return
    costs = loop.costs
    for number, stage in enumerate(loop.stages):
        is_large = number == 0 or stage.seconds >= limits.STAGE_SHARE * costs.making
        has_place = stage.frame or kind == "collate"
        gain = loop.gain(costs.without(stage.cpu, stage.blocked))
        if stage.kind == kind and is_large and has_place and gain >= limits.LEAST_GAIN:
            yield stage


def _finding(
    kind: str, loop: LoopStats, stage: Stage, more: str, fix: str, left: float = 0.0
) -> Finding:
    """`more` is further evidence, and `left` the share of the stage that is left after the fix."""
    costs, frame = loop.costs, stage.frame
    each, whole = (units.duration(s / loop.rows) for s in (stage.seconds, costs.making))
    share = stage.blocked / stage.seconds
    how = "all on the CPU" if share < 0.1 else f"{share:.0%} of it blocked"
    name = stage.name if stage.kind in ("transform", "code") else stage.name.capitalize()
    source = frame and loop.loader["sources"].get(f"{frame.file}:{frame.line}")
    after = costs.without(stage.cpu * (1 - left), stage.blocked * (1 - left))
    return loop.finding(
        kind,
        fetch_severity(loop) or "note",
        stage.where if frame else loop.facts.get("collate") or f"{loop.name} default_collate",
        f"{name} takes {each} of {whole} a sample, {how}.{more}",
        fix,
        predicted_speedup=loop.gain(after),
        details={"source": source, "share_left_after_fix": left},
    )


def _read(loop: LoopStats) -> Iterator[Finding]:
    ratio = loop.fetches.totals.read_bytes / (loop.fetches.totals.returned_bytes or 1)
    for stage in _slow_stages(loop, "read"):
        more, fix = (
            "",
            (
                'Overlap the reads, with stoker.DataLoader(threads="auto") or more workers, or '
                "copy the data to a local disk."
            ),
        )
        if ratio >= READ_AMPLIFICATION or stage.cpu > stage.blocked:
            more = f" It reads {ratio:,.0f} bytes for each one returned." if ratio >= 2 else ""
            fix = (
                "Store it in chunks about the size of a sample, with light compression or none. "
                "`stoker formats` measures the choices."
            )
        yield _finding("slow-read", loop, stage, more, fix)


def _decode(loop: LoopStats) -> Iterator[Finding]:
    decoded, kept = loop.fetches.inputs.get(DECODED, {}).get("pixels", 0), loop.per_batch("pixels")
    is_wasteful = 0 < 2 * kept < decoded
    more = f" It decodes {decoded / kept:.0f} pixels for each one kept." if is_wasteful else ""
    for stage in _slow_stages(loop, "decode"):
        library = stage.decoder.library if stage.decoder else ""
        if not stage.is_cached:
            fix = libraries.advice("slow-decode", library) or (
                f"stoker's loader doesn't cache this call of {library}. Decode each file once, "
                "beforehand, and store the arrays."
            )
        elif loop.runs_on_torch:
            fix = "Decode each file once: stoker.DataLoader caches them (try `stoker run --fast`)."
        else:
            fix = "Give the cache more memory."
        fix += " Or store the images smaller: `stoker pack --max-side`." * is_wasteful
        yield _finding("slow-decode", loop, stage, more, fix)


def _transform(loop: LoopStats) -> Iterator[Finding]:
    for stage in _slow_stages(loop, "transform"):
        given, kept = loop.fetches.inputs.get(stage.name, {}), loop.per_batch("pixels")
        shape = "x".join(map(str, given.get("shape", ())))
        more = f" Its input is {shape} {given['dtype']}." if shape else ""
        shrink = next(filter(_SHRINKS.search, given.get("later", ())), None)
        on_floats = given.get("dtype", "").startswith("float") and stage.name != "Normalize"
        if shrink and not _SHRINKS.search(stage.name) and 0 < 1.5 * kept < given.get("pixels", 0):
            fix = f"It runs at full size, before {shrink}. Put {shrink} first."
            left = kept / given["pixels"]
        elif stage.fused_from and on_floats:
            fix, left = "It runs on floats. Put it before the conversion.", 0.4
        elif stage.fused_from and loop.runs_on_torch:
            fix = (
                f"stoker.DataLoader fuses {stage.fused_from}'s transforms "
                "(try `stoker run --fast`)."
            )
            left = 0.15
        else:
            more += " Its input is not contiguous, which may be why." * (
                given.get("contiguous") is False
            )
            fix = (
                "Make it cheaper, or run it on whole batches on the GPU. "
                "If it isn't random, cache it."
            )
            left = 0.0
        yield _finding("slow-transform", loop, stage, more, fix, left)


def _dataset_code(loop: LoopStats) -> Iterator[Finding]:
    for stage in _slow_stages(loop, "code"):
        more = f" Most is spent in {stage.library}." if stage.library else ""
        fix = libraries.advice("slow-dataset-code", stage.library) or (
            "Do this once, in __init__ or beforehand, or keep its results with stoker.cached."
        )
        yield _finding("slow-dataset-code", loop, stage, more, fix)


def _collate(loop: LoopStats) -> Iterator[Finding]:
    for stage in _slow_stages(loop, "collate"):
        if loop.facts.get("collate"):
            fix = "Build the batch with whole-tensor calls, such as torch.stack or pad_sequence."
            yield _finding("slow-collate", loop, stage, "", fix)
        elif not loop.workers:  # In a worker, torch's collation is a part of the transfer.
            fix = (
                "Return a few arrays, not lists of numbers. stoker.DataLoader reuses batch memory."
            )
            left = min(0.5, loop.rows * STACKING_SECONDS / stage.seconds)
            yield _finding("slow-collate", loop, stage, "", fix, left)


RULES = (
    Rule(_read, bound="io"),
    Rule(_decode, blames_computing=True),
    Rule(_transform, blames_computing=True),
    Rule(_dataset_code, blames_computing=True),
    Rule(_collate, blames_computing=True),
)

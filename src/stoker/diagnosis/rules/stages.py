"""A stage of the fetch that takes much of its time: reading, decoding, a transform and so on."""

import math
import re
from collections.abc import Iterator

from stoker import units
from stoker.diagnosis import fast, libraries, limits
from stoker.diagnosis.advice import hint_for, how_to_keep
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.rules.samples import fetch_severity, has_tiny_samples
from stoker.diagnosis.schema import StageKind
from stoker.diagnosis.stages import Stage
from stoker.findings import Finding
from stoker.record.fetch_stats import DECODED

#: Bytes read for each byte returned, from which a read is mostly waste.
READ_AMPLIFICATION = 8
#: Pixels or frames decoded for each one kept, from which decoding is mostly waste.
DECODE_AMPLIFICATION = 2
#: The cache is at work if later epochs wait for no more than this share of the first one's wait.
WARM_SHARE = 0.5
#: It is advised if it has room for this share of the set.
LEAST_CACHED = 0.25
_FILLS = "The first epoch fills the cache, and later ones read from it."
_MORE_ROOM = "Give the cache more memory (--cache), or a folder (--cache-dir)."
_RANDOM = re.compile(r"Rand")
_SHRINKS = re.compile(r"Resize|Crop|MaxSize")


def slow_stages(loop: LoopStats, kind: StageKind) -> Iterator[Stage]:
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


def stage_finding(
    kind: str, loop: LoopStats, stage: Stage, more: str, fix: str, left: float = 0.0
) -> Finding:
    """`more` is further evidence, and `left` the share of the stage that is left after the fix."""
    costs, frame = loop.costs, stage.frame
    each, whole = (units.duration(s / loop.rows) for s in (stage.seconds, costs.making))
    share = stage.blocked / stage.seconds
    how = "all on the CPU" if share < 0.1 else f"{share:.0%} of it blocked"
    name = (
        stage.name.capitalize()
        if stage.name in ("reading", "decoding", "collation")
        else stage.name
    )
    source = stage.built_at[1] if stage.built_at else frame and loop.classifier.calls.source(frame)
    after = costs.without(stage.cpu * (1 - left), stage.blocked * (1 - left))
    return loop.finding(
        kind,
        fetch_severity(loop) or "note",
        stage.where if frame else loop.facts.get("collate") or f"{loop.name} default_collate",
        f"{name} takes {each} of {whole} a sample, {how}.{more}{stage.path_words}",
        fix,
        predicted_speedup=loop.gain(after),
        details={"source": source, "share_left_after_fix": left, "path": stage.path},
    )


def remedy(loop: LoopStats, stage: Stage, otherwise: str) -> tuple[str, float]:
    """The library's own remedy and stoker's, where they apply, and the share that is left."""
    hint = hint_for(loop, stage)
    if stage.how == "caches" and _cache_is_at_work(loop):
        return " ".join(filter(None, [hint, _FILLS])), 0.0
    if not stage.how or not loop.runs_on_torch or loop.facts.get("passed_over"):
        return hint or otherwise, 0.0
    held = fast.cached_share(loop) if stage.how == "caches" else 1.0
    if held < LEAST_CACHED:
        share = f"only {held:.0%}" if held >= 0.01 else "under 1%"
        return f"{hint or otherwise} stoker's cache has room for {share} of the set.", 0.0
    verb = "does it for whole batches" if stage.how == "batches" else f"{stage.how} it"
    ours = f"stoker.DataLoader {verb} (try `stoker run --fast`)."
    left = held * stage.left + (1 - held) * min(stage.cold, stage.seconds)
    return (f"{hint} Or: {ours}", 0.0) if hint else (ours, left / stage.seconds)


def _cache_is_at_work(loop: LoopStats) -> bool:
    later = loop.later_wait_share
    return not loop.runs_on_torch and later is not None and later <= WARM_SHARE


def _read(loop: LoopStats) -> Iterator[Finding]:
    ratio = loop.fetches.totals.read_bytes / (loop.fetches.totals.returned_bytes or 1)
    for stage in slow_stages(loop, "read"):
        more, overlap = (
            "",
            "more workers"
            if loop.facts.get("stream")
            else 'stoker.DataLoader(threads="auto") or more workers',
        )
        fix = f"Overlap the reads, with {overlap}, or copy the data to a local disk."
        if ratio >= READ_AMPLIFICATION or stage.cpu > stage.blocked:
            more = f" It reads {ratio:,.0f} bytes for each one returned." if ratio >= 2 else ""
            fix = "Store it in chunks about the size of a sample, with light compression or none."
            fix += " `stoker formats` measures the choices." * (not loop.facts.get("stream"))
        yield stage_finding("slow-read", loop, stage, more, *remedy(loop, stage, fix))


def _decode(loop: LoopStats) -> Iterator[Finding]:
    decoded, kept = loop.fetches.inputs.get(DECODED, {}).get("pixels", 0), loop.per_batch("pixels")
    is_wasteful = 0 < DECODE_AMPLIFICATION * kept < decoded
    more = f" It decodes {decoded / kept:.0f} pixels for each one kept." if is_wasteful else ""
    for stage in slow_stages(loop, "decode"):
        library = stage.decoder.library if stage.decoder else ""
        otherwise = libraries.advice("slow-decode", library) or (
            f"stoker's loader doesn't cache this call of {library}. " * (not stage.how)
            + "Decode each file once, beforehand, and store the arrays."
        )
        if stage.how and not loop.runs_on_torch:
            fix, left = " ".join(filter(None, [hint_for(loop, stage), _why_not_cached(loop)])), 0.0
        else:
            fix, left = remedy(loop, stage, otherwise)
        if is_wasteful:
            fix += (
                " Or store the images smaller"
                + ": `stoker pack --max-side PIXELS TARGET OUT`" * (not loop.facts.get("stream"))
                + "."
            )
        yield stage_finding("slow-decode", loop, stage, more + _frames(loop), fix, left)


def _why_not_cached(loop: LoopStats) -> str:
    is_early = loop.batches * loop.rows < 2 * (loop.samples_an_epoch or math.inf)
    if is_early or _cache_is_at_work(loop):
        return _FILLS
    fits = "The whole set fits the cache, unless `cache=` makes that smaller."
    return _MORE_ROOM if fast.cached_share(loop) < 1 else f"{_FILLS} {fits}"


def _frames(loop: LoopStats) -> str:
    decoded = loop.fetches.most_frames
    kept = loop.per_batch("clip_frames") or float(bool(loop.per_batch("pixels")))
    if decoded <= kept:
        return ""
    keeps = f", and keeps {kept:.0f}" if kept else ""
    return f" It decodes {decoded:,} frames or more for one sample{keeps}."


def _transform(loop: LoopStats) -> Iterator[Finding]:
    for stage in slow_stages(loop, "transform"):
        given, kept = loop.fetches.inputs.get(stage.name, {}), loop.per_batch("pixels")
        shape = "x".join(map(str, given.get("shape", ())))
        more = f" Its input is {shape} {given['dtype']}." if shape else ""
        shrink = next(filter(_SHRINKS.search, given.get("later", ())), None)
        on_floats = given.get("dtype", "").startswith("float") and stage.name != "Normalize"
        is_early = shrink and not _SHRINKS.search(stage.name) and stage.how != "caches"
        if is_early and 0 < 1.5 * kept < given.get("pixels", 0):
            fix = f"It runs at full size, before {shrink}. Put {shrink} first."
            left = kept / given["pixels"]
        elif stage.how == "fuses" and on_floats and not hint_for(loop, stage):
            fix, left = "It runs on floats. Put it before the conversion.", 0.4
        else:
            if given.get("contiguous") is False and not stage.how:
                more += " Its input is not contiguous, which may be why."
            cheaper = "Make it cheaper, or run it on whole batches on the GPU."
            if loop.gives_fixed_samples or not _RANDOM.match(stage.name):
                cheaper += f" Or {how_to_keep(loop, stage)}."
            fix, left = remedy(loop, stage, cheaper)
        yield stage_finding("slow-transform", loop, stage, more, fix, left)


def _dataset_code(loop: LoopStats) -> Iterator[Finding]:
    for stage in slow_stages(loop, "code"):
        frame = stage.user_frame
        is_draw = frame and loop.classifier.first_draw(frame) == frame.line
        first = (
            "This line is random, so it can't be done once. Draw whole arrays in one call"
            if is_draw and stage.library in ("", "random")
            else "Do this once, in __init__ or beforehand"
        )
        fix = f"{first}, or {how_to_keep(loop, stage)}."
        yield stage_finding(
            "slow-dataset-code", loop, stage, stage.inner_words, *remedy(loop, stage, fix)
        )


RULES = (
    Rule(_read, bound="io"),
    Rule(_decode, blames_computing=True),
    Rule(_transform, blames_computing=True),
    Rule(_dataset_code, blames_computing=True),
)

"""Predicts what `--fast` would gain, from the profile and the adapters."""

from dataclasses import replace

from stoker.diagnosis import limits
from stoker.diagnosis.libraries import adapter_of, path_of
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import STACKING_SECONDS, Costs
from stoker.diagnosis.schema import FastForecast
from stoker.diagnosis.stages import Stage
from stoker.diagnosis.threads import is_matrix_product
from stoker.record.fetch_stats import DECODED

#: What stoker's loader takes for a batch: in a worker, in the loop, and where it has no worker.
SENDING_SECONDS, RECEIVING_SECONDS, GATHERING_SECONDS = 150e-6, 150e-6, 35e-6
#: For each byte of a batch: the page faults of torch's collation, and of the user's own arrays,
#: which stoker's workers avoid by using their memory again; and writing into such memory.
COLLATION_FAULTS, ARRAY_FAULTS, WRITING = 0.65e-9, 0.35e-9, 0.07e-9
#: Page faults are taken to leave at least this share of a stage.
LEAST_LEFT = 0.15
#: The share that is left of a known dataset of images, with the cache and without.
WHOLE_IMAGES_LEFT, WHOLE_IMAGES_COLD = 0.05, 0.5
#: The model leaves some of torch's costs out. So the measured time counts, up to this many times
#: the model's, unless fetches spent this share of their time waiting for a core.
MOST_UNEXPLAINED, CROWDED_SHARE = 1.5, 0.35
#: A step on torch's loader has this many times the cost of freeing a batch, with its cache misses.
#: And it begins on a core that was asleep.
FREEING_FACTOR, WAKING_SECONDS = 2.5, 100e-6
#: A product on BLAS's threads waits for a few time slices while other workers have the cores.
#: On one thread it takes at least this share of that time.
STALL_SECONDS, PRODUCT_LEFT = 0.012, 0.1
#: A stage is named from this share of a batch's time.
NAMED_SHARE = 0.05


def forecast(loop: LoopStats) -> FastForecast | None:
    """None if it runs on stoker's loader already, or if its fetches or its step were not seen."""
    if not loop.runs_on_torch or not loop.stages or loop.is_prefetcher:
        return None
    reason, needed = loop.facts.get("passed_over"), _cache_bytes(loop)
    held, command = cached_share(loop), loop.record.get("command")
    later = loop.later_epochs()
    return {
        "speedup": 1.0 if reason else _gain(later, held),
        "first_epoch_speedup": 1.0 if reason else _gain(loop, 0.0),
        "stages": {} if reason else _large_stages(later, held),
        "cache_bytes": needed,
        "cache_room": _cache_room(loop),
        "reason": reason,
        "command": f"stoker run --fast {command}" if command else "stoker.enable()",
    }


def cached_share(loop: LoopStats) -> float:
    """The share of the set that the cache has room for."""
    needed, room = _cache_bytes(loop), _cache_room(loop)
    return 1.0 if not needed or room is None else min(1.0, room / needed)


def _cache_room(loop: LoopStats) -> int | None:
    return health.get("cache_room") if (health := loop.record["health"]) else None


def _large_stages(loop: LoopStats, held: float) -> dict[str, str | None]:
    if loop.classifier.reads_whole_batches:
        return {"fetching and collation": "batches"}
    large = (s for s in loop.stages if s.frame and s.seconds >= NAMED_SHARE * loop.costs.making)
    if _is_known_images(loop):
        return {s.name: s.how or "batches" for s in large}
    return {s.name: s.how for s in large if s.how or _left(loop, s, held) > s.seconds / 2}


def _gain(loop: LoopStats, held: float) -> float:
    """With this share of the set in the cache. Starting workers counts if each epoch does it."""
    costs, starts = loop.own_costs, loop.overheads["iterators"]
    restarts = starts > 1 and not loop.facts.get("persistent_workers")
    now = replace(costs, startup=costs.startup * restarts)
    if loop.shares_cores:
        now = replace(now, step=_calm_step(loop))
    after = _after(loop, now, held)
    if now.workers and not loop.shares_cores:  # The step had waited for the workers' cores.
        freed = (now.on_cpu - after.on_cpu) / now.cores
        waited = min(max(0.0, freed), now.step - _calm_step(loop))
        after = replace(after, step=max(0.0, after.step - waited))
    is_crowded = (loop.queued_share or 0) > CROWDED_SHARE
    measured = 0.0 if is_crowded else loop.period - costs.startup + now.startup
    before = max(now.period, min(measured, MOST_UNEXPLAINED * now.period))
    # What is unexplained stays where the fetch stays much as it is.
    unexplained = (before - now.period) * min(1.0, after.period / now.period) ** 2
    return max(1.0, before / (after.period + unexplained))


def _calm_step(loop: LoopStats) -> float:
    """Without its wait for a core: as long for each second on the CPU as that of the fetches."""
    costs, totals = loop.costs, loop.fetches.totals
    stretch = totals.queued / (totals.cpu or 1)
    queued = min(costs.step * stretch / (1 + stretch), costs.step_cpu * stretch)
    return max(costs.step - queued, min(costs.step, costs.step_cpu / costs.cores - costs.receiving))


def _after(loop: LoopStats, now: Costs, held: float) -> Costs:
    step = (
        max(0.0, now.step - FREEING_FACTOR * loop.freeing - WAKING_SECONDS)
        if now.workers
        else now.step
    )
    if loop.classifier.reads_whole_batches:
        cpu = GATHERING_SECONDS + sum(stage.left for stage in loop.stages)
        return Costs(cpu, step=step, cores=now.cores)
    shares = [(stage, _left(loop, stage, held) / stage.seconds) for stage in loop.stages]
    cpu = sum(stage.cpu * share for stage, share in shares)
    blocked = sum(stage.blocked * share for stage, share in shares)
    if _is_known_images(loop):
        rendering = sum(stage.cpu * share for stage, share in shares if stage.kind == "transform")
        cpu = max(rendering, now.cpu * (held * WHOLE_IMAGES_LEFT + (1 - held) * WHOLE_IMAGES_COLD))
        cpu /= 1 if now.workers else now.cores  # Its kernels then run on threads.
    # A library's threads are at work while the fetch is blocked on them.
    left = blocked / now.blocked if now.blocked > now.helping / 2 else cpu / (now.cpu or 1)
    helping = 0.0 if _has_blas_threads(loop) else now.helping * left
    after = replace(now, cpu=cpu, blocked=blocked, helping=helping)
    if not now.workers:
        return after
    copying = WRITING * loop.per_batch("returned_bytes") * _copies(loop)
    return replace(
        after,
        # torch's worker is also blocked while its other thread sends.
        blocked=max(0.0, blocked - now.sending),
        sending=min(now.sending, SENDING_SECONDS + copying),
        receiving=min(now.receiving, RECEIVING_SECONDS),
        step=step,
        step_cpu=RECEIVING_SECONDS + min(step * now.cores, max(0.0, now.step_cpu - now.receiving)),
    )


def _left(loop: LoopStats, stage: Stage, held: float) -> float:
    """Its seconds a batch on stoker's loader."""
    # A call whose hit would cost more than itself is not cached.
    warm = min(stage.seconds, stage.left + min(stage.cpu, stage.a_sample * loop.rows))
    left, n_bytes = held * warm + (1 - held) * stage.cold, loop.per_batch("returned_bytes")
    left -= _stalled(loop, stage)
    if stage.kind == "collate" and loop.workers and not _copies(loop):
        stacking = STACKING_SECONDS * loop.rows * max(1, loop.per_batch("objects"))
        return min(left, WRITING * n_bytes + stacking)
    if stage.kind == "collate":
        return min(left, max(left - COLLATION_FAULTS * n_bytes, WRITING * n_bytes))
    frees_batch = stage.frame is None
    makes_arrays = stage.user_frame is not None and n_bytes > loop.rows * limits.MB
    if stage.kind == "code" and loop.workers and (frees_batch or makes_arrays):
        return max(left - ARRAY_FAULTS * n_bytes, LEAST_LEFT * left)
    return left


def _has_blas_threads(loop: LoopStats) -> bool:
    """Whether each worker keeps threads of BLAS spinning. stoker's workers have none."""
    costs = loop.costs
    if costs.helping < limits.HELPING_SHARE * costs.cpu or loop.facts.get("chose_threads"):
        return False
    return any(is_matrix_product(stack, loop.classifier.calls) for stack in loop.fetches.stacks)


def _stalled(loop: LoopStats, stage: Stage) -> float:
    """Its seconds that are saved as BLAS has one thread. That one does the others' work too."""
    if not _has_blas_threads(loop):
        return 0.0
    calls, threads = loop.classifier.calls, 1 + loop.costs.helping / loop.costs.cpu
    seconds = sum(s for stack, s in stage.unsaved.items() if is_matrix_product(stack, calls))
    return seconds - max(PRODUCT_LEFT * seconds, (seconds - STALL_SECONDS * loop.rows) * threads)


def _copies(loop: LoopStats) -> bool:
    """Whether a batch is copied to be sent, as it is not built by torch's own collation."""
    return bool(loop.facts.get("collate")) or not loop.facts.get("batch_size")


def _is_known_images(loop: LoopStats) -> bool:
    """Whether the dataset, each transform and the collation are all known to stoker."""
    frames = {frame for stack in loop.fetches.stacks for frame in stack}
    is_known = any(frame.function in adapter_of(frame).whole_datasets for frame in frames)
    is_known = loop.facts.get("whole_images") or (is_known and all(map(path_of, frames)))
    is_fused = all(stage.how for stage in loop.stages if stage.kind == "transform")
    return is_known and is_fused and not loop.facts.get("collate")


def _cache_bytes(loop: LoopStats) -> int | None:
    """For the whole set. None if nothing would be cached, or if its length is not known."""
    cached = [stage for stage in loop.stages if stage.how == "caches"]
    if not cached or not (samples := loop.samples_an_epoch):
        return None
    if pixels := loop.fetches.inputs.get(DECODED, {}).get("pixels"):
        return round(samples * 3 * pixels)
    n_bytes = sum(stage.cached_bytes for stage in cached) or loop.per_batch("returned_bytes")
    return round(samples * n_bytes / loop.rows)

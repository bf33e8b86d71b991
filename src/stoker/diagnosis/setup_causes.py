"""Causes around the making of batches: workers, cores, start-up, the sampler and transfers."""

from collections.abc import Iterator
from dataclasses import replace

from stoker import units
from stoker.diagnosis import limits
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.model import (
    COPY_SECONDS_A_BYTE,
    FREEING_SHARE,
    IDLE_RECEIVING_SECONDS,
    START_SECONDS,
)
from stoker.findings import Finding


def causes(loop: LoopStats) -> Iterator[Finding]:
    checks = (_sampler, _startup, _transfer, _too_few_workers, _contention, _device_copy)
    return filter(None, (check(loop) for check in checks if loop.batches))


def _share(loop: LoopStats, seconds_a_batch: float) -> float:
    return min(loop.fraction, seconds_a_batch * loop.batches / (loop.wait + loop.step))


def _sampler(loop: LoopStats) -> Finding | None:
    costs = loop.costs
    share = _share(loop, costs.sampler)
    if not (severity := loop.severity(share)) or costs.sampler < 2e-6 * loop.rows:
        return None
    return loop.finding(
        "slow-sampler",
        severity,
        loop.facts["sampler"],
        f"The sampler takes {units.duration(costs.sampler)} a batch, in the training process.",
        "Draw all of an epoch's indices in one array operation, and compute the rest once.",
        predicted_speedup=loop.gain(replace(costs, sampler=0.0)),
    )


def _startup(loop: LoopStats) -> Finding | None:
    costs, starts = loop.costs, loop.overheads["iterators"]
    each, share = costs.startup * loop.batches / max(starts, 1), _share(loop, costs.startup)
    severity = loop.severity(share)
    if not severity or not starts or (starts < 3 and each < limits.SLOW_START_SECONDS):
        return None
    if not loop.workers and loop.batches >= 2 * starts and each < limits.SLOW_START_SECONDS:
        return None
    if loop.loader["hang"] or loop.loader["deaths"]:  # Stopping then waits for the lost worker.
        return None
    where, fix, gain = _startup_advice(loop, share)
    seen = (
        f"The loader started {units.count(starts, 'time')}, at {units.duration(each)} each, for "
        f"{units.figure(loop.batches / starts)} batches a start."
    )
    if pickled := loop.overheads.get("pickled_bytes"):
        seen += f" Each worker is sent the dataset as a pickle of {units.size(pickled)}."
    if (pickled or 0) > limits.LARGE_PICKLE_BYTES:
        fix += " Keep large data in tensors, which are shared, or load it in the worker."
    return loop.finding(
        "slow-startup",
        severity,
        where,
        seen,
        fix,
        predicted_speedup=gain,
        details={"pickled_bytes": pickled},
    )


def _startup_advice(loop: LoopStats, share: float) -> tuple[str, str, float | None]:
    """The place, the fix and its gain."""
    costs, starts = loop.costs, loop.overheads["iterators"]

    def gain(starts_left: int) -> float | None:
        saved = share * (1 - starts_left / starts)
        return 1 / (1 - saved) if saved < 1 else None

    if loop.batches < 2 * starts and starts >= 3:
        return (
            loop.facts["loop"],
            "Call iter(loader) once, and next() on it for each step.",
            gain(1),
        )
    if loop.workers and 2 * loop.facts.get("loaders", 1) > max(starts, 2):
        alone = loop.gain(replace(costs, workers=0, startup=0.0))
        if alone >= limits.WORKERS_SUFFICE * (gain(1) or 1):
            return loop.name, "Each pass has a new loader, and is short. Set num_workers=0.", alone
        fix = "Each pass has a new loader. Build one, with persistent_workers=True, and keep it."
        return loop.name, fix, gain(1)
    if starts > 1 and not loop.facts.get("persistent_workers"):
        fix = "Set persistent_workers=True, unless the dataset changes by epoch."
        return loop.name, fix, gain(1)
    fix = "Do less when a worker starts: in worker_init_fn, or on first use."
    if loop.facts.get("start_method") != "fork":
        fix += " Each worker also imports the script."
    return loop.name, fix, gain(0)


def _transfer(loop: LoopStats) -> Finding | None:
    costs, severity = loop.costs, loop.severity(loop.steady_fraction)
    if not severity or not loop.workers or not loop.runs_on_torch:
        return None
    # With workers, torch collates into fresh shared memory, and pays for each page there.
    stock = [
        stage for stage in loop.stages if stage.kind == "collate" and not loop.facts["collate"]
    ]
    filling = sum(stage.cpu for stage in stock)
    n_bytes, tensors = loop.per_batch("returned_bytes"), loop.per_batch("tensors")
    moving = filling + costs.sending + costs.receiving
    bulky = n_bytes > limits.MB or tensors > 16 or loop.per_batch("objects") > 1000
    if not bulky or moving < limits.STAGE_SHARE * (costs.making - filling + moving):
        return None
    faults = max(0.0, filling - n_bytes * COPY_SECONDS_A_BYTE)
    after = replace(
        costs.without(faults, 0),
        sending=0.0,
        step=max(costs.step / 2, costs.step - FREEING_SHARE * loop.handover),
        receiving=min(costs.receiving, IDLE_RECEIVING_SECONDS),
        step_cpu=max(0.0, costs.step_cpu - costs.receiving),
    )
    return loop.finding(
        "slow-transfer",
        severity,
        loop.name,
        f"Moving a batch from its worker takes {units.duration(moving)}, for "
        f"{units.size(n_bytes)} in {tensors:,.0f} tensors. Making it takes "
        f"{units.duration(costs.making - filling)}.",
        "Use stoker.DataLoader, which reuses its shared memory. Or send "
        + ("fewer tensors: stack or pad them." if tensors > 16 else "less, such as uint8."),
        predicted_speedup=loop.whole_gain(after),
    )


def _too_few_workers(loop: LoopStats) -> Finding | None:
    costs, severity = loop.costs, loop.severity(loop.own_fraction)
    if not severity or not costs.making or not (loop.runs_on_torch or costs.workers):
        return None
    workers = costs.fewest_workers(limits.MOST_WORKERS, loop.handover)
    after = costs.with_workers(workers, loop.handover)
    if not costs.workers:
        starting = START_SECONDS * loop.overheads["iterators"] / loop.batches
        after = replace(after, startup=starting, receiving=after.receiving + IDLE_RECEIVING_SECONDS)
    gain = loop.gain(after)
    if workers <= costs.workers or gain < 1.2:
        return None
    blocks = costs.blocked > costs.cpu
    why = "it is mostly blocked" if blocks else f"there are {costs.cores:g} cores"
    return loop.finding(
        "too-few-workers",
        severity,
        loop.name,
        f"With num_workers={costs.workers}, a batch takes {units.duration(costs.making)} to make "
        f"and {units.duration(costs.step)} to use, and {why}.",
        f"Set num_workers={workers}."
        + " First split the stream by worker, or samples will repeat." * loop.facts["stream"],
        predicted_speedup=gain,
        details={"num_workers": workers, "blocks": blocks, "keeps_up": after.keeps_up},
    )


def _contention(loop: LoopStats) -> Finding | None:
    queued, costs, totals = loop.queued_share, loop.costs, loop.fetches.totals
    severity = loop.severity(loop.steady_fraction)
    if not severity or not loop.workers or queued is None or queued < limits.QUEUED_SHARE:
        return None
    cores = loop.cores
    seen = f"Workers wait for a core {queued:.0%} of the time: "
    throttled = (loop.record["health"] or {}).get("throttled", 0)
    gain = None
    if costs.cores < min(cores, loop.workers):
        seen += (
            f"all {loop.workers} are tied to {units.count(int(costs.cores), 'core')} of {cores:g}."
        )
        fix = (
            "Reset the affinity in worker_init_fn: os.sched_setaffinity(0, range(os.cpu_count()))."
        )
        gain = loop.gain(costs.with_cores(cores, loop.handover))
    elif totals.helper_cpu > limits.HELPING_SHARE * totals.cpu and loop.fetches.native_threads > 0:
        seen += f"each runs {loop.fetches.native_threads} more threads of OpenCV, OpenMP or BLAS."
        fix = "Call cv2.setNumThreads(0) in worker_init_fn, and set OMP_NUM_THREADS=1."
    elif loop.workers >= 3 * cores or throttled > limits.NOTABLE * (loop.wait + loop.step):
        seen += f"{loop.workers} of them share {cores:g} cores"
        seen += f", throttled for {units.duration(throttled)}." if throttled else "."
        fix = f"Set num_workers={costs.fewest_workers(loop.workers, 0.0)}."
    elif loop.shares_cores:  # Nothing in the script is at fault.
        severity = "note"
        seen += f"this job uses only {costs.on_cpu / loop.period:.1f} of {cores:g} cores."
        fix = "Other programs use the rest. Stop them, or ask for cores that are not shared."
    else:
        return None
    return loop.finding("cpu-contention", severity, loop.name, seen, fix, predicted_speedup=gain)


def _device_copy(loop: LoopStats) -> Finding | None:
    copies, period = loop.loader["copies"], loop.period
    seconds = copies["seconds"] / (copies["steps"] or 1)
    if seconds < limits.NOTABLE * period or copies["bytes"] < limits.MB * copies["steps"]:
        return None
    unpinned = copies["unpinned_bytes"] > copies["bytes"] / 2
    return loop.finding(
        "slow-device-copy",
        "warning" if seconds > limits.SIGNIFICANT * period else "note",
        copies["where"] or loop.name,
        f"Copying {units.size(copies['bytes'] / copies['steps'])} to the GPU takes "
        f"{units.duration(seconds)} of each {units.duration(period)}"
        + (", from memory that is not pinned." if unpinned else ", with the GPU idle."),
        'Use stoker.DataLoader(device="cuda"), which copies during the step before.'
        + " Or set pin_memory=True, and copy with non_blocking=True." * unpinned,
        predicted_speedup=period / (period - min(seconds, 0.9 * period)),
    )

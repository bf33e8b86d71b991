"""Whether a stream's workers divide its samples, with none repeated and none missed."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import get_worker_info

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.epochs import sets_epoch, start_epoch, takes_epoch
from stoker.integrity.pipeline.samples import digest, fields_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split
from stoker.integrity.pipeline.workers import on_workers
from stoker.loader.execution.settings import Auto
from stoker.units import count


@dataclass
class StreamPass:
    #: For each worker, each sample's digests by field.
    samples: dict[int, list[dict[str, int]]] = field(default_factory=lambda: defaultdict(list))
    batches: int = 0
    complete: bool = True

    @property
    def total(self) -> int:
        return sum(map(len, self.samples.values()))

    def part(self, samples: list[dict[str, int]]) -> list[dict[str, int]]:
        """What to compare. Only the start of an endless stream, which repeats by design."""
        return samples if self.complete else samples[: limits.STREAM_START]

    @property
    def all(self) -> list[dict[str, int]]:
        return [sample for samples in self.samples.values() for sample in samples]


def workers_of(split: Split) -> int:
    workers = split.loader.num_workers
    return 1 if isinstance(workers, Auto) else min(workers, limits.MAX_STREAM_WORKERS)


def read_stream(split: Split, workers: int) -> StreamPass:
    def digest_samples(samples: Any) -> tuple[int, list[dict[str, int]]]:
        info, each = get_worker_info(), samples if split.batches else [samples]
        digests = [{path: digest(value) for path, value in fields_of(s).items()} for s in each]
        return info.id if info else 0, digests

    found, clock = StreamPass(), None
    unbatched = {"drop_last": False} if split.batches else {}
    for worker, digests in on_workers(
        split, workers, digest_samples, persistent_workers=False, **unbatched
    ):
        clock = clock or ProbeDeadline(split.seconds)
        found.samples[worker] += digests
        found.batches += not split.loader.drop_last or len(digests) == split.loader.batch_size
        if clock.is_up() and len(found.samples) >= min(workers, 2):
            found.complete = False
            break
    return found


def overlap(first: list[dict[str, int]], second: list[dict[str, int]]) -> float:
    """The largest share in common, of any field that tells samples apart."""
    shares = [0.0]
    for path in first[0] if first and second else ():
        a, b = ({sample.get(path) for sample in samples} for samples in (first, second))
        if len(a) >= max(4, 0.9 * len(first)):
            shares.append(len(a & b) / min(len(a), len(b)))
    return max(shares)


def check_stream(split: Split, notes: ProbeResults) -> None:
    start_epoch(split, 0)
    if split.trains and takes_epoch(split.dataset) and split.program.whole:
        shuffles = split.program.calls("shuffle|permutation|randperm")
        if shuffles and not sets_epoch(split, sampler=False) and not split.program.uses_framework:
            proof = "The stream shuffles by its epoch, and the training loop never calls set_epoch."
            fix = "Call dataset.set_epoch(epoch) at the start of every epoch."
            notes.report("same-order", "warning", split.place(), proof, fix)
    if (workers := workers_of(split)) < 2:
        return
    many = read_stream(split, workers)
    one = read_stream(split, 1)
    whole = many.complete and one.complete
    first, second = many.part(many.samples[0]), many.part(many.samples[1])
    # Workers that each make up samples of their own give more of them, and that is no fault.
    if overlap(first, second) > 0.8 or (
        whole and many.total >= 2 * one.total and not _are_distinct(many)
    ):
        totals = f": {many.total:,} in an epoch, against {one.total:,} with one worker" * whole
        notes.report(
            "repeated-samples",
            "error",
            split.place(),
            f"Each of the {workers} workers gave the same samples{totals}.",
            "In __iter__, take every num_workers-th item or file, from get_worker_info().id on.",
        )
    elif whole and many.total < one.total - workers:
        notes.report(
            "missed-samples",
            "error",
            split.place(),
            f"{workers} workers gave {count(many.total, 'sample')}, "
            f"and one worker gave {one.total:,}.",
            "Split by worker in one place only. Some libraries do it themselves.",
        )


def _are_distinct(found: StreamPass) -> bool:
    whole = {tuple(sample.values()) for sample in found.all}
    return len(whole) > 0.75 * found.total

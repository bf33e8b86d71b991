"""Whether training gets its classes mixed."""

from typing import Any

import numpy as np

from stoker.findings import Severity
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.label_fields import names_label
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split
from stoker.units import count

_STREAM_FIX = (
    "Shuffle the samples once, when you write the shards. Otherwise use a buffer about as large as "
    "the data, or read from many shards at once."
)


def may_train(split: Split) -> bool:
    """A script's loader often has no telling name."""
    signs = "backward|shuffle|randrange|randint" if split.is_stream else "backward"
    return not split.bare and (
        split.trains or (split.is_alone and bool(split.program.calls(signs)))
    )


def check_stream_order(split: Split, notes: ProbeResults) -> None:
    """Reads for longer than other probes do: a sorted stream may start with a long first class."""
    labels: list[Any] = []
    clock, next_look = None, 256
    for sample in split.dataset:
        clock = clock or ProbeDeadline(
            limits.ORDER_PROBES * split.seconds
        )  # After the buffer fills.
        labels += _labels(sample, split)
        if not labels:
            return
        if clock.is_up() or len(labels) >= limits.MAX_STREAM_LABELS:
            notes.skip(split, f"the order of the labels past {count(len(labels), 'sample')}")
            break
        if len(labels) >= next_look:
            next_look *= 2
            _report(split, so_far := ProbeResults(), labels, fixed=True)
            if any(finding.severity == "error" for finding in so_far.findings):
                break
    _report(split, notes, labels, fixed=True)


def _labels(sample: Any, split: Split) -> list[Any]:
    """Of one sample, or of a batch that the stream has made."""
    fields = fields_of(sample)
    stacks = (v for v in fields.values() if isinstance(v, np.ndarray) and v.ndim > 1)
    shapes = {(len(stack),) for stack in stacks if not split.batches}
    for value in (fields[path] for path in fields if names_label(path)):
        if isinstance(value, str):
            return [value]
        if isinstance(value, np.ndarray) and (value.size == 1 or value.shape in shapes):
            return value.ravel().tolist()
    return []


def check_label_order(split: Split, notes: ProbeResults, labels: np.ndarray, fixed: bool) -> None:
    if not split.is_stream and may_train(split):
        _report(split, notes, labels, fixed)


def _report(split: Split, notes: ProbeResults, labels: Any, fixed: bool) -> None:
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or len(numbers) < limits.MIN_CLASS_SIZE * len(sizes):
        return
    by_chance = float(np.sum(sizes * (sizes - 1.0))) / len(numbers) / (len(numbers) - 1)
    changes, expected = int(np.count_nonzero(np.diff(numbers))), len(numbers) * (1 - by_chance)
    # Samplers put some of a class together on purpose, and streams give several crops of an image.
    gap = 8 if fixed else max(8, _batch_size(split))
    alike = _alike(numbers, gap)
    severity: Severity = "error"
    if fixed and expected >= 10 and changes <= limits.SORTED_CHANGES * expected:
        proof = (
            f"Over {count(len(numbers), 'sample')} in a row, the label changes "
            f"{count(changes, 'time')}. Shuffled, it would change about {expected:,.0f} times."
        )
    elif _is_clustered(alike, by_chance, len(numbers) / (1 if fixed else gap)):
        severity = "error" if alike - by_chance > (1 - by_chance) / 2 else "warning"
        proof = (
            f"Over {count(len(numbers), 'sample')} in a row, those that come close together share "
            f"their label {alike:.0%} of the time. Shuffled, it would be {by_chance:.0%}."
        )
    else:
        return
    fix = _STREAM_FIX if split.is_stream else "Pass shuffle=True, or shuffle the whole order."
    notes.report("not-shuffled", severity if split.trains else "warning", split.name, proof, fix)


def _batch_size(split: Split) -> int:
    sampler = split.loader.batch_sampler
    return split.loader.batch_size or (len(list(next(iter(sampler)))) if sampler else 1)


def _alike(numbers: np.ndarray, gap: int) -> float:
    gaps = [n for n in range(gap, gap + 8) if n < len(numbers)]
    return float(np.mean([np.mean(numbers[n:] == numbers[:-n]) for n in gaps])) if gaps else 0.0


def _is_clustered(alike: float, by_chance: float, size: float) -> bool:
    excess = (alike - by_chance) / (1 - by_chance)
    is_sure = excess * np.sqrt(size * (1 - by_chance) / by_chance) > limits.ORDER_DEVIATIONS
    is_large = excess >= limits.CLUSTERED_EXCESS or alike >= limits.CLUSTERED_RATIO * by_chance
    return bool(is_sure and is_large)

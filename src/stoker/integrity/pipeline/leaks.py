"""What two splits have in common, though no sample of one is a copy of the other's."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations
from typing import Any

from stoker.findings import Finding, Severity
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.rows import RECORDING
from stoker.integrity.pipeline.served import ServedSamples
from stoker.integrity.pipeline.split import ProbeResults
from stoker.integrity.pipeline.windows import overlapping
from stoker.splits import is_image_name
from stoker.units import count

#: A key of the first split, and one of the second.
Pairs = list[tuple[Any, Any]]
#: A model of many voices is told the speaker, and is evaluated on speakers that it knows.
_SPEAKER_FIELD = re.compile(r"speaker|spk|'sid'", re.IGNORECASE)


def pairs_apart(served: list[ServedSamples]) -> Iterable[tuple[ServedSamples, ServedSamples]]:
    """Splits for different purposes, with training first."""
    with_role = sorted((e for e in served if e.split.role), key=lambda e: not e.split.trains)
    return ((a, b) for a, b in combinations(with_role, 2) if a.split.role != b.split.role)


def leak(
    first: ServedSamples,
    second: ServedSamples,
    pairs: Pairs,
    proof: str,
    fix: str,
    sure: bool = True,
) -> Finding:
    severity: Severity = "error" if sure and first.split.trains else "warning"
    samples = [[_name(first, a), _name(second, b)] for a, b in pairs]
    details = {"splits": [[first.split.role, second.split.role] for _ in pairs]}
    where = f"{first.split.name} and {second.split.name}"
    return Finding("leakage", severity, where, proof, fix, samples=samples, details=details)


def _name(served: ServedSamples, key: Any) -> str | int:
    return served.rows.files.get(key) or served.split.identify(key)


def check_leaks(served: list[ServedSamples], notes: ProbeResults, scanned: bool) -> None:
    """One finding for each pair of splits. `scanned` says that their files are compared later."""
    tests: list[Callable[[ServedSamples, ServedSamples], Finding | None]] = [_groups]
    if not notes.has("leakage"):
        tests = [*[_same_files] * (not scanned), _same_contents, _windows, _groups]
    for first, second in pairs_apart(served):
        if finding := next(filter(None, (test(first, second) for test in tests)), None):
            notes.findings.append(finding)


def _shared(first: dict[Any, Any], second: dict[Any, Any]) -> Pairs:
    theirs = {value: key for key, value in first.items()}
    return [(theirs[value], key) for key, value in second.items() if value in theirs]


def _is_one_each(values: dict[Any, Any]) -> bool:
    return len(set(values.values())) > len(values) / 2


def _same_files(first: ServedSamples, second: ServedSamples) -> Finding | None:
    a, b = ({k: os.path.abspath(p) for k, p in e.rows.files.items()} for e in (first, second))
    if not (_is_one_each(a) and _is_one_each(b) and (pairs := _shared(a, b))):
        return None
    # Among a few samples, even shards look like one file each.
    example = a[pairs[0][0]]
    if not (first.rows.has_all_files or is_image_name(example) or RECORDING.search(example)):
        return None
    proof = f"{len(pairs):,} of {count(len(b), 'file')} of the second are read by the first too."
    return leak(first, second, pairs, proof, "Split the list of files once, with one seed.")


def _same_contents(first: ServedSamples, second: ServedSamples) -> Finding | None:
    a, b = first.rows.contents, second.rows.contents
    if not (_is_one_each(a) and _is_one_each(b) and (pairs := _shared(a, b))):
        return None
    proof = f"{len(pairs):,} of {count(len(b), 'stored sample')} of the second are in the first."
    return leak(first, second, pairs, proof, "Drop repeated rows before you split.")


def _windows(first: ServedSamples, second: ServedSamples) -> Finding | None:
    a, b = first.fetched, second.fetched
    if a.inputs is None or b.inputs is None or not (found := overlapping(a.inputs, b.inputs)):
        return None
    return leak(
        first,
        second,
        [(a.input_keys[n], b.input_keys[m]) for n, m in found],
        f"{len(found):,} of {count(len(b.inputs), 'window')} of the second begin and end inside "
        "windows of the first. They are cut from the same stretch of one series.",
        "Split the series by time, or by recording, before you cut it into windows.",
    )


def _groups(first: ServedSamples, second: ServedSamples) -> Finding | None:
    for shown_by, a in first.rows.groups.items():
        b = second.rows.groups.get(shown_by, {})
        if not (pairs := _shared(a, b)) or not _are_groups(first, second, shown_by):
            continue
        one_each = {b[theirs]: (ours, theirs) for ours, theirs in pairs}
        return leak(
            first,
            second,
            list(one_each.values()),
            f"By {shown_by}, {count(len(one_each), 'group')}, such as {next(iter(one_each))}, "
            f"lie on both sides, with {len(pairs):,} of the {count(len(b), 'sample')} of the "
            "second. The score says little about a new patient, speaker or video.",
            "Keep each group in one split, as scikit-learn's GroupShuffleSplit does.",
            sure=False,
        )
    return None


def _are_groups(first: ServedSamples, second: ServedSamples, shown_by: str) -> bool:
    a, b = first.rows.groups[shown_by], second.rows.groups[shown_by]
    n_groups = len({*a.values(), *b.values()})
    # With one sample each, they are the samples' own numbers, which may start again in each split.
    if n_groups < limits.MIN_GROUPS or all(len(set(g.values())) == len(g) for g in (a, b)):
        return False
    if shown_by == "the files' names" and _are_numbered_apart(first, second):
        return False
    is_input = any(map(_SPEAKER_FIELD.search, first.fetched.numeric_fields))
    return not is_input and not _are_classes(a, first.fetched.labels)


def _are_numbered_apart(first: ServedSamples, second: ServedSamples) -> bool:
    """train/video1/001.jpg and val/video1/001.jpg are of two videos."""
    a, b = (
        {(group, os.path.basename(each.rows.names[key])) for key, group in groups.items()}
        for each in (first, second)
        for groups in [each.rows.groups["the files' names"]]
    )
    return bool(a & b)


def _are_classes(groups: dict[Any, str], labels: dict[Any, int]) -> bool:
    """Telling speakers or faces apart needs each of them on both sides."""
    by_label = defaultdict(set)
    for key in groups.keys() & labels.keys():
        by_label[labels[key]].add(groups[key])
    is_one_each = all(len(own) == 1 for own in by_label.values())
    return is_one_each and 0 < len(by_label) <= len(set(groups.values()))

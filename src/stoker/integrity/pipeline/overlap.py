"""Shared indices and exact copies, for data of any kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.findings import Finding
from stoker.integrity import copy_findings
from stoker.integrity.copy_findings import CopyMember
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.leaks import leak, pairs_apart
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.served import ServedSamples
from stoker.integrity.pipeline.split import ProbeResults
from stoker.units import count

#: Keys, and a digest for each.
Digests = tuple[list[Any], np.ndarray]


def check_indices(served: list[ServedSamples], notes: ProbeResults) -> bool:
    """Whether splits are cut from one dataset and share rows of it."""
    found = False
    for first, second in pairs_apart(served):
        if shared := list(_shared_rows(first, second)):
            found = True
            proof = (
                f"{len(shared):,} of the {count(len(second.keys), 'sample')} in the second are "
                "rows of the same dataset that the first gets too."
            )
            fix = "Split the indices once, with one seed, and give each loader its own part."
            notes.findings.append(leak(first, second, shared, proof, fix))
    return found


def _shared_rows(first: ServedSamples, second: ServedSamples) -> Iterator[tuple[Any, Any]]:
    located = stored.locate_keys(first.split.dataset, first.keys)
    theirs = defaultdict(list)
    for leaf, places, rows in located:
        theirs[id(leaf)].append((places, rows))
    for leaf, places, rows in stored.locate_keys(second.split.dataset, second.keys):
        for their_places, their_rows in theirs[id(leaf)]:
            _, a, b = np.intersect1d(their_rows, rows, return_indices=True)
            for ours, own in zip(their_places[a].tolist(), places[b].tolist(), strict=True):
                yield first.keys[ours], second.keys[own]


def check_copies(served: list[ServedSamples], notes: ProbeResults) -> None:
    held = list(filter(None, map(_stored_digests, served)))
    # The two sorts of digest can't be compared with each other.
    found = held if len(held) == len(served) else list(map(_fetched_digests, served))
    digests = np.concatenate([own for _, own in found])
    _, numbers, times = np.unique(digests, return_inverse=True, return_counts=True)
    # Data with few possible values repeats by nature.
    if len(times) <= 0.3 * len(digests):
        return
    groups: dict[int, list[CopyMember]] = defaultdict(list)
    by_split = np.split(numbers, np.cumsum([len(keys) for keys, _ in found]))
    for each, (keys, _), own in zip(served, found, by_split, strict=False):
        where = each.split.role or each.split.name
        for place in np.flatnonzero(times[own] > 1).tolist():
            key = keys[place]
            groups[own.item(place)].append(CopyMember(key, where, each.fetched.labels.get(key)))
    findings = copy_findings.of_groups([(m, 1.0) for m in groups.values()], "sample")
    notes.findings += [_in_proportion(finding, served, len(digests)) for finding in findings]


def _in_proportion(finding: Finding, served: list[ServedSamples], total: int) -> Finding:
    """Copies that are rare in text, or were made on purpose, are only a note."""
    is_text = all(each.batch_fields for each in served)
    if finding.kind != "leakage" and is_text and len(finding.samples) < limits.RARE_COPIES * total:
        reason = f"That is too few of {total:,} to change what is learnt."
    elif finding.kind == "duplicate" and _are_oversampled(finding, served[0]):
        reason = "They are of some classes only, as oversampling leaves them."
    else:
        return finding
    return replace(finding, severity="note", evidence=f"{finding.evidence} {reason}")


def _are_oversampled(finding: Finding, first: ServedSamples) -> bool:
    repeated = {label for group in finding.details["labels"] for label in group} - {None}
    commonest = [label for label, _ in _distinct_labels(finding, first).most_common(1)]
    is_many = finding.where == "train" and len(finding.samples) >= limits.MIN_OVERSAMPLED
    return is_many and bool(repeated) and repeated.isdisjoint(commonest)


def _distinct_labels(finding: Finding, served: ServedSamples) -> Counter[int]:
    copies = {key for group in finding.samples for key in group[1:]}
    return Counter(label for key, label in served.fetched.labels.items() if key not in copies)


def _fetched_digests(served: ServedSamples) -> Digests:
    digests = served.fetched.digests
    return list(digests), np.array(list(digests.values()), np.uint64)


def _stored_digests(served: ServedSamples) -> Digests | None:
    """Of all rows, where the samples are rows of one array as it is. Fetching sees only some."""
    keys = list(dict.fromkeys(served.keys)) if served.keys and type(served.keys[0]) is int else []
    found: list[Any] = []
    digests = []
    for leaf, places, rows in stored.locate_keys(served.split.dataset, keys):
        arrays = [c for c in stored.columns_of(leaf).values() if getattr(c, "ndim", 0) > 1]
        largest = max(arrays, key=lambda array: array.nbytes, default=None)
        if largest is None or largest.nbytes > limits.SEARCHED_ARRAY_BYTES:
            return None
        table = fields_of(largest)[""]
        if not isinstance(table, np.ndarray) or table[0].nbytes < limits.DISTINCT_BYTES:
            return None
        step = max(1, limits.WHOLE_ARRAY_BYTES // table[0].nbytes)
        for at in range(0, len(rows), step):
            some = table[rows[at : at + step]].reshape(-1, table[0].size)
            varied = (some != some[:, :1]).any(axis=1)
            whole = np.ascontiguousarray(some[varied]).view(f"V{table[0].nbytes}").ravel().tolist()
            digests.append(np.fromiter(map(hash, whole), np.int64).view(np.uint64))
            found += map(keys.__getitem__, places[at : at + step][varied].tolist())
    return (found, np.concatenate(digests)) if found else None

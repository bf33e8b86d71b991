"""A split's labels: their range, their order and their balance."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from stoker.inspection.datasets import attributes
from stoker.integrity import classes
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.fetched import FetchedSamples
from stoker.integrity.pipeline.shuffling import check_label_order
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count


def leaves(split: Split) -> list[Any]:
    if split.is_stream or not hasattr(type(split.dataset), "__len__") or not len(split.dataset):
        return [split.dataset]
    some = np.linspace(0, len(split.dataset) - 1, 256).astype(int).tolist()
    return [leaf for leaf, _, _ in stored.locate_keys(split.dataset, some)]


def class_map(split: Split) -> dict[str, int] | None:
    for leaf in leaves(split):
        own = attributes(leaf)
        if isinstance(known := own.get("class_to_idx"), dict):
            return {str(name): int(number) for name, number in known.items()}
        if isinstance(names := own.get("classes"), list) and all(type(n) is str for n in names):
            return {name: number for number, name in enumerate(names)}
    return None


def class_count(split: Split) -> int | None:
    own = attributes(leaves(split)[0])
    size = len(class_map(split) or ()) or own.get("num_classes", own.get("n_classes"))
    return size if type(size) is int else None


def labels_in_order(
    split: Split, keys: list[Any], fetched: FetchedSamples
) -> tuple[list[Any], np.ndarray]:
    """Keys and labels, as served. All of them if the dataset stores them, else those fetched."""
    labels = np.zeros(len(keys), np.int64)
    parts = (
        stored.locate_keys(split.dataset, keys) if fetched.labels and not split.is_stream else []
    )
    seen = np.array([fetched.labels.get(key, np.nan) for key in keys] if parts else [])
    for leaf, places, rows in parts:
        known = ~np.isnan(seen[places])
        columns = (_whole_numbers(column) for column in stored.columns_of(leaf).values())
        fitting = (
            c for c in columns if c is not None and (c[rows][known] == seen[places][known]).all()
        )
        if not known.any() or (column := next(fitting, None)) is None:
            break
        labels[places] = column[rows]
    else:
        if parts:
            return keys, labels
    some = [
        key for key in keys or fetched.keys if isinstance(key, int | str) and key in fetched.labels
    ]
    return some, np.array([fetched.labels[key] for key in some], np.int64)


def _whole_numbers(column: Any) -> np.ndarray | None:
    with suppress(TypeError, ValueError, RuntimeError, LookupError):
        if isinstance(column[0], tuple | list) and len(column[0]) == 2:
            column = [entry[1] for entry in column]
        if np.ndim(column[0]) == 0 and not isinstance(column[0], str):
            array = np.asarray(column)
            return array if array.dtype.kind in "iuf" else None
    return None


def check_labels(
    split: Split, notes: ProbeResults, keys: list[Any], fetched: FetchedSamples, fixed: bool
) -> dict[str, int]:
    """Returns each class's count."""
    keys, labels = labels_in_order(split, keys, fetched)
    counts, names = Counter(labels.tolist()), class_map(split)
    if not counts or (not names and len(labels) < limits.MIN_CLASS_SIZE * len(counts)):
        return {}
    _check_range(split, notes, keys, labels, names)
    check_label_order(split, notes, labels, fixed)
    by_number = {number: name for name, number in (names or {}).items()}
    named = {
        by_number.get(n, str(n)): c
        for n, c in sorted(counts.items())
        if n not in limits.IGNORED_LABELS
    }
    if split.trains and (finding := classes.imbalance(split.name, named)):
        notes.findings.append(finding)
    return named


def _check_range(
    split: Split, notes: ProbeResults, keys: list[Any], labels: np.ndarray, names: Any
) -> None:
    size = class_count(split)
    if names and sorted(names.values()) != list(range(len(names))):
        return
    used = ~np.isin(labels, limits.IGNORED_LABELS)
    if split.trains and (labels == limits.IGNORED_LABELS[0]).all():
        proof = f"All {count(len(labels), 'label')} are -100, which the loss leaves out."
        notes.report("bad-targets", "error", split.place(), proof, "Check the map of the labels.")
    is_signed_pair = set(labels.tolist()) == {-1, 1}
    bad = used & ((labels < 0) | (labels >= size if size else False))
    if bad.any() and not is_signed_pair and (size or (labels[bad] == -1).all()):
        limit = f"0 to {size - 1}" if size else "0 and above"
        notes.report(
            "bad-values",
            "error" if size else "warning",
            split.place(),
            f"{count(int(bad.sum()), 'label')}, such as {labels[bad][0]}, lie outside {limit}.",
            "Number the classes from 0, and drop or ignore the samples that have none.",
            (split.identify(keys[place]) for place in np.flatnonzero(bad)),
        )

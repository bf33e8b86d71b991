"""Checks a table's column of labels."""

import re

import numpy as np

from stoker.integrity import classes
from stoker.integrity.log import CheckLog, Fault
from stoker.integrity.tables.roles import plain_name
from stoker.integrity.tables.rows import MAX_CLASSES, NO_LABEL, Rows
from stoker.splits import role_of

#: With fewer rows for each value, the labels are measurements or identifiers.
MIN_CLASS_SIZE = 4
#: With fewer training rows for each class, a class may be absent by chance.
ROWS_A_CLASS = 10

UNLABELLED = Fault(
    "bad-targets",
    "error",
    "row",
    "with no label",
    'Label them, or remove them. If a word such as NA is a class, give --missing-labels "".',
)
UNKNOWN = Fault(
    "bad-targets",
    "error",
    "row",
    "with a label that is none of the column's classes",
    "Correct the labels, or add the class to the column's names.",
)
UNTRAINED = Fault(
    "class-mismatch",
    "warning",
    "row",
    "with a label that training never shows",
    "Correct the label, or move some of its rows to training.",
)


def check(rows: Rows, log: CheckLog) -> None:
    labels, trained = rows.table["label"], np.zeros(0, np.int64)
    seen: set[int] = set()
    named = {
        part.split: names
        for part in rows.parts
        for column, names in part.class_names.items()
        if plain_name(column) == rows.label
    }
    maps = {split: {name: n for n, name in enumerate(own)} for split, own in named.items()}
    log.findings += classes.mismatches(maps, "Give every split's column the same class names.")
    for split in sorted(rows.splits, key=lambda split: role_of(split) != "train"):
        own, role = np.flatnonzero(rows.table["split"] == rows.splits[split]), role_of(split)
        codes, counts = np.unique(labels[own], return_counts=True)
        # A test set without answers has none, or one stand-in such as -1.
        is_blind = len(codes) == 1 and role != "train" and len(rows.splits) > 1
        if is_blind and codes[0] not in seen:
            labels[own] = NO_LABEL
            continue
        seen.update(codes[codes != NO_LABEL][:MAX_CLASSES].tolist())
        blank = own[labels[own] == NO_LABEL]
        has_column = np.isin(rows.table["part"][blank], list(rows.labelled_parts))
        add_rows(rows, log, UNLABELLED, blank[has_column])
        codes, counts = codes[codes != NO_LABEL], counts[codes != NO_LABEL]
        names = [rows.classes.get(code, "") for code in codes.tolist()]
        if split in named:
            odd = [code for code, name in zip(codes, names, strict=True) if name not in maps[split]]
            _add_labelled(rows, log, UNKNOWN, own[np.isin(labels[own], odd)])
        elif len(trained) and role in ("val", "test"):
            _add_labelled(
                rows, log, UNTRAINED, own[np.isin(labels[own], np.setdiff1d(codes, trained))]
            )
        if split not in named and not _are_classes(names, int(counts.sum())):
            continue
        log.class_counts[split] = dict(sorted(zip(names, counts.tolist(), strict=True)))
        if role not in ("val", "test"):
            log.findings += filter(None, [classes.imbalance(split, log.class_counts[split])])
        if role == "train" and counts.sum() >= ROWS_A_CLASS * len(codes):
            trained = np.union1d(trained, codes)


def _are_classes(names: list[str], n_rows: int) -> bool:
    """Not measurements or identifiers, nor several classes in one cell."""
    if n_rows < MIN_CLASS_SIZE * len(names):
        return False
    pieces = [re.findall(r"[^,;|\[\]'\" ]+(?: [^,;|\[\]'\" ]+)*", name) for name in names]
    singles = {own[0] for own in pieces if len(own) == 1}
    are_lists = any(len(own) > 1 and singles.issuperset(own) for own in pieces)
    return not are_lists and not any(re.fullmatch(r"-?\d*\.\d+", name) for name in names)


def _add_labelled(rows: Rows, log: CheckLog, fault: Fault, chosen: np.ndarray) -> None:
    add_rows(rows, log, fault, chosen, [f"the label is {name}" for name in rows.labels_of(chosen)])


def add_rows(
    rows: Rows, log: CheckLog, fault: Fault, chosen: np.ndarray, reasons: list[str] | None = None
) -> None:
    cases = rows.splits_of(chosen), rows.names_of(chosen), reasons or [""] * len(chosen)
    for split, name, reason in zip(*cases, strict=True):
        log.add(fault, split, [name], reason)

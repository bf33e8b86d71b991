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
#: Beside 0 and 1, the label -1 is taken for a class if this share of the rows has it.
SIGNED_SHARE = 0.1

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
MINUS_ONE = Fault(
    "bad-values",
    "warning",
    "row",
    "with the label -1, among classes that are numbered from 0",
    "Number the classes from 0, and drop or ignore the rows that have none.",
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
        if split not in named and (fault := _of_minus_one(log.class_counts[split])):
            add_rows(rows, log, fault, own[labels[own] == codes[names.index("-1")]])
        if role not in ("val", "test"):
            log.findings += filter(None, [classes.imbalance(split, log.class_counts[split])])
        if role == "train" and counts.sum() >= ROWS_A_CLASS * len(codes):
            trained = np.union1d(trained, codes)


def _of_minus_one(counts: dict[str, int]) -> Fault | None:
    """-1 is a class beside 1 alone, and often in sentiment, where it is no rarity."""
    if not {"-1", "0"} <= set(counts) or not all(n.isdecimal() for n in set(counts) - {"-1"}):
        return None
    is_common = counts["-1"] >= SIGNED_SHARE * sum(counts.values())
    is_signed = is_common and set(counts) == {"-1", "0", "1"}
    return MINUS_ONE._replace(severity="note") if is_signed else MINUS_ONE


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

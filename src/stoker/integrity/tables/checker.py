"""Checks all rows of a table: gaps, labels and copies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.errors import StokerError
from stoker.integrity.files.hub_images import MASK_COLUMN
from stoker.integrity.files.items import Collection, ImageItem, refuse_too_many
from stoker.integrity.files.labels.labelled import LabelOptions
from stoker.integrity.log import CheckLog, Fault, listed
from stoker.integrity.tables import copies, labels
from stoker.integrity.tables.parts import BROKEN_ROW, Part
from stoker.integrity.tables.roles import Role, plain_name
from stoker.integrity.tables.rows import Rows
from stoker.splits import role_of

#: A field that is empty in more than this share of the rows is optional.
OPTIONAL_SHARE = 0.1

EMPTY_ROW = Fault(
    "bad-values", "warning", "row", "with empty text", "Fill them in, or remove them."
)
NO_ROWS = Fault("missed-samples", "warning", "file", "with no rows", "Write it again.")
NOT_FINITE = Fault(
    "bad-values",
    "error",
    "row",
    "with NaN, infinity or a missing number",
    "Fill or drop them, unless the loss masks them: one makes every weight NaN.",
)


class CheckedTable(NamedTuple):
    """What a table holds for the other checks, and what was done here."""

    images: Collection
    recordings: Collection
    has_compared: bool
    has_labels: bool


def check(
    parts: Sequence[Part],
    options: LabelOptions,
    wanted: Sequence[str] | None,
    log: CheckLog,
    compare: bool = True,
) -> CheckedTable:
    rows = Rows(parts, options, None if wanted is None else set(map(plain_name, wanted)))
    rows.read()
    _refuse_unknown_columns(rows, [*(wanted or ()), *filter(None, [options.label_column])])
    for part, line, reason in rows.broken:
        log.add(BROKEN_ROW, part.split, [f"{part.path}:{line}"], reason)
    log.counts["row"] += len(rows.table)
    if not len(rows.table):
        if not rows.broken:
            raise StokerError(f"{listed(part.path for part in parts)} has no rows")
        return CheckedTable(Collection(), Collection(), False, False)
    _note_splits(rows, log)
    has_files = any(part.images or part.recordings for part in parts)
    _check_gaps(rows, log, is_numeric=not (has_files or rows.named(Role.TEXT)))
    if rows.label:
        labels.check(rows, log)
    # Captions, questions and transcripts repeat from one image or recording to the next.
    compare = compare and not has_files
    found = copies.find(rows) if compare else None
    log.findings += found or []
    if found is None and compare:
        log.skipped.append("Copies of rows, as rows of so few values may be equal by chance.")
    images, recordings = (_files(rows, kind, log) for kind in ("images", "recordings"))
    _say_what_was_read(rows, log, found is not None)
    return CheckedTable(images, recordings, found is not None, bool(rows.label))


def _note_splits(rows: Rows, log: CheckLog) -> None:
    sizes = np.bincount(rows.table["split"], minlength=len(rows.splits))
    log.rows_by_split |= {split: int(sizes[n]) for split, n in rows.splits.items()}
    for part in rows.parts if rows.has_several_splits else ():
        if part.split not in rows.splits:
            log.add(NO_ROWS, part.split, [part.path])


def _refuse_unknown_columns(rows: Rows, asked: list[str]) -> None:
    files = (name for part in rows.parts for name in (*part.images, *part.recordings, *part.unread))
    present = rows.spellings | {plain_name(name): name for name in files}
    for name in asked if len(rows.table) else ():
        if plain_name(name) not in present:
            raise StokerError(f"{rows.parts[0].path} has no column {name}")


def _check_gaps(rows: Rows, log: CheckLog, is_numeric: bool) -> None:
    """Beside text or files, single numbers are often optional facts that no model gets."""
    empty: dict[int, str] = {}
    splits = rows.table["split"]
    sizes = np.bincount(splits)
    for name, found in rows.gaps.items():
        gaps, role, column = np.concatenate(found), rows.columns[name].role, rows.spellings[name]
        shares = (np.bincount(splits[gaps], minlength=len(sizes)) / np.maximum(sizes, 1))[
            splits[gaps]
        ]
        if role in (Role.TEXT, Role.ANSWER):
            is_fault = (shares <= OPTIONAL_SHARE) | rows.table["is_empty"][gaps]
            empty |= dict.fromkeys(gaps[is_fault].tolist(), f"the column {column} is empty")
        else:
            is_input = is_numeric or role is Role.ARRAY
            fault = NOT_FINITE if is_input else NOT_FINITE._replace(severity="note")
            # A test set may have an empty column where its answers would be.
            gaps = gaps[(shares < 1) | [role_of(s) != "test" for s in rows.splits_of(gaps)]]
            labels.add_rows(rows, log, fault, gaps, [f"that is in the column {column}"] * len(gaps))
    for row in np.flatnonzero(rows.table["is_empty"]).tolist():
        empty.setdefault(row, "the row has no text")
    chosen = sorted(empty)
    labels.add_rows(rows, log, EMPTY_ROW, np.array(chosen, int), [empty[row] for row in chosen])
    if NOT_FINITE in log.cases:  # A row counts once, however many of its columns have a gap.
        cases = {(case.where, case.names[0]): case for case in log.cases[NOT_FINITE][::-1]}
        log.cases[NOT_FINITE] = list(cases.values())[::-1]


def _files(rows: Rows, kind: str, log: CheckLog) -> Collection:
    """Of several columns, the first that does not hold masks."""
    # Hugging Face turns images upright.
    collection = Collection(labels_are_listed=True, ignored=("turned",))
    collection.may_repeat = bool(rows.named(Role.TEXT, Role.ANSWER))
    names = list(dict.fromkeys(name for part in rows.parts for name in getattr(part, kind)))
    names.sort(key=lambda name: bool(MASK_COLUMN.search(name)))
    for number, part in enumerate(rows.parts if names else ()):
        if column := getattr(part, kind).get(names[0]):
            start, stop = rows.table["part"].searchsorted([number, number + 1])
            own = np.arange(start, stop)
            refuse_too_many(len(collection.items) + len(own))
            fields = zip(rows.names_of(own), rows.splits_of(own), rows.labels_of(own), strict=True)
            array = len(collection.arrays)
            collection.items += [ImageItem(*each, array, row) for row, each in enumerate(fields)]
            collection.arrays.append(column)
    if names[1:]:
        log.unexamined.append(f"The {kind} in {_columns(names[1:])}.")
    return collection


def _say_what_was_read(rows: Rows, log: CheckLog, has_compared: bool) -> None:
    def spelled(*roles: Role) -> list[str]:
        return [rows.spellings[name] for name in rows.named(*roles)]

    texts, numbers = spelled(Role.TEXT, Role.ANSWER), spelled(Role.ARRAY, Role.NUMBER)
    if texts:
        log.checks.append(f"Text in {_columns(texts)}: empty rows.")
    if numbers:
        log.checks.append(f"Numbers in {_columns(numbers)}: NaN, infinity and missing ones.")
    if rows.label:
        column = _columns([rows.spellings[rows.label]])
        log.checks.append(f"Labels in {column}: missing and unknown ones; the classes' sizes.")
    if has_compared:
        inputs = spelled(Role.TEXT) or [rows.spellings.get(rows.largest_array or "", "")]
        near = "; near copies across splits" * bool(rows.sketches)
        by = f", by {_columns(inputs)}" * any(inputs)
        log.checks.append(f"All rows{by}: copies{near}{'; label conflicts' * bool(rows.label)}.")
    used = {*rows.named(Role.TEXT, Role.ANSWER, Role.ARRAY, Role.NUMBER, Role.SPLIT), rows.label}
    if has_compared and not rows.named(Role.TEXT) and not rows.largest_array:
        used.update(rows.named(Role.DETAIL))
    left = [spelling for name, spelling in rows.spellings.items() if name not in used and spelling]
    if left := left + [name for part in rows.parts for name in part.unread]:
        log.unexamined.append(f"The values of {_columns(left)}.")


def _columns(names: list[str]) -> str:
    return f"the column{'s' * (len(set(names)) > 1)} {listed(names, 12)}"

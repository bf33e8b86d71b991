"""Equal and nearly equal rows, as findings."""

from collections import defaultdict

import numpy as np

from stoker.findings import Finding
from stoker.integrity import copy_findings
from stoker.integrity.copy_findings import CopyGroup, CopyMember
from stoker.integrity.files.copies.search import components
from stoker.integrity.tables import digests
from stoker.integrity.tables.roles import Role
from stoker.integrity.tables.rows import Rows
from stoker.splits import role_of

#: Of texts that differ only in letter case, spacing and punctuation.
SAME_WORDS = 0.99
#: Data with few possible values repeats by nature: at most this share of its rows differ.
FEW_DISTINCT = 0.3
MOSTLY_SHORT = 0.2
#: Rows of plain numbers are compared if they differ in this many bits more than chance needs.
SPARE_BITS = 10


def find(rows: Rows) -> list[Finding] | None:
    """None if equal rows are no sign of a copy in this table."""
    table, is_text = rows.table, bool(rows.named(Role.TEXT))
    # Beside named splits, other files often hold all rows again.
    has_role = np.array([bool(role_of(name)) for name in rows.splits])
    is_compared = has_role | (not has_role.any() or not rows.has_several_splits)
    # Where nearly all texts are short, as names are, being short makes none of them a stock phrase.
    is_terse = is_text and table["is_distinct"].mean() < MOSTLY_SHORT
    counts = (table["loose"] != hash(b"") if is_terse else table["is_distinct"]) & is_compared[
        table["split"]
    ]
    chosen = np.flatnonzero(counts)
    repeated = _repeated(table["loose"], chosen)
    n_distinct = len(chosen) - len(repeated) + len(np.unique(table["loose"][repeated]))
    repeats = n_distinct <= FEW_DISTINCT * len(chosen)
    if (repeats and is_terse) or (not is_text and (repeats or not _has_enough_bits(rows))):
        return None
    near = []
    if rows.sketches:
        near = rows.sketches.similar(np.where(counts, table["split"], -1), table["loose"])
    leaks = copy_findings.of_groups(_across_splits(rows, chosen, repeated, near), "row")
    whole = digests.combined([table["loose"], table["rest"]], len(table))
    again = _repeated(whole, repeated)
    within = copy_findings.of_groups(_groups(rows, again, whole[again].tolist(), {}), "row")
    allowed = ("leakage", "label-conflict") if rows.options.multi_label else ("leakage",)
    return [
        *(copy_findings.softened_if_loose(f) for f in leaks if f.kind == "leakage"),
        *(finding for finding in within if finding.kind not in allowed),
    ]


def _has_enough_bits(rows: Rows) -> bool:
    if rows.largest_array:
        return True
    columns = [rows.columns[name] for name in rows.named(Role.NUMBER, Role.DETAIL, Role.ARRAY)]
    bits = sum(10 * column.size or column.bits for column in columns)
    return bits >= 2 * np.log2(len(rows.table)) + SPARE_BITS


def _repeated(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The rows whose key another of them has too."""
    ordered = np.sort(keys[among])
    return _having(keys, among, ordered[1:][ordered[1:] == ordered[:-1]])


def _having(keys: np.ndarray, among: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin` would sort all the keys again."""
    if not len(ordered):
        return among[:0]
    own = keys[among]
    return among[ordered[np.minimum(ordered.searchsorted(own), len(ordered) - 1)] == own]


def _across_splits(
    rows: Rows, chosen: np.ndarray, repeated: np.ndarray, near: list[tuple[int, int, float]]
) -> list[CopyGroup]:
    if len(rows.splits) < 2:
        return []
    keys = rows.table["loose"]
    firsts, seconds = ([keys.item(int(pair[side])) for pair in near] for side in (0, 1))
    roots, lowest = components(firsts, seconds), {}
    for key, (_, _, score) in sorted(zip(firsts, near, strict=True), key=lambda p: -p[1][2]):
        lowest[roots[key]] = score
    members = np.union1d(repeated, _having(keys, chosen, np.array(sorted(roots), np.uint64)))
    return _groups(rows, members, [roots.get(k, k) for k in keys[members].tolist()], lowest)


def _groups(
    rows: Rows, members: np.ndarray, keys: list[int], lowest: dict[int, float]
) -> list[CopyGroup]:
    fields = rows.names_of(members), rows.splits_of(members), rows.labels_of(members)
    contents, groups = rows.table["exact"][members].tolist(), defaultdict(list)
    for key, member in zip(keys, map(CopyMember, *fields, contents), strict=True):
        groups[key].append(member)
    return [(own, lowest.get(key, SAME_WORDS)) for key, own in groups.items()]

"""What a split's table and files say of each sample: its file, its text, and its groups."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.fetched import content_of
from stoker.integrity.pipeline.samples import digest, fields_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split
from stoker.integrity.pipeline.tables import Table, is_missing, looked_up, table_of

_GROUPS = "patient|subject|subj|participant|speaker|spk|actor|video|vid|case|study|lesion|slide|wsi"
_SHORT_GROUPS = "sub|pat|person|clip|scene|seq|sequence|scan|volume|rec|recording"
_GROUP_COLUMN = re.compile(
    rf"(?:^|')_?(?:{_GROUPS}|client(?=_id)|group|pid|recording)s?"
    r"[ _]?(?:ids?|no|num|number|name|names|uid|idx)?(?:'\])?$",
    re.IGNORECASE,
)
#: Each gives the group in a path.
_GROUP_IN_PATH = (
    re.compile(rf"(?<![a-z])((?:{_GROUPS}|{_SHORT_GROUPS})[-_ ]?\d+)", re.I),
    re.compile(r"(?:^|[/\\])([a-z]{1,3}\d{1,4})[-_][^/\\]*\d[^/\\]*\.\w+$", re.I),  # p225_003.wav
    re.compile(r"([^/\\]*\d[^/\\]*?)[-_/\\](?:frame|slice|patch|tile|chunk|crop|aug)[-_]?\d", re.I),
    re.compile(r"([^/\\]+)_\w{3,4}\.rf\.[0-9a-f]{32}"),  # Roboflow's augmented copies.
    re.compile(r"[/\\]([^/\\]*\d[^/\\]*)[/\\]\1[-_]\d+\.\w+$"),
)
#: Files that are cut into many samples. Those of other formats may be shards, which anyone reads.
RECORDING = re.compile(r"\.(mp4|avi|mkv|mov|webm|nii|nii\.gz|mha|nrrd|svs|edf|wav|flac)$", re.I)
_FILE_NAME = re.compile(r"[^\n]{1,1000}\.[A-Za-z]\w{1,4}")


@dataclass
class Rows:
    """Each dictionary is by key. It has all keys if a table gave it, and else those fetched."""

    files: dict[Any, str] = field(default_factory=dict)
    has_all_files: bool = False
    #: A digest of each row's long texts, or of its array in a list, before any transform.
    contents: dict[Any, int] = field(default_factory=dict)
    #: By what shows the groups: a column, or the files' names.
    groups: dict[str, dict[Any, str]] = field(default_factory=dict)
    #: The paths that the groups were read from, which may lack their folder.
    names: dict[Any, str] = field(default_factory=dict)


def read_rows(
    split: Split, _: ProbeResults, keys: list[Any], opened: dict[Any, list[str]], has_signal: bool
) -> Rows:
    keys = sorted(set(keys)) if keys and type(keys[0]) is int else []
    table = table_of(split.dataset, keys)
    first = {key: paths[0] for key, paths in opened.items()}
    listed = _files(chain(table.values(), looked_up(split.dataset, table)), keys, opened)
    rows = Rows(listed or first, bool(listed))
    names = next((column for column in table.values() if _names_files(column)), None)
    rows.names = listed or (
        first if names is None else dict(zip(keys, map(str, names), strict=True))
    )
    if not rows.names:  # Beside files, a text or an array is a target, which samples may share.
        rows.contents = ({} if has_signal else _texts(table, keys)) or _arrays(split, keys)
    rows.groups = dict(_groups_in_columns(table, keys))
    rows.groups["the files' names"] = _groups_in_names(rows.names)
    if len(set(rows.files.values())) <= len(rows.files) / 2:
        rows.groups["the files"] = {k: p for k, p in rows.files.items() if RECORDING.search(p)}
    return rows


def _groups_in_columns(table: Table, keys: list[Any]) -> Iterator[tuple[str, dict[Any, str]]]:
    for name, column in table.items():
        if _GROUP_COLUMN.search(name) and not _names_files(column):
            cells = (
                (k, str(cell)) for k, cell in zip(keys, column, strict=True) if not is_missing(cell)
            )
            yield f"the column {name}", {key: cell for key, cell in cells if cell not in ("", "-1")}


def _names_files(column: np.ndarray) -> bool:
    return all(_FILE_NAME.fullmatch(str(cell)) for cell in column[:: 1 + len(column) // 8])


def _files(
    columns: Iterable[np.ndarray], keys: list[Any], opened: dict[Any, list[str]]
) -> dict[Any, str]:
    """Each key's file, if those that were opened are one column with a fixed start and end.

    It is the first that its fetch opens, or is at no fixed place among them, as in a mosaic.
    """
    known = [(place, opened[key]) for place, key in enumerate(keys) if key in opened]
    if len({paths[0] for _, paths in known}) < 2:
        return {}
    for column in columns:
        # A short cell, such as 1, may be in the path by chance.
        at, examples = max(known, key=lambda pair: len(str(column[pair[0]])))
        for start, found, end in (path.rpartition(str(column[at]) or "\0") for path in examples):
            own = [(f"{start}{column[place]}{end}", paths) for place, paths in known]
            if not found or not all(path in paths for path, paths in own):
                continue
            places = {paths.index(path) for path, paths in own}
            if places == {0} or (len(places) > 1 and len({path for path, _ in own}) > 1):
                return {key: f"{start}{cell}{end}" for key, cell in zip(keys, column, strict=True)}
    return {key: paths[0] for key, paths in opened.items()} if len(known) == len(keys) else {}


def _texts(table: Table, keys: list[Any]) -> dict[Any, int]:
    """All long columns together, as one alone may be a shared context or prompt."""
    columns = [column for column in table.values() if _is_text(column)]
    rows = zip(keys, *columns, strict=True) if columns else ()
    return {
        key: digest(*texts)
        for key, *texts in rows
        if sum(len(text) for text in texts if isinstance(text, str)) >= limits.DISTINCT_BYTES
    }


def _arrays(split: Split, keys: list[Any]) -> dict[Any, int]:
    found, clock = {}, ProbeDeadline(split.seconds)
    for leaf, places, rows in stored.locate_keys(split.dataset, keys):
        lists = [c for c in stored.columns_of(leaf).values() if isinstance(c, list | tuple)]
        column = next((c for c in lists if _array_digest(c[0]) is not None), ())
        for place, row in zip(places.tolist(), rows.tolist(), strict=True) if column else ():
            if (content := _array_digest(column[row])) is not None:
                found[keys[place]] = content
            if clock.is_up():
                return found
    return found


def _array_digest(row: Any) -> int | None:
    return content_of({p: v for p, v in fields_of(row).items() if isinstance(v, np.ndarray)})


def _is_text(column: np.ndarray) -> bool:
    some = [cell for cell in column[:: 1 + len(column) // 64] if isinstance(cell, str)]
    has_words = bool(some) and np.mean([" " in cell or not cell.isascii() for cell in some]) > 0.5
    return bool(has_words) and not _names_files(column)


def _groups_in_names(names: dict[Any, str]) -> dict[Any, str]:
    some = list(names.values())[:: 1 + len(names) // 256]
    for pattern in _GROUP_IN_PATH if some else ():
        found = [pattern.findall(path) for path in some]
        if all(found) and len({groups[-1] for groups in found}) > 1:
            return {k: g[-1] for k, path in names.items() if (g := pattern.findall(path))}
    return {}

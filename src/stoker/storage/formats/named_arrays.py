"""Finds the splits, rows and class names in a file of named arrays: HDF5, MATLAB or .npz."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import StokerError
from stoker.storage import split_names
from stoker.storage.formats import base, sample_arrays, sample_patterns
from stoker.storage.formats.base import Opened, PartContents, Splits
from stoker.storage.formats.stored_array import Arrays
from stoker.storage.manifest import DatasetAttributes
from stoker.storage.samples.structure import Branch
from stoker.storage.split_names import OTHER

_CLASS_LIST = re.compile(
    r"(.*/)?(list_?)?(classes|categories|(class|label|target|category)_?(names?|list|labels))",
    re.IGNORECASE,
)
#: Turns the chosen arrays so that each has its rows along the first axis.
Orient = Callable[[Arrays], Arrays]


def splits_of(
    path: Path,
    arrays: Arrays,
    columns: list[str] | None,
    orient: Orient = dict,
    notes: Arrays | None = None,
) -> Splits:
    """Columns that are given by their whole names, such as `train/x`, are read as just that.

    `notes` are the file's attributes, which may name the classes.
    """
    is_exact = columns and all(name in arrays for name in columns)
    splits, beside = ({}, {}) if is_exact else _by_split(arrays)
    if len(splits) < 2 or (not columns and _describe_other_arrays(splits, beside)):
        splits, beside = {OTHER: arrays}, {}
    beside |= {name: note for name, note in (notes or {}).items() if _CLASS_LIST.fullmatch(name)}
    return {
        name: partial(_open, path, own, beside, columns, orient) for name, own in splits.items()
    }


def _describe_other_arrays(splits: dict[str, Arrays], beside: Arrays) -> bool:
    """Beside all of the data, `train_mask`, `test_index` and `val_loss` are no splits."""
    arrays = [array for split in splits.values() for array in split.values()]
    lengths = {array.rows for array in arrays}
    others = {array.rows for name, array in beside.items() if not _CLASS_LIST.fullmatch(name)}
    if all(len(array.shape) == 1 for array in arrays):
        return max(others, default=-1) >= max(lengths)
    return len(lengths) == 1 and lengths == others - {0}


def _by_split(arrays: Arrays) -> tuple[dict[str, Arrays], Arrays]:
    splits: dict[str, Arrays] = defaultdict(dict)
    beside = {}
    for name, array in arrays.items():
        if found := split_names.of_array(name):
            splits[found[0]][found[1]] = array
        else:
            beside[name] = array
    known = {column for split in splits.values() for column in split}
    for name in list(beside):
        group, _, column = name.partition("/")
        if column in known and not _CLASS_LIST.fullmatch(column):  # Such as `unlabeled/x`.
            splits[re.sub(r"^[._]+", "", group) or OTHER][column] = beside.pop(name)
    return splits, beside


def _open(
    path: Path, arrays: Arrays, beside: Arrays, columns: list[str] | None, orient: Orient
) -> Opened:
    lists = {n: a for n, a in (arrays | beside).items() if _CLASS_LIST.fullmatch(n) and a.shape}
    data = {name: array for name, array in arrays.items() if name not in lists}
    lengths = {side for array in data.values() for side in array.ends}
    # With a value for each row it is a column, whatever its name.
    lists = {n: a for n, a in lists.items() if data and (n in beside or a.rows not in lengths)}
    data = {name: array for name, array in arrays.items() if name not in lists}
    wanted = columns or sample_patterns.guess(path, data)
    gathered, used = sample_arrays.gathered(path, arrays, wanted or [])
    present = {name: array for name, array in arrays.items() if array.shape} | gathered
    if wanted:
        wanted = [*gathered, *(name for name in wanted if name in arrays or "*" not in name)]
    names = base.chosen(path, list(present), wanted or [n for n in data if n in present])
    for name in names:
        if not present[name].rows:
            present[name].column(name)  # Says why it can't be read, before its length is blamed.
    chosen = orient({name: present[name] for name in names})
    if len({array.rows for array in chosen.values()}) > 1:
        listed = base.some([f"{name} ({array.rows:,})" for name, array in chosen.items()])
        raise StokerError(
            f"the datasets in {path} differ in length, so they don't form rows: {listed}. Choose "
            f"some with {base.COLUMNS}, where a * makes a row of each dataset that it matches"
        )
    found = {name: array.column(name) for name, array in chosen.items()}
    whole = Branch(["dict", *found], [leaf for leaf, _ in found.values()])
    pieces = {name: piece for name, (_, piece) in found.items()}
    classes = {name: own for name, array in lists.items() if (own := _names_in(array.value))}
    attributes: DatasetAttributes = {"class_names": classes} if len(classes) > 1 else {}
    if len(set(map(tuple, classes.values()))) == 1:
        attributes["classes"] = next(iter(classes.values()))
    read = {*chosen, *used, *classes}
    attributes["unread"] = [] if columns else [name for name in arrays | beside if name not in read]
    return [PartContents(chosen[names[0]].rows, whole, pieces)], attributes


def _names_in(value: Callable[[], Any]) -> list[str | int] | None:
    try:
        names = np.asarray(value(), object).ravel().tolist()
    except StokerError:  # It is pickled, and the rows can be read without it.
        return None
    names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in names]
    names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in names]
    return names if all(isinstance(name, str | int) for name in names) else None

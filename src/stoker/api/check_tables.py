"""Opens tables and data files for `stoker.check` to read whole, by the column."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.findings import Finding
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.files.labels.labelled import LabelOptions
from stoker.integrity.log import CheckLog
from stoker.integrity.tables import checker as tables
from stoker.integrity.tables import parquet, text_files
from stoker.integrity.tables.parts import BATCH_BYTES, BATCH_ROWS, Batch, Column, Part
from stoker.report.schema import CheckData
from stoker.splits import role_of
from stoker.storage import split_names
from stoker.storage.folders import PARQUET_SUFFIXES, in_number_order, stored_splits

_COLUMNAR = (*PARQUET_SUFFIXES, parquet.ARROW_SUFFIX)
#: If a table is there in several formats, the first is read.
SUFFIXES = (*_COLUMNAR, *text_files.JSON_SUFFIXES, *text_files.CSV_SUFFIXES)
#: What Hugging Face's datasets keeps beside the rows: descriptions, and the results of `map`.
_HUB_FILES = re.compile(r"(dataset_(infos?|dict)|state)\.json|cache-.*\.arrow")


def is_table(path: Path | str) -> bool:
    return text_files.suffix_of(str(path)) in SUFFIXES and not os.path.isdir(path)


def parts_at(
    paths: Mapping[str | None, Path], inventory: Inventory, columns: list[str] | None
) -> list[Part]:
    parts = []
    for given, path in paths.items():
        by_name = _in_folder(path, inventory) if path.is_dir() else {"": [path] * is_table(path)}
        # Parquet with no split in its name is training data, as it is for the other commands.
        is_stored = any(f.suffix.lower() in PARQUET_SUFFIXES for o in by_name.values() for f in o)
        only = given or role_of(path.resolve().stem) or ("train" if is_stored else "all")
        keys = {only: next(iter(by_name))} if by_name else {}
        for split, name in (split_names.keys_for(by_name) if len(by_name) > 1 else keys).items():
            split = split if given or len(by_name) > 1 else role_of(name) or split
            parts += [_part(str(file), split, columns) for file in by_name[name]]
    inventory.examine(inventory.spelled(part.path) for part in parts)
    return parts


def _in_folder(folder: Path, inventory: Inventory) -> dict[str, list[Path]]:
    if stored := stored_splits(folder):
        return stored
    files = [Path(f) for f in inventory.files(*SUFFIXES, ".gz") if is_table(f)]
    files = [file for file in files if not _HUB_FILES.fullmatch(file.name)]
    root = Path(inventory.spelled(folder))
    files.sort(key=lambda file: SUFFIXES.index(text_files.suffix_of(file.name)), reverse=True)
    by_stem = {_bare(file): file for file in files if file.is_relative_to(root)}
    stems = sorted(by_stem, key=lambda stem: in_number_order(str(stem)))
    found = split_names.of_parts(root, [Path(f"{stem}.table") for stem in stems])
    splits = {name: [by_stem[file.with_suffix("")] for file in own] for name, own in found.items()}
    # Beside named splits lie sample submissions and the like. A lone .json is most often settings.
    if named := {name: own for name, own in splits.items() if role_of(name)}:
        return named
    rest = {name: [f for f in own if f.suffix.lower() != ".json"] for name, own in splits.items()}
    if not any(rest.values()) and not inventory.images():
        rest = {
            name: [file for file in own if text_files.starts_with_records(str(file))]
            for name, own in splits.items()
        }
    return {name: own for name, own in rest.items() if own}


def _bare(file: Path) -> Path:
    return (file.with_suffix("") if file.suffix.lower() == ".gz" else file).with_suffix("")


def _part(path: str, split: str, columns: list[str] | None) -> Part:
    suffix = text_files.suffix_of(path)
    if suffix not in _COLUMNAR:
        is_json = suffix in text_files.JSON_SUFFIXES
        read = text_files.json_batches if is_json else text_files.csv_batches
        return Part(path, split, partial(read, path), has_lines=True)
    from stoker.storage.formats import huggingface  # It imports torch.

    part = parquet.part_of(path, split, columns)
    with parquet.opened(path) as file:
        features = huggingface.features_in(file.schema_arrow)
    part.class_names = huggingface.class_attributes(features).get("class_names", {})
    return part


def read_whole(
    datasets: Mapping[str, Any], options: LabelOptions, sampled: CheckData, log: CheckLog
) -> None:
    """Checks all rows of packs and data files, by split, in place of the samples in `sampled`."""
    parts = [_part_of_dataset(dataset, split) for split, dataset in datasets.items()]
    if None in parts:
        return
    read = [part for part in parts if part]
    # Beside a column that is not read, such as images, equal values make no equal samples.
    is_whole = not any(part.unread for part in read)
    table = tables.check(read, options, None, log, compare=is_whole)

    def is_replaced(finding: Finding) -> bool:
        if "similarity" in finding.details:
            return table.has_compared
        if finding.kind == "class-imbalance":
            return table.has_labels
        return is_whole and "holds NaN" in finding.evidence

    sampled["findings"] = [finding for finding in sampled["findings"] if not is_replaced(finding)]
    if is_whole:
        sampled["skipped"] = [s for s in sampled["skipped"] if "the values of all but" not in s]
    log.unexamined.clear()  # The checks of the samples name what they left out.


def _part_of_dataset(dataset: Any, split: str) -> Part | None:
    """A `PackedDataset`'s numbers and text. None if its parts differ in their fields."""
    from stoker.storage.samples import arrays, structure

    table = dataset.for_one_pass().table
    if table.structure is None or not table.rows:
        return None
    leaves = list(structure.leaves(table.structure))
    kinds = (*structure.NUMERIC_TYPES, "text")
    read = [leaf for leaf in leaves if leaf.type in kinds and arrays.is_plain(leaf.dtype)]
    if not read:
        return None
    names = [leaf.column or "data" for leaf in read]
    if len(leaves) == 2 and names[-1] == "1" and read[-1].shape == ():  # An (input, label) pair.
        names[-1] = "label"

    def column(leaf: Any, rows: np.ndarray) -> Column:
        if leaf.spec.shape is not None:
            return table.columns[leaf.spec].gather(rows)
        return [v if leaf.type == "text" else np.asarray(v) for v in table.values(leaf, rows)]

    def batches() -> Iterator[Batch]:
        first = [column(leaf, np.arange(1))[0] for leaf in read]
        size = int(
            np.clip(BATCH_BYTES // (1 + sum(np.asarray(v).nbytes for v in first)), 1, BATCH_ROWS)
        )
        for start in range(0, table.rows, size):
            rows = np.arange(start, min(start + size, table.rows))
            columns = {name: column(leaf, rows) for name, leaf in zip(names, read, strict=True)}
            yield Batch(rows.tolist(), columns)

    part = Part(str(dataset.path), split, batches)
    part.unread = [leaf.column for leaf in leaves if leaf not in read]
    part.class_names = getattr(dataset, "class_names", {})
    return part

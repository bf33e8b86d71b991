"""`stoker.check`."""

import os
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stoker.api.result import Result
from stoker.api.target import Target
from stoker.errors import StokerError
from stoker.findings import Finding, ranked
from stoker.integrity import classes
from stoker.integrity.files import items, suspects
from stoker.integrity.files.items import Collection
from stoker.integrity.files.labels.labelled import LabelOptions, from_table
from stoker.integrity.files.scan import Scanner, ScanResult
from stoker.report.schema import CheckData
from stoker.splits import ROLES
from stoker.storage.folders import stored_splits

PathLike = str | os.PathLike[str]


class CheckResult(Result[CheckData]):
    kind = "check"

    @property
    def bad_files(self) -> list[str]:
        """The paths that can't be loaded."""
        bad = [
            f
            for f in self.data["findings"]
            if f.kind == "unreadable" or f.details.get("oddity") == "unsupported"
        ]
        return list(dict.fromkeys(g[0] for f in bad for g in f.samples if isinstance(g[0], str)))


def check(
    train: Any = None,
    val: Any = None,
    test: Any = None,
    *,
    labels: PathLike | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    missing_labels: str | Sequence[str] | None = None,
    multi_label: bool = False,
    sample: int | None = None,
    embeddings: bool | str = False,
    ranks: int | None = None,
    cluster: str | None = None,
) -> CheckResult:
    """Check that a model would get the right data. Nothing that is given is changed.

    Args:
        train, val, test: Each a loader, a dataset or a data path. A folder given alone may hold
            all three splits.
        labels: A table of paths and labels for that folder: CSV, TSV, JSON Lines or Parquet.
        label_column: Its column of labels, where that is not clear. Several, with commas between
            them, each have 0 or 1 for one class.
        path_column: Its column of paths, where that is not clear.
        missing_labels: The words that stand for no label there, in place of NA, NaN and the like.
        multi_label: Several rows for one image are its classes, and no conflict.
        sample: Scan only this many images, chosen at random.
        embeddings: Also rank likely wrong labels. This downloads a model, which may be named here.
        ranks: Simulate this many ranks, whether or not the code shows a distributed job.
        cluster: A Dask scheduler's address, to decode the images there.
    """
    for name, number in (("sample", sample), ("ranks", ranks)):
        if number is not None and (type(number) is not int or number < 1):
            raise StokerError(f"{name}={number!r} is not a whole number above 0")
    given = {
        role: value
        for role, value in zip(ROLES, (train, val, test), strict=True)
        if value is not None
    }
    if isinstance(train, Target) and train.path:
        given["train"] = train.path
    folders = {str(role): Path(value) for role, value in given.items() if _is_image_folder(value)}
    data = CheckData(
        splits=[],
        class_counts={},
        preview=None,
        skipped=[],
        checks=[],
        unexamined=[],
        counts={},
        examples=[],
        images=0,
        decoded=0,
        thumbnails={},
        findings=[],
    )
    findings: list[Finding] = []
    ignored: tuple[str, ...] = ()
    if labels is not None:
        if len(given) > len(folders) or len(folders) > 1:
            raise StokerError("a table of labels goes with one folder of images, and nothing else")
        root = next(iter(folders.values()), Path(labels).parent)
        words = missing_labels.split(",") if isinstance(missing_labels, str) else missing_labels
        reading = LabelOptions(label_column, path_column, words, multi_label)
        collection = from_table(Path(labels), root, reading)
    elif not given:
        raise StokerError("nothing to check: give a loader, a dataset or a data path")
    elif list(folders) == list(given) == ["train"]:
        collection = items.in_folders(items.splits_in(folders["train"]))
        if others := items.beside_splits(folders["train"]):
            more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
            data["skipped"].append(f"Images outside the splits: {', '.join(others[:5])}{more}.")
    elif len(folders) == len(given):
        collection = items.in_folders(folders)
    else:
        from stoker.api.check_loaders import check_loaders

        collection, ignored = check_loaders(given, _is_script(train), ranks, data, findings)
    if not data["splits"]:
        findings += _of_classes(collection, data)
    if sample is not None and sample < len(collection.items):
        chosen = sorted(random.Random(0).sample(range(len(collection.items)), sample))
        data["skipped"].append(f"{len(collection.items) - sample:,} images outside the sample.")
        collection.items, collection.labels_are_listed = (
            [collection.items[n] for n in chosen],
            False,
        )
    model = suspects.DEFAULT_MODEL if embeddings is True else embeddings or None
    scanned = (
        Scanner(collection, cluster).scan(model, ignored) if collection.items else ScanResult()
    )
    data["skipped"] += scanned.skipped
    data["images"], data["decoded"] = scanned.images, scanned.decoded
    data["thumbnails"] = scanned.thumbnails | data["thumbnails"]
    findings = _without_repeats(scanned.findings, findings)
    data["findings"] = ranked([*findings, *collection.findings, *scanned.findings])
    return CheckResult(data)


def _is_image_folder(value: Any) -> bool:
    if not isinstance(value, str | os.PathLike):
        return False
    if not os.path.exists(value):
        raise StokerError(f"{value} does not exist")
    return os.path.isdir(value) and not stored_splits(Path(value))


def _is_script(value: Any) -> bool:
    return isinstance(value, Target) and value.script is not None


def _of_classes(collection: Collection, data: CheckData) -> list[Finding]:
    for split in dict.fromkeys(item.split for item in collection.items):
        labels = (i.label for i in collection.items if i.split == split and i.label is not None)
        counts = Counter(
            name for each in labels for name in collection.classes_in.get(each, [each])
        )
        if counts:
            data["class_counts"][split] = dict(sorted(counts.items()))
    learned = [
        (split, counts) for split, counts in data["class_counts"].items() if split not in ROLES[1:]
    ]
    uneven = [classes.imbalance(split, counts) for split, counts in learned]
    return [*classes.mismatches(collection.class_maps), *filter(None, uneven)]


def _without_repeats(scanned: list[Finding], findings: list[Finding]) -> list[Finding]:
    """`findings` without the unreadable samples that the file scan reports too."""
    bad = {
        group[0] for finding in scanned if finding.kind == "unreadable" for group in finding.samples
    }
    return [
        f for f in findings if f.kind != "unreadable" or any(g[0] not in bad for g in f.samples)
    ]

"""`stoker.check`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stoker.api import check_tables
from stoker.api.check_paths import PathCheck, is_read_directly
from stoker.api.result import Result
from stoker.api.target import Target
from stoker.errors import StokerError
from stoker.findings import Finding, ranked
from stoker.integrity import classes
from stoker.integrity.annotations import checker as annotations
from stoker.integrity.files import items, suspects
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.files.items import Collection
from stoker.integrity.files.labels.labelled import LabelOptions, from_table
from stoker.integrity.files.scan import Scanner, ScanResult
from stoker.integrity.log import CheckLog
from stoker.report.schema import CheckData
from stoker.splits import ROLES, role_of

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
        files = (g[0] for f in bad if f.details.get("noun") != "row" for g in f.samples)
        return list(dict.fromkeys(file for file in files if isinstance(file, str)))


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
        train, val, test: Each a loader, a dataset or a data path. A path given alone may hold
            all three splits: images with their annotations, recordings or tables.
        labels: A table of paths and labels for that folder: CSV, TSV, JSON Lines or Parquet.
        label_column: The column of labels in that table or in a checked one, where that is not
            clear. For `labels`, several with commas between them each have 0 or 1 for one class.
        path_column: Its column of paths, where that is not clear.
        missing_labels: The words that stand for no label there, in place of NA, NaN and the like.
        multi_label: Several rows for one image are its classes, and no conflict.
        sample: Scan only this many images or recordings, chosen at random.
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
    columns = train.columns if isinstance(train, Target) else None
    words = missing_labels.split(",") if isinstance(missing_labels, str) else missing_labels
    options = LabelOptions(label_column, path_column, words, multi_label)
    data, log, annotated = _empty(), CheckLog(), None
    paths = {role: path for role, value in given.items() if (path := _path_of(value))}
    are_direct = len(paths) == len(given) and all(map(is_read_directly, paths.values()))
    if labels is not None:
        if not are_direct or len(paths) > 1 or not all(map(Path.is_dir, paths.values())):
            raise StokerError("a table of labels goes with one folder of images, and nothing else")
        collection = _labelled(Path(labels), next(iter(paths.values()), None), options, log)
    elif not given:
        raise StokerError("nothing to check: give a loader, a dataset or a data path")
    elif are_direct:
        roots: Any = {None: paths["train"]} if list(paths) == ["train"] else paths
        found = PathCheck(roots, log, options, columns, sample, cluster)
        collection, annotated = found.run(), found.annotations
        log.unexamined[:0] = found.inventory.unexamined()
    else:
        from stoker.api.check_loaders import check_loaders

        findings = data["findings"]
        collection, ignored = check_loaders(given, _is_script(train), ranks, data, findings)
        collection.ignored = ignored
        if len(paths) == len(given) and sample is None:
            _read_rest(given, options, data, log)
    if not data["splits"] and not log.class_counts:
        log.findings += _of_classes(collection, log)
    items.keep_sample(collection, sample, "images", log.skipped)
    model = suspects.DEFAULT_MODEL if embeddings is True else embeddings or None
    scanned = Scanner(collection, cluster).scan(model) if collection.items else ScanResult()
    if annotated:
        annotations.check(annotated, collection.items, scanned.sizes, cluster, sample is None)
    log.findings += collection.findings
    return CheckResult(_merged(data, log, scanned))


def _empty() -> CheckData:
    return CheckData(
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


def _merged(data: CheckData, log: CheckLog, scanned: ScanResult) -> CheckData:
    """`data` has what the checks of loaders found."""
    data["splits"] = data["splits"] or [
        {"name": split, "role": role_of(split), "samples_seen": rows}
        for split, rows in log.rows_by_split.items()
    ]
    data["skipped"] += [*log.skipped, *scanned.skipped]
    data["checks"] += [*scanned.checks, *log.checks]
    data["unexamined"] += log.unexamined
    data["counts"] |= {noun: number for noun, number in log.counts.items() if number}
    data["class_counts"] |= log.class_counts
    data["examples"] += log.examples
    data["images"], data["decoded"] = scanned.images, scanned.decoded
    data["thumbnails"] = scanned.thumbnails | data["thumbnails"] | log.thumbnails
    findings = _without_repeats(scanned.findings, data["findings"])
    data["findings"] = ranked([*findings, *log.all_findings(), *scanned.findings])
    return data


def _path_of(value: Any) -> Path | None:
    if isinstance(value, Target):
        return Path(value.text) if value.columns else value.path
    if not isinstance(value, str | os.PathLike):
        return None
    if not os.path.exists(value):
        raise StokerError(f"{value} does not exist")
    return Path(value)


def _labelled(table: Path, root: Path | None, options: LabelOptions, log: CheckLog) -> Collection:
    root = root or table.parent
    collection, inventory = from_table(table, root, options), Inventory({None: root})
    inventory.add(root)
    inventory.examine([inventory.spelled(table), *inventory.images()])
    log.unexamined += inventory.unexamined()
    log.checks.append(f"{table}: images with no row or no label, and labels that slipped by a row.")
    return collection


def _read_rest(
    given: dict[Any, Any], options: LabelOptions, data: CheckData, log: CheckLog
) -> None:
    """Of a pack or a data file, only some samples may have been fetched."""
    from stoker.api.pack import sources_of
    from stoker.storage.dataset import PackedDataset

    sources = [s for role, value in given.items() for s in sources_of(value, role, role)]
    if not all(type(source.dataset) is PackedDataset for source in sources):
        return
    if all(map(_path_of, given.values())):  # Stored data has no transform to ask about.
        data["findings"] = [f for f in data["findings"] if f.kind != "augmentation-missing"]
    if sum(s["samples_seen"] for s in data["splits"]) < sum(len(s.dataset) for s in sources):
        datasets = {s.dataset.split or s.role or s.name: s.dataset for s in sources}
        check_tables.read_whole(datasets, options, data, log)


def _is_script(value: Any) -> bool:
    return isinstance(value, Target) and value.script is not None


def _of_classes(collection: Collection, log: CheckLog) -> list[Finding]:
    for split in dict.fromkeys(item.split for item in collection.items):
        labels = (i.label for i in collection.items if i.split == split and i.label is not None)
        counts = Counter(
            name for each in labels for name in collection.classes_in.get(each, [each])
        )
        if counts:
            log.class_counts[split] = dict(sorted(counts.items()))
    learned = [
        (split, counts) for split, counts in log.class_counts.items() if split not in ROLES[1:]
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

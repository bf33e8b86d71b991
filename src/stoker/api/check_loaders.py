"""The part of `stoker.check` that runs loaders. Only it needs torch."""

from typing import Any

from torch.utils.data import DataLoader

from stoker.api.pack import sources_of
from stoker.api.target import TargetData
from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.inspection.datasets import attributes
from stoker.integrity.files.file_findings import oddity
from stoker.integrity.files.from_dataset import add_served
from stoker.integrity.files.items import Collection, image_files
from stoker.integrity.pipeline import coverage, labels
from stoker.integrity.pipeline.checker import check_overlap, check_pipeline
from stoker.integrity.pipeline.program import read_program
from stoker.integrity.pipeline.split import Split
from stoker.report.schema import CheckData
from stoker.splits import Role
from stoker.storage.dataset import PackedDataset

STAND_IN_BATCH = 32


def check_loaders(
    given: dict[Role, Any],
    is_script: bool,
    ranks: int | None,
    data: CheckData,
    findings: list[Finding],
) -> tuple[Collection, tuple[str, ...]]:
    """Adds to `data` and `findings`.

    Returns the images to scan, and the oddities that don't matter.
    """
    program = read_program(is_script)
    sources = _sources(given)
    is_alone = len(sources) == 1 and sources[0].role is None
    splits = [
        Split(s.name, s.role, DataLoader(s.dataset, STAND_IN_BATCH), True, program)
        if s.loader is None
        else Split(s.name, s.role, s.loader, False, program, is_alone=is_alone)
        for s in sources
    ]
    checked, collection = check_pipeline(splits, ranks), Collection()
    # Two loaders for one purpose are often over the same data, which is no fault.
    distinct = list(
        {
            (
                each.split.role,
                type(each.split.dataset) is PackedDataset and each.split.dataset.split,
            ): each
            for each in reversed(checked.served)
            if each.split.role
        }.values()
    )
    distinct = distinct[::-1] or checked.served[:1]
    for each in checked.served:
        if not each.split.role and each is not distinct[0]:
            why = "near copies and leakage, as no name says which split it is"
            checked.notes.skip(each.split, why)
    scanned = [each for each in distinct if add_served(collection, each)]
    for each in distinct:
        if each.fetched.has_pictures and not any(each is other for other in scanned):
            checked.notes.skip(each.split, "near copies, as it lists no image files or arrays")
    across = check_overlap(distinct, checked.notes, scanned)
    data["checks"] += map(coverage.checks_line, checked.served)
    data["checks"] += [f"Across the splits: {', '.join(across)}."] * bool(across)
    data["unexamined"] += [line for e in checked.served for line in coverage.unexamined_lines(e)]
    findings += checked.notes.findings
    findings += [finding for split in splits for finding in _left_out(split)]
    data["class_counts"], data["preview"] = (
        checked.class_counts,
        checked.preview,
    )
    data["splits"] = [
        {"name": each.split.name, "role": each.split.role, "samples_seen": len(each.fetched.keys)}
        for each in checked.served
    ]
    data["skipped"] += checked.notes.skipped
    ignored = ("turned",) * bool(program.calls("exif_transpose|imread"))
    return collection, ignored + ("deep", "unsupported") * bool(program.calls("imread"))


def _sources(given: dict[Role, Any]) -> list[TargetData]:
    sources: list[TargetData] = []
    for role, value in given.items():
        if not (found := sources_of(value, role, role)):
            raise StokerError(
                f"{role} is a {type(value).__name__}: give a loader, a dataset or a path"
            )
        sources += found
    return sources


def _left_out(split: Split) -> list[Finding]:
    findings = []
    for leaf in labels.leaves(split):
        taken = type(leaf).__name__ == "ImageFolder" and attributes(leaf).get("extensions")
        if taken and (
            paths := [p for p in image_files(leaf.root) if not p.lower().endswith(taken)]
        ):
            findings.append(oddity("left out", split.name, paths))
    return findings

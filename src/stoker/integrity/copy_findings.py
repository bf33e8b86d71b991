"""Groups of copies as findings: within a split, across splits, and with different labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stoker.findings import Finding, Severity
from stoker.units import count


class CopyMember(NamedTuple):
    #: A path, or an index.
    name: Any
    split: str
    label: Any


#: Its members, and the lowest similarity that joins them: 1 for exact copies.
CopyGroup = tuple[Sequence[CopyMember], float]


#: Fewer images than this can't show how alike unrelated ones are, and those match up to this well.
FEW_IMAGES, LOOK_ALIKE = 100, 0.9


def softened_if_few(finding: Finding, n_images: int) -> Finding:
    """Loose matches among few images are no proof, so they don't fail the check."""
    if n_images >= FEW_IMAGES or max(finding.details["similarity"]) >= LOOK_ALIKE:
        return finding
    doubt = " Among so few images, they may only look alike."
    return replace(finding, severity="warning", evidence=finding.evidence + doubt)


def of_groups(groups: Sequence[CopyGroup], noun: str) -> list[Finding]:
    groups = sorted(groups, key=lambda group: -group[1])
    leaks = [group for group in groups if len({member.split for member in group[0]}) > 1]
    within = [
        (same, similarity)
        for members, similarity in groups
        for split in dict.fromkeys(member.split for member in members)
        if len(same := [member for member in members if member.split == split]) > 1
    ]
    conflicts = [g for g in groups if len({m.label for m in g[0] if m.label is not None}) > 1]
    trained = any(member.split == "train" for members, _ in leaks for member in members)
    return [
        *_finding(
            "leakage",
            "error" if trained else "warning",
            leaks,
            f"{count(len(leaks), noun)} in more than one split, so the score is too good.",
            "Remove them from all splits but one.",
        ),
        *_finding(
            "label-conflict",
            "error",
            conflicts,
            f"{count(len(conflicts), noun)} with copies that are labelled differently.",
            "Keep one copy of each, with the right label.",
        ),
        *_finding(
            "duplicate",
            "warning",
            within,
            f"{count(len(within), noun)} more than once in a split.",
            "Keep one of each, and do that before any random split.",
        ),
    ]


def _finding(
    kind: str, severity: Severity, groups: Sequence[CopyGroup], proof: str, fix: str
) -> list[Finding]:
    if not groups:
        return []
    near = [similarity for _, similarity in groups if similarity < 1]
    how = (
        f" Not exact copies: {len(near):,}, with a similarity from {min(near):.2f}." if near else ""
    )
    splits = dict.fromkeys(member.split for members, _ in groups for member in members)
    details = {
        "similarity": [similarity for _, similarity in groups],
        "splits": [[member.split for member in members] for members, _ in groups],
        "labels": [[member.label for member in members] for members, _ in groups],
    }
    names = [[member.name for member in members] for members, _ in groups]
    where = " and ".join(splits)
    return [
        Finding(kind, severity, where, f"Found {proof}{how}", fix, samples=names, details=details)
    ]

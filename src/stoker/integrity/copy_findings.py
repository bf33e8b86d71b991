"""Groups of copies as findings: within a split, across splits, and with different labels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stoker.findings import Finding, Severity
from stoker.splits import role_of
from stoker.units import count


class CopyMember(NamedTuple):
    #: A path, or an index.
    name: Any
    split: str
    label: Any
    #: Equal for exact copies. None where all of a group are alike in that.
    content: Hashable = None
    #: Equal for versions that were made of one sample on purpose, which are no duplicates.
    source: str | None = None


#: Its members, and the lowest similarity that joins them: 1 for exact copies.
CopyGroup = tuple[Sequence[CopyMember], float]
_Key = Callable[[CopyMember], Hashable]

#: Of the files beside named splits. They are often all the data again, so they can't leak.
NO_SPLIT = "no split"
#: Fewer images than this can't show how alike unrelated ones are, and those match up to this well.
FEW_IMAGES, LOOK_ALIKE = 100, 0.9


def softened_if_few(finding: Finding, n_images: int) -> Finding:
    """Loose matches among few images are no proof, so they don't fail the check."""
    doubt = "Among so few images, they may only look alike."
    return finding if n_images >= FEW_IMAGES else softened_if_loose(finding, doubt)


def softened_if_loose(finding: Finding, doubt: str = "They may only be alike.") -> Finding:
    if max(finding.details["similarity"]) >= LOOK_ALIKE:
        return finding
    return replace(finding, severity="warning", evidence=f"{finding.evidence} {doubt}")


def of_groups(groups: Sequence[CopyGroup], noun: str) -> list[Finding]:
    leaks = _differing(groups, lambda member: None if member.split == NO_SPLIT else member.split)
    conflicts = _differing(groups, lambda member: member.label)
    by_split = (
        (same, similarity)
        for members, similarity in groups
        for same in _grouped(members, lambda member: member.split)
    )
    within = _differing(by_split, lambda member: member.source or id(member))
    splits = {member.split for members, _ in leaks for member in members}
    trained = any(role_of(split) == "train" for split in splits)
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


def _differing(groups: Iterable[CopyGroup], key: _Key) -> list[CopyGroup]:
    """The groups whose members differ in `key`, the closest first."""
    found = (part for group in groups for part in _exact_and_near(group, key))
    return sorted(found, key=lambda group: -group[1])


def _exact_and_near(group: CopyGroup, key: _Key) -> Iterator[CopyGroup]:
    """Exact copies make groups of their own, and one of each stands for them among the near."""

    def differ(members: Sequence[CopyMember]) -> bool:
        return len(set(map(key, members)) - {None}) > 1

    members, similarity = group
    if not differ(members):
        return
    parts = _grouped(members, lambda member: member.content)
    if len(parts) == 1:
        yield members, similarity if members[0].content is None else 1.0
        return
    near = [member for part in parts if not differ(part) for member in part]
    seen = {None, *map(key, near)}
    for part in filter(differ, parts):
        yield part, 1.0
        near.append(next((member for member in part if key(member) not in seen), part[0]))
        seen.add(key(near[-1]))
    if differ(near):
        kept = set(map(id, near))
        yield [member for member in members if id(member) in kept], similarity


def _grouped(members: Sequence[CopyMember], key: _Key) -> list[list[CopyMember]]:
    found = defaultdict(list)
    for member in members:
        found[key(member)].append(member)
    return list(found.values())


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

"""Class maps and class sizes, whether they come from loaders or from files."""

from collections.abc import Iterator, Mapping

from stoker.findings import Finding
from stoker.units import count

#: The largest class over the smallest.
IMBALANCE = 10
_SAME_FOLDERS = (
    "Give every split the same class folders, or number all of them with one class_to_idx."
)


def imbalance(where: str, counts: Mapping[str, int]) -> Finding | None:
    if len(counts) < 2:
        return None
    small, large = (pick(counts, key=counts.__getitem__) for pick in (min, max))
    if counts[large] < IMBALANCE * max(counts[small], 3):
        return None
    return Finding(
        "class-imbalance",
        "warning",
        where,
        f"Class {large} has {count(counts[large], 'sample')} and class {small} has "
        f"{counts[small]:,}, "
        "and no sampler balances them.",
        "Use WeightedRandomSampler or class weights in the loss, "
        "and report a metric for each class.",
    )


def mismatches(
    maps: Mapping[str, Mapping[str, int]], fix: str = _SAME_FOLDERS
) -> Iterator[Finding]:
    """`maps` has each split's numbering. The first is the one that the model learns."""
    for where, numbers in maps.items():
        if junk := [
            name for name in numbers if name.startswith((".", "__")) and fix is _SAME_FOLDERS
        ]:
            proof = (
                f"The folder {junk[0]} counts as class {numbers[junk[0]]}, which shifts the others."
            )
            yield Finding("class-mismatch", "error", where, proof, "Delete that folder.")
            return
    (first, learned), *others = maps.items() or [("", {})]
    for where, numbers in others:
        moved = [name for name in numbers if learned.get(name) != numbers[name]]
        if moved:
            name, lacking = moved[0], [name for name in learned if name not in numbers]
            there = f"{learned[name]}" if name in learned else "absent"
            yield Finding(
                "class-mismatch",
                "error",
                where,
                f"Class {name} is {numbers[name]} here, and {there} in {first}."
                + f" This split lacks {', '.join(lacking[:5])}." * bool(lacking),
                fix,
            )

"""Findings about single files: those that can't be used, and those that load wrongly."""

from collections import Counter
from typing import Any

from stoker.findings import Finding
from stoker.units import count

#: What is odd, and the fix.
ODDITIES = {
    "deep": (
        '16-bit or float grey, which convert("RGB") clips to white',
        "Scale it to 8 bits first.",
    ),
    "turned": (
        "an EXIF rotation, which Pillow's convert() ignores",
        "Call ImageOps.exif_transpose(image) after opening it.",
    ),
    "unsupported": (
        "a variety of its format that Pillow can't decode, though it may be valid",
        "Convert it to 8-bit PNG or JPEG.",
    ),
    "left out": (
        "a suffix that ImageFolder leaves out",
        "Convert it, or give ImageFolder an is_valid_file.",
    ),
}
#: The start of a reason why a file can't be used, and its wording after a count of one and of more.
_PREDICATES = {
    "is not an image, or its header is damaged": (
        "is not an image, or has a damaged header",
        "are not images, or have damaged headers",
    ),
    "is a web page": ("is a web page", "are web pages"),
    "is a Git LFS pointer": ("is a Git LFS pointer", "are Git LFS pointers"),
    "its data is corrupt, so it loads": ("is corrupt, and loads", "are corrupt, and load"),
    "decoding it failed": ("failed to decode", "failed to decode"),
    "is ": ("is ", "are "),
    "has ": ("has ", "have "),
}


def unreadable(where: str, paths: list[Any], reasons: list[str], n_files: int) -> Finding:
    common = "; ".join(_counted(*pair) for pair in Counter(reasons).most_common(4))
    return Finding(
        "unreadable",
        "error",
        where,
        f"{len(paths):,} of {count(n_files, 'file')} can't be used: {common}.",
        "Replace them, or leave them out: --bad-list FILE writes their paths.",
        samples=[[path] for path in paths],
        details={"reasons": reasons},
    )


def _counted(reason: str, files: int) -> str:
    """From a reason about one file, such as "it is empty": "1 is empty", or "12 are empty"."""
    predicate = reason.removeprefix("it ")
    for said, (one, several) in _PREDICATES.items():
        if predicate.startswith(said):
            return f"{files:,} {one if files == 1 else several}{predicate.removeprefix(said)}"
    return f"{files:,} {predicate}"


def oddity(name: str, where: str, paths: list[Any]) -> Finding:
    what, fix = ODDITIES[name]
    proof, samples = f"Found {count(len(paths), 'file')} with {what}.", [[path] for path in paths]
    return Finding("odd-image", "warning", where, proof, fix, None, samples, {"oddity": name})

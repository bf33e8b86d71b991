"""Reads lists such as `dogs/my dog.jpg golden retriever`, where spaces also stand within cells."""

import re
from collections.abc import Callable

from stoker.splits import is_image_name, role_of

NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", re.IGNORECASE)


def is_spaced(lines: list[str], separators: str) -> bool:
    """Whether most lines have a label after the path, before any of the separators."""
    starts = [re.split(f"[{separators}]", line)[0].split() for line in lines if line.strip()]
    return 2 * sum(any(map(is_image_name, words[:-1])) for words in starts) > len(starts)


def cells_of(lines: list[str]) -> list[list[str]]:
    """The label is what follows the path, less any columns of numbers or of splits."""
    cuts = {n: cut for n, line in enumerate(lines) if (cut := _after_path(line))}
    if 2 * len(cuts) <= sum(bool(line.strip()) for line in lines):  # The paths have no suffixes.
        words = {n: line.split() for n, line in enumerate(lines) if line.strip()}
        cuts = {n: (each[0], each[1:]) for n, each in words.items()}
        if 2 * sum(bool(NUMBER.fullmatch(each[-1])) for each in words.values()) > len(words):
            return [line.rsplit(None, 1) for line in lines]
    rests = [rest for _, rest in cuts.values() if rest]
    first = _columns(rests, NUMBER.fullmatch)
    last = _columns([r[first:][::-1] for r in rests], lambda w: NUMBER.fullmatch(w) or role_of(w))
    cells = [line.split() for line in lines]
    for n, (path, rest) in cuts.items():
        end = len(rest) - last
        label = [" ".join(rest[first:end])] if first < end else []
        cells[n] = [path, *rest[:first], *label, *rest[end:]]
    return cells


def _after_path(line: str) -> tuple[str, list[str]] | None:
    for word in re.finditer(r"\S+", line):
        if is_image_name(word[0].strip('"')):
            rest = [each.strip('"') for each in line[word.end() :].split()]
            return line[: word.end()].strip().strip('"'), rest
    return None


def _columns(rows: list[list[str]], fits: Callable[[str], object]) -> int:
    """How many words fit at the start of every row."""
    counts = (next((n for n, word in enumerate(row) if not fits(word)), len(row)) for row in rows)
    return min(counts, default=0)

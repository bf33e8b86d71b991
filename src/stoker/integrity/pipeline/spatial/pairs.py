"""Whether the files that one fetch opens are named for the same sample."""

import os
import re
from collections import Counter
from itertools import islice

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_TARGET_WORD = re.compile(
    r"(masks?|labels?|seg\w*|gt\w*|annot\w*|anno?s?|targets?|hr|clean|sharp|depths?|trimaps?"
    r"|alphas?|mattes?)",
    re.I,
)
#: What tells one file of a list from the others.
Identity = tuple[str, ...]


class _Column:
    """The n-th file of each fetch."""

    def __init__(self, paths: tuple[str, ...]) -> None:
        self.paths = paths
        self.common = set.intersection(*(set(_TOKEN.findall(path)) for path in paths))
        self.identities = [self.identity(path) for path in paths]

    def identity(self, path: str) -> Identity:
        tokens = _TOKEN.findall(os.path.splitext(path)[0])
        own = (token for token in tokens if token not in self.common)
        return tuple(dict.fromkeys(token.lstrip("0").lower() for token in own))

    def on_offer(self) -> set[Identity]:
        """Of these files, and of those like them in their folders."""
        found = set(self.identities)
        folders = dict.fromkeys(map(os.path.dirname, filter(os.path.isfile, self.paths)))
        for folder in islice(folders, 32):
            paths = (entry.path for entry in os.scandir(folder or "."))
            alike = (p for p in islice(paths, limits.MAX_LISTED) if self._is_alike(p))
            found.update(map(self.identity, alike))
        return found

    def _is_alike(self, path: str) -> bool:
        return self.common <= set(_TOKEN.findall(path))


def check_pairs(
    split: Split, notes: ProbeResults, opened: list[list[str]], has_targets: bool
) -> bool | None:
    """Whether the samples' files pair up by name. None if their names can't tell."""
    width = Counter(map(len, opened)).most_common(1)[0][0] if opened else 0
    rows = [paths for paths in opened if len(paths) == width]
    if not 2 <= width <= limits.MAX_SOURCES or len(rows) < limits.MIN_PAIRS:
        return None
    columns = [_Column(paths) for paths in zip(*rows, strict=True)]
    columns = [column for column in columns if len(set(column.paths)) > len(rows) / 2]
    if len(columns) < 2:
        return None
    inputs, target = _sides(columns)
    if any(target.common == other.common for other in inputs):  # Frames, or triplets.
        return None
    wrong = [
        n
        for n, identity in enumerate(target.identities)
        if all(identity != other.identities[n] for other in inputs)
    ]
    if not wrong:
        return True
    if not (has_targets or _names_targets(target, inputs[0])) or _is_offset(inputs[0], target):
        return None
    on_offer = target.on_offer()
    wrong = [n for n in wrong if inputs[0].identities[n] in on_offer]
    if len(wrong) < 2:
        return None
    pairs = [[inputs[0].paths[n], target.paths[n]] for n in wrong]
    notes.report(
        "target-mismatch",
        "error",
        split.place(),
        f"{len(wrong):,} of {count(len(rows), 'sample')} pair files of different names, such as "
        f"{' with '.join(map(_short, pairs[0]))}, though a target of the input's name exists.",
        "Build each target's path from its input's name. glob and listdir give no order, and "
        "sorted lists slip where a file is missing or the names differ in their endings.",
        pairs,
    )
    return False


def target_words(source: str | bytes) -> int:
    """A mask's path has more of them than its image's."""
    tokens = _TOKEN.findall(source) if isinstance(source, str) else []
    return sum(bool(_TARGET_WORD.fullmatch(token)) for token in tokens)


def _sides(columns: list[_Column]) -> tuple[list[_Column], _Column]:
    named = [c for c in columns if any(_names_targets(c, other) for other in columns)]
    target = (named or columns)[-1]
    return [column for column in columns if column is not target], target


def _names_targets(column: _Column, other: _Column) -> bool:
    return any(map(_TARGET_WORD.fullmatch, column.common - other.common))


def _is_offset(first: _Column, second: _Column) -> bool:
    """One list may count from 0 and the other from 1, or a target may be a later frame's."""
    offsets = set()
    for a, b in zip(first.identities, second.identities, strict=True):
        numbers = [own[-1] or "0" if own else "" for own in (a, b)]
        if not all(number.isdecimal() for number in numbers):
            return False
        offsets.add(int(numbers[0]) - int(numbers[1]))
    return len(offsets) == 1


def _short(path: str) -> str:
    return os.path.join(os.path.basename(os.path.dirname(path)), os.path.basename(path))

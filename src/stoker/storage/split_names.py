"""Which split a part or an array belongs to. Splits with different names are never merged."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

from stoker.errors import StokerError
from stoker.splits import ROLES, WORDS, role_of

#: The split of the files that lie beside named splits, or of all where none is named.
OTHER = "other"
_SPLIT_KEYS = ("split", "subset", "set")
_WORDS = sorted((word for words in WORDS.values() for word in words), key=len, reverse=True)
#: Hugging Face's `train_sft-00000-of-00003`. Beam numbers its parts so too, under no split's name.
_HUB_PART = re.compile(r"(?!(?:part|shard|data|output)-[0-9])(.+?)-[0-9]+-of-[0-9]+")
#: What tells the parts of one split apart: numbers, hashes, and what Spark and Dask add.
_NUMBERING = re.compile(
    r"(?<![a-z0-9])((part|shard|chunk|batch|c)?[0-9]+|part|shard|chunk|(?=[a-f]*[0-9])[0-9a-f]{6,}"
    r"|snappy|gz|gzip|zstd?|lz4)(?![a-z0-9])|(?<=[a-z]{3})[0-9]+(?![a-z0-9])",
    re.IGNORECASE,
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
#: The split in `x_train`, `Xtrain` or `trainImages`.
_IN_ARRAY_NAME = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=^[XxYy])|(?<=[a-z])(?=[A-Z]))(?i:{'|'.join(_WORDS)})(?![a-z])"
)


def of_parts(folder: Path, parts: Sequence[Path]) -> dict[str, list[Path]]:
    """The files of each split. Subsets, as in `en/train` and `fr/train`, are splits apart."""
    places = [_place(part.relative_to(folder)) for part in parts]
    if not any(role_of(name) for place in places for name in place):
        places = [
            place if _HUB_PART.match(part.stem) else ()
            for place, part in zip(places, parts, strict=True)
        ]
    levels = zip(*(place[:-1] for place in places if place), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    names: dict[tuple[str, ...], str] = {}
    found = defaultdict(list)
    for place, part in zip(places, parts, strict=True):
        if place not in names:
            # It becomes a folder's name in a pack.
            name = re.sub(r"[^\w.-]", "_", "_".join(place[shared:])).strip("._") or OTHER
            while name in names.values():
                name += "_"
            names[place] = name
        found[names[place]].append(part)
    return found


def _place(part: Path) -> tuple[str, ...]:
    """The names on its path down to its split's own. `split=train` counts; `vehicle=train` not."""
    keyed = (name.rpartition("=") for name in part.parent.parts)
    names = [value for key, _, value in keyed if not key or key.lower() in _SPLIT_KEYS]
    hub = _HUB_PART.match(part.stem)
    plain = "_".join(re.findall(r"[^\W_]+", _NUMBERING.sub("", _UUID.sub("", part.stem))))
    names.append(hub[1] if hub else plain)
    # Below `train/`, the class `test_tube` is no split.
    outer = next((role_of(name) for name in names if name.lower() in _WORDS), None)
    roles = [at for at, name in enumerate(names) if (r := role_of(name)) and outer in (None, r)]
    is_split = hub and not (outer and role_of(hub[1]) not in (None, outer))
    end = len(names) if is_split else roles[-1] + 1 if roles else len(names) - 1
    return tuple(dict.fromkeys(names[:end]))


def of_array(name: str) -> tuple[str, str] | None:
    """Its split and column, if it has a name such as `train/x`, `x/train` or `x_train`."""
    *groups, own = name.split("/")
    for at, group in enumerate(groups):
        if role_of(group):
            return group, "/".join([*groups[:at], *groups[at + 1 :], own])
    if match := _IN_ARRAY_NAME.search(own):
        rest = (own[: match.start()].strip("_-. "), own[match.end() :].strip("_-. "))
        column = "/".join(filter(None, [*groups, "_".join(filter(None, rest))]))
        return match[0].lower(), column or "data"
    return None


def keys_for(names: Collection[str]) -> dict[str, str]:
    """By what users call it: "train", "val", "test" or "other" if it is the only such split."""
    counts, order = Counter(map(role_of, names)), (*ROLES, None)
    return {
        (role_of(name) or OTHER) if counts[role_of(name)] == 1 else name: name
        for name in sorted(names, key=lambda name: (order.index(role_of(name)), len(name), name))
    }


def choose(path: Path, names: Collection[str], split: str | None) -> str:
    """The one of `names` that `split` means."""
    keys = keys_for(names)
    if split is None and len(keys) == 1:
        return next(iter(names))
    wanted = "train" if split is None else split
    if wanted in names or wanted in keys:
        return wanted if wanted in names else keys[wanted]
    alike = [name for name in names if wanted.lower() in _WORDS if role_of(name) == role_of(wanted)]
    plain = [name for name in alike if name.lower() in _WORDS] or alike
    if len(plain) == 1:
        return plain[0]
    advice = "Omit split=" if list(keys) == [OTHER] else f"Give split= one of: {', '.join(keys)}"
    raise StokerError(f"{path} has no {'single ' * bool(alike)}split {wanted!r}. {advice}")

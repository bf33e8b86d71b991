"""Finds the image that a label file, a mask or a name in a list belongs to."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from os.path import basename, dirname, splitext

from stoker.integrity.files.inventory import Inventory, shared_start
from stoker.splits import is_image_name, role_of

MASK_WORDS = (
    r"masks?|labels?|lbls?|ann(?:ot(?:ation)?)?s?|gts?|ground[_ -]?truths?|gtfine|gtcoarse|"
    r"seg(?:mentation)?s?(?:class|object)?(?:aug|raw|png|maps?)?|trimaps?|panoptic|semantic|"
    r"manual\d?|pixelmaps"
)
_IMAGE_WORDS = r"(?:jpeg|png)?images?|imgs?|photos?|leftimg8bit|rgb|sat|xmls?|dir"
_KIND = rf"(?:{MASK_WORDS}|{_IMAGE_WORDS})"
#: CamVid has `trainannot`.
WORD_START = r"(?:(?<![a-z])|(?<=train)|(?<=val)|(?<=test))"
_KIND_WORD = re.compile(rf"{WORD_START}{_KIND}(?![a-z])")
#: What names add to say which file of a sample they are: `img_7`, `7_mask_1`, `7_gtFine_color`.
_AFFIX = re.compile(
    rf"^{_KIND}(?![a-z])[_ .-]*|[_ .-]*(?<![a-z])(?:gt(?:fine|coarse)_\w+|{_KIND}(?:_\d)?)$|_l$"
)
NAMES_TRIED = 40


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").casefold()


def stem_of(path: str) -> str:
    return folded(splitext(basename(path))[0])


def without_affixes(path: str) -> str:
    return _AFFIX.sub("", stem_of(path))


def digits_of(path: str) -> str:
    """For names that share only a number, such as `21_training` and `21_manual1`."""
    return " ".join(re.findall(r"\d+", without_affixes(path))) or path


class Partners:
    """Pairs by the names of files, and where those repeat, by their folders."""

    def __init__(
        self, inventory: Inventory, images: Sequence[str], name_of: Callable[[str], str] = stem_of
    ) -> None:
        self._inventory, self._name_of = inventory, name_of
        self._images: dict[Hashable, list[str]] = defaultdict(list)
        for image in images:
            for key in self._keys(image):
                self._images[key].append(image)

    def image_of(self, path: str) -> str | None:
        own = self._inventory.split_of(path)
        for key in self._keys(path):
            found = self._images.get(key, ())
            if found and dirname(found[0]) == dirname(found[-1]):
                split = self._inventory.split_of(found[0])
                if split == own or None in (split, own):
                    return found[0]
        return None

    def _keys(self, path: str) -> list[Hashable]:
        """The closest match first."""
        name, split = self._name_of(path), self._inventory.split_of(path)
        words = _words(self._inventory.folders_of(path))
        return [(split, words, name), (words[-1:], name), (split, name), name]


@cache
def _words(folders: tuple[str, ...]) -> tuple[str, ...]:
    """What is left of folders' names without the words for images and annotations."""
    rest = (_KIND_WORD.sub("", folded(name)).strip("_-. ") for name in folders)
    return tuple(filter(None, rest))


class NamedImages:
    """Finds the images that a file names, though it was written in another folder or system."""

    def __init__(self, inventory: Inventory, images: Sequence[str]) -> None:
        self._inventory, self._images = inventory, images

    @cached_property
    def _by_path(self) -> dict[str, str]:
        by_stem = {folded(splitext(image)[0]): image for image in self._images}
        return by_stem | {folded(image): image for image in self._images}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for spelling in self._by_path:
            found[spelling.rpartition("/")[2]].append(spelling)
        return found

    def find(self, names: Sequence[str], file: str, split: str | None) -> list[str] | None:
        """A path for each name, at which there may be no file. None if no name is found."""
        if not (bases := self._bases(names, file, split)):
            return None
        example = self._by_path[bases[0][2]]
        return [self._find(name, bases, split) or _missing(example, name) for name in names]

    def _bases(self, names: Sequence[str], file: str, split: str | None) -> list[tuple]:
        """Each folder that names may start from, how many parts they drop, and an example."""
        votes: Counter[tuple[str, int]] = Counter()
        examples, tried = {}, names[:: 1 + len(names) // NAMES_TRIED]
        for parts in (folded(name).split("/") for name in tried):
            for spelling in self._by_name.get(parts[-1], ()):
                own = spelling.split("/")
                shared = shared_start(parts[::-1], own[::-1])
                base = "".join(f"{name}/" for name in own[:-shared]), len(parts) - shared
                votes[base] += 1
                examples[base] = spelling

        def rank(base: tuple[str, int]) -> tuple:
            """Splits often number their images alike, so the most hits alone don't decide."""
            own = self._inventory.split_of(self._by_path[examples[base]])
            near = shared_start(folded(file).split("/")[:-1], base[0].split("/"))
            return 2 * votes[base] >= len(tried), -base[1], own == split, near, votes[base]

        ranked = sorted(votes, key=rank, reverse=True)
        # Names that one folder has nearly all of are not looked for elsewhere.
        ranked = ranked[: 1 if ranked and rank(ranked[0])[0] else NAMES_TRIED]
        if ranked and not rank(ranked[0])[0] and self._is_foreign(examples[ranked[0]], split):
            return []
        return [(*base, examples[base]) for base in ranked]

    def _find(self, name: str, bases: list[tuple], split: str | None) -> str | None:
        parts = folded(name).split("/")
        for base, dropped, _ in bases:
            if found := self._by_path.get(base + "/".join(parts[dropped:])):
                return found
        namesakes = self._by_name.get(parts[-1], [])
        if len(namesakes) == 1 and not self._is_foreign(namesakes[0], split):
            return self._by_path[namesakes[0]]
        # A list may name a file of another split's folder outright.
        ending = "/" + "/".join(parts[-2:])
        named = [s for s in namesakes[:NAMES_TRIED] if parts[1:] and f"/{s}".endswith(ending)]
        return self._by_path[named[0]] if len(named) == 1 else None

    def _is_foreign(self, spelling: str, split: str | None) -> bool:
        own = self._inventory.split_of(self._by_path[spelling])
        return None not in (own, split) and own != split


def _missing(example: str, name: str) -> str:
    """Where it would lie, beside a file that was found."""
    last = name.replace("\\", "/").rpartition("/")[2]
    has_suffix = is_image_name(last) or not is_image_name(example)
    return os.path.join(dirname(example), last if has_suffix else f"{last}.jpg")


def split_in_name(inventory: Inventory, file: str) -> str | None:
    """Of a file such as `instances_train2017.json`, or `valid/_annotations.coco.json`."""
    return inventory.split_of(file) or role_of(splitext(basename(file))[0])

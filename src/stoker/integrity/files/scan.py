"""Scans a collection of images."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from stoker.findings import Finding
from stoker.integrity import copy_findings, thumbnails
from stoker.integrity.copy_findings import Group, Member
from stoker.integrity.files import decoding, suspects
from stoker.integrity.files.copies.indexes import require_faiss_for
from stoker.integrity.files.copies.search import CLOSE_SIDE, components, similar_pairs
from stoker.integrity.files.decoding import SKETCH, Look
from stoker.integrity.files.items import Collection, Item
from stoker.integrity.files.memo import memo_for
from stoker.processes import pool
from stoker.progress import progress
from stoker.splits import LOADED_SUFFIXES
from stoker.units import count

FILE_SECONDS, FILE_MEMORY = 60.0, 4 << 30
GROUPS_PICTURED, MEMBERS_PICTURED = 24, 6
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


@dataclass
class Scanned:
    images: int = 0
    decoded: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    #: By name, as text.
    thumbnails: dict[str, str] = field(default_factory=dict)


class Scanner:
    def __init__(self, collection: Collection, cluster: str | None) -> None:
        require_faiss_for(len(collection.items))
        self._collection, self._cluster = collection, cluster
        self._items = items = collection.items
        self._sketches = np.zeros((len(items), SKETCH, SKETCH), np.uint8)
        self._colours = np.zeros((len(items), 64), np.uint8)
        self._sides = np.zeros(len(items), np.int32)
        self._by_digest: dict[bytes, list[int]] = defaultdict(list)
        self._damage: dict[int, str] = {}
        self._odd: dict[str, list[int]] = defaultdict(list)

    def scan(self, model: str | None, ignored: tuple[str, ...] = ()) -> Scanned:
        """`ignored` are the oddities that the user's code deals with."""
        scanned = Scanned(len(self._items), self._look_at_all())
        scanned.findings += self._unreadable()
        copies = copy_findings.of_groups(self._copies(), "image")
        scanned.findings += [copy_findings.doubted(each, len(self._items)) for each in copies]
        scanned.findings += [
            self._oddity(name) for name in ODDITIES if self._odd[name] and name not in ignored
        ]
        good = np.flatnonzero(self._sides).tolist()
        labelled = [n for n in good if self._items[n].label is not None]
        items = [self._items[n] for n in labelled]
        if self._collection.labels_are_listed:
            scanned.findings += suspects.slipped(items, labelled, self._sketches, self._colours)
        if model:
            scanned.findings += suspects.by_embeddings(
                self._collection.arrays, items, model, scanned.skipped
            )
        scanned.thumbnails = self._thumbnails(scanned.findings, good)
        return scanned

    def _each(self, function: Any, numbers: list[int], label: str) -> Any:
        tasks = ((number, self._items[number]) for number in numbers)
        limits: dict[str, Any] = {
            "timeout": FILE_SECONDS,
            "memory": FILE_MEMORY,
            "batch": min(256, 1 + len(numbers) // 16),
        }
        with progress(label, len(numbers)) as advance:
            results = pool.run(
                function, tasks, shared=self._collection.arrays, cluster=self._cluster, **limits
            )
            for (number, _), result in results if numbers else ():
                advance(1)
                yield number, result

    def _look_at_all(self) -> int:
        paths = {n: str(item.name) for n, item in enumerate(self._items) if item.array < 0}
        stamps, unknown = {}, []
        Image.preinit()  # Once, and not in each child.
        with memo_for(list(paths.values())) as memo:
            for number in range(len(self._items)):
                stamp, look = memo.find(paths[number]) if number in paths else (None, None)
                if look:
                    self._note(number, look)
                else:
                    stamps[number] = stamp
                    unknown.append(number)
            for number, look in self._each(_look, unknown, "Decoding"):
                look = Look(f"decoding it failed: {look}") if isinstance(look, pool.Lost) else look
                self._note(number, look)
                memo.keep(paths.get(number, ""), stamps.pop(number), look)
        return len(unknown)

    def _note(self, number: int, look: Look) -> None:
        if look.damage:
            self._damage[number] = look.damage
            return
        self._by_digest[look.digest].append(number)
        if look.oddity:
            self._odd[look.oddity].append(number)
        name = self._items[number].name
        if self._collection.class_maps and not str(name).lower().endswith(LOADED_SUFFIXES):
            self._odd["left out"].append(number)
        if look.sketch:
            self._sketches[number] = np.ndarray((SKETCH, SKETCH), np.uint8, look.sketch)
            self._colours[number], self._sides[number] = (
                np.frombuffer(look.colours, np.uint8),
                look.shorter_side,
            )

    def _unreadable(self) -> list[Finding]:
        if not self._damage:
            return []
        numbers = sorted(self._damage)
        reasons = [self._damage[number] for number in numbers]
        common = "; ".join(f"{n:,} as {reason}" for reason, n in Counter(reasons).most_common(4))
        return [
            Finding(
                "unreadable",
                "error",
                self._where(numbers),
                f"{len(numbers):,} of {count(len(self._items), 'file')} can't be used: {common}.",
                "Replace them, or leave them out: --bad-list FILE writes their paths.",
                samples=[[self._items[number].name] for number in numbers],
                details={"reasons": reasons},
            )
        ]

    def _oddity(self, name: str) -> Finding:
        numbers = sorted(self._odd[name])
        return oddity(name, self._where(numbers), [self._items[number].name for number in numbers])

    def _where(self, numbers: list[int]) -> str:
        return " and ".join(dict.fromkeys(self._items[number].split for number in numbers))

    def _copies(self) -> list[Group]:
        same = sorted(map(sorted, self._by_digest.values()))
        firsts = np.array([numbers[0] for numbers in same], np.int64)

        def enlarge(chosen: list[int]) -> dict[int, np.ndarray]:
            done = dict(self._each(_enlarged, firsts[chosen].tolist(), "Looking closer"))
            blank = np.zeros((CLOSE_SIDE, CLOSE_SIDE), np.uint8)
            return {
                n: blank if isinstance(done[firsts[n]], pool.Lost) else done[firsts[n]]
                for n in chosen
            }

        sketches = self._sketches if len(firsts) == len(self._items) else self._sketches[firsts]
        pairs = similar_pairs(sketches, self._sides[firsts], enlarge) if same else []
        roots = components([a for a, _, _ in pairs], [b for _, b, _ in pairs])
        lowest: dict[int, float] = {}
        for first, _, similarity in pairs:
            lowest[roots[first]] = min(similarity, lowest.get(roots[first], 1.0))
        groups: dict[int, list[int]] = defaultdict(list)
        for place, numbers in enumerate(same):
            if place in roots or len(numbers) > 1:
                groups[roots.get(place, place)] += numbers
        return [
            (
                [Member(*self._items[number][:3]) for number in sorted(numbers)],
                lowest.get(root, 1.0),
            )
            for root, numbers in groups.items()
        ]

    def _thumbnails(self, findings: list[Finding], good: list[int]) -> dict[str, str]:
        wanted = {
            (str(name), splits[place] if splits else None)
            for finding in findings
            for number, group in enumerate(finding.samples[:GROUPS_PICTURED])
            for splits in [finding.details.get("splits", [None] * GROUPS_PICTURED)[number]]
            for place, name in enumerate(group[:MEMBERS_PICTURED])
        }
        items, names = self._items, {name for name, _ in wanted}
        named = (n for n in good if str(items[n].name) in names)
        chosen = [
            n for n in named if wanted & {(str(items[n].name), s) for s in (items[n].split, None)}
        ]
        made = sorted(self._each(_thumbnail, chosen, "Making thumbnails"))
        return {
            thumbnail_key(items[n].name, items[n].split): t for n, t in made if isinstance(t, str)
        }


def oddity(name: str, where: str, paths: list[Any]) -> Finding:
    what, fix = ODDITIES[name]
    proof, samples = f"Found {count(len(paths), 'file')} with {what}.", [[path] for path in paths]
    return Finding("odd-image", "warning", where, proof, fix, None, samples, {"oddity": name})


def thumbnail_key(name: Any, split: str) -> str:
    """Indices repeat from split to split, and paths don't."""
    return name if isinstance(name, str) else f"{split} {name}"


def _look(arrays: Any, task: tuple[int, Item]) -> Look:
    return decoding.look(arrays, task[1])


def _enlarged(arrays: Any, task: tuple[int, Item]) -> np.ndarray:
    image = decoding.picture(arrays, task[1], 2 * CLOSE_SIDE).convert("L")
    return np.asarray(image.resize((CLOSE_SIDE, CLOSE_SIDE), Image.Resampling.BILINEAR))


def _thumbnail(arrays: Any, task: tuple[int, Item]) -> str:
    return thumbnails.encoded(decoding.picture(arrays, task[1], thumbnails.SIDE))

"""Scans a collection of images."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from stoker import machine
from stoker.findings import Finding
from stoker.integrity import copy_findings, thumbnails
from stoker.integrity.copy_findings import CopyGroup, CopyMember
from stoker.integrity.files import decoding, suspects
from stoker.integrity.files.copies.indexes import require_faiss_for
from stoker.integrity.files.copies.search import CLOSE_SIDE, components, similar_pairs
from stoker.integrity.files.decoding import SKETCH, ImageSummary
from stoker.integrity.files.file_findings import ODDITIES, oddity, unreadable
from stoker.integrity.files.items import Collection, ImageItem
from stoker.integrity.files.scan_cache import scan_cache_for
from stoker.processes import pool
from stoker.progress import progress
from stoker.splits import LOADED_SUFFIXES

FILE_SECONDS, FILE_MEMORY = 60.0, 4 << 30
#: Starting a child takes about as long as decoding this many small files.
TASKS_A_CHILD = 20
GROUPS_PICTURED, MEMBERS_PICTURED = 24, 6
#: Roboflow exports several augmented versions of a training image, under the original's name.
_AUGMENTED = re.compile(r"(.+)\.rf\.\w+\.\w+")


@dataclass
class ScanResult:
    images: int = 0
    decoded: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    #: By name, as text.
    thumbnails: dict[str, str] = field(default_factory=dict)
    #: For each item: its width and height as stored, and whether EXIF swaps them. Zeros if unknown.
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int32))


def in_children(
    function: Callable[[Any, Any], Any],
    tasks: Sequence[Any],
    label: str,
    shared: Any = None,
    cluster: str | None = None,
) -> Iterator[tuple[Any, Any]]:
    """Each task with its result. A file that crashes its decoder costs only itself."""
    with progress(label, len(tasks)) as advance:
        results = pool.run(
            function,
            tasks,
            shared=shared,
            cluster=cluster,
            workers=min(machine.own_cores(), 1 + len(tasks) // TASKS_A_CHILD),
            batch=min(256, 1 + len(tasks) // 16),
            timeout=FILE_SECONDS,
            memory=FILE_MEMORY,
        )
        for pair in results if tasks else ():
            advance(1)
            yield pair


class Scanner:
    def __init__(self, collection: Collection, cluster: str | None) -> None:
        require_faiss_for(len(collection.items))
        self._collection, self._cluster = collection, cluster
        self._items = items = collection.items
        self._sketches = np.zeros((len(items), SKETCH, SKETCH), np.uint8)
        self._colours = np.zeros((len(items), 64), np.uint8)
        self._sizes = np.zeros((len(items), 3), np.int32)
        self._by_digest: dict[bytes, list[int]] = defaultdict(list)
        self._damage: dict[int, str] = {}
        self._odd: dict[str, list[int]] = defaultdict(list)

    def scan(self, model: str | None) -> ScanResult:
        scanned = ScanResult(len(self._items), self._summarise_all(), sizes=self._sizes)
        ignored = self._collection.ignored
        scanned.findings += self._unreadable()
        copies = copy_findings.of_groups(self._copies(), "image")
        scanned.findings += [
            copy_findings.softened_if_few(each, len(self._items))
            for each in copies
            if each.kind == "leakage" or not self._collection.may_repeat
        ]
        scanned.findings += [
            self._oddity(name) for name in ODDITIES if self._odd[name] and name not in ignored
        ]
        good = np.flatnonzero(self._sizes[:, 0]).tolist()
        labelled = [n for n in good if self._items[n].label is not None]
        items = [self._items[n] for n in labelled]
        if self._collection.labels_are_listed:
            scanned.findings += suspects.shifted_labels(
                items, labelled, self._sketches, self._colours
            )
        if model:
            scanned.findings += suspects.by_embeddings(
                self._collection.arrays, items, model, scanned.skipped
            )
        scanned.checks.append(
            "Images: damage; formats that load wrongly; exact and near copies"
            + "; label conflicts and the classes' sizes" * bool(labelled)
            + "; wrong labels" * bool(labelled and model)
            + "."
        )
        scanned.thumbnails = self._thumbnails(scanned.findings, good)
        return scanned

    def _each(self, function: Any, numbers: list[int], label: str) -> Any:
        tasks = [(number, self._items[number]) for number in numbers]
        done = in_children(function, tasks, label, self._collection.arrays, self._cluster)
        return ((number, result) for (number, _), result in done)

    def _summarise_all(self) -> int:
        paths = {n: str(item.name) for n, item in enumerate(self._items) if item.array < 0}
        stamps, unknown = {}, []
        Image.preinit()  # Once, and not in each child.
        with scan_cache_for(list(paths.values())) as cache:
            for number in range(len(self._items)):
                stamp, summary = cache.find(paths[number]) if number in paths else (None, None)
                if summary:
                    self._note(number, summary)
                else:
                    stamps[number] = stamp
                    unknown.append(number)
            for number, summary in self._each(_summarise, unknown, "Decoding"):
                if isinstance(summary, pool.LostTask):
                    summary = ImageSummary(f"decoding it failed: {summary}")
                self._note(number, summary)
                cache.keep(paths.get(number, ""), stamps.pop(number), summary)
        return len(unknown)

    def _note(self, number: int, summary: ImageSummary) -> None:
        if summary.damage:
            self._damage[number] = summary.damage
            return
        self._by_digest[summary.digest].append(number)
        if summary.oddity:
            self._odd[summary.oddity].append(number)
        name = self._items[number].name
        if self._collection.class_maps and not str(name).lower().endswith(LOADED_SUFFIXES):
            self._odd["left out"].append(number)
        if summary.sketch:
            self._sketches[number] = np.ndarray((SKETCH, SKETCH), np.uint8, summary.sketch)
            self._colours[number] = np.frombuffer(summary.colours, np.uint8)
            self._sizes[number] = summary.width, summary.height, summary.is_sideways

    def _unreadable(self) -> list[Finding]:
        if not self._damage:
            return []
        numbers = sorted(self._damage)
        reasons = [self._damage[number] for number in numbers]
        paths = [self._items[number].name for number in numbers]
        return [unreadable(self._where(numbers), paths, reasons, len(self._items))]

    def _oddity(self, name: str) -> Finding:
        numbers = sorted(self._odd[name])
        return oddity(name, self._where(numbers), [self._items[number].name for number in numbers])

    def _where(self, numbers: list[int]) -> str:
        return " and ".join(dict.fromkeys(self._items[number].split for number in numbers))

    def _copies(self) -> list[CopyGroup]:
        same = sorted(map(sorted, self._by_digest.values()))
        firsts = np.array([numbers[0] for numbers in same], np.int64)

        def enlarge(chosen: list[int]) -> dict[int, np.ndarray]:
            done = dict(
                self._each(_enlarged, firsts[chosen].tolist(), "Comparing at a larger size")
            )
            blank = np.zeros((CLOSE_SIDE, CLOSE_SIDE), np.uint8)
            return {
                n: blank if isinstance(done[firsts[n]], pool.LostTask) else done[firsts[n]]
                for n in chosen
            }

        sketches = self._sketches if len(firsts) == len(self._items) else self._sketches[firsts]
        pairs = (
            similar_pairs(sketches, self._sizes[firsts, :2].min(axis=1), enlarge) if same else []
        )
        roots = components([a for a, _, _ in pairs], [b for _, b, _ in pairs])
        lowest: dict[int, float] = {}
        for first, _, similarity in pairs:
            lowest[roots[first]] = min(similarity, lowest.get(roots[first], 1.0))
        groups: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for place, numbers in enumerate(same):
            if place in roots or len(numbers) > 1:
                groups[roots.get(place, place)] += [(number, place) for number in numbers]
        return [
            ([self._member(*pair) for pair in sorted(members)], lowest.get(root, 1.0))
            for root, members in groups.items()
        ]

    def _member(self, number: int, content: int) -> CopyMember:
        name, split, label = self._items[number][:3]
        source = _AUGMENTED.fullmatch(str(name))
        return CopyMember(name, split, label, content, source and source[1])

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


def thumbnail_key(name: Any, split: str) -> str:
    """Indices repeat from split to split, and paths don't."""
    return name if isinstance(name, str) else f"{split} {name}"


def _summarise(arrays: Any, task: tuple[int, ImageItem]) -> ImageSummary:
    return decoding.summarise(arrays, task[1])


def _enlarged(arrays: Any, task: tuple[int, ImageItem]) -> np.ndarray:
    image = decoding.load_image(arrays, task[1], 2 * CLOSE_SIDE).convert("L")
    return np.asarray(image.resize((CLOSE_SIDE, CLOSE_SIDE), Image.Resampling.BILINEAR))


def _thumbnail(arrays: Any, task: tuple[int, ImageItem]) -> str:
    return thumbnails.encoded(decoding.load_image(arrays, task[1], thumbnails.SIDE))

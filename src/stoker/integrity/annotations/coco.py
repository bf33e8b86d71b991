"""Reads COCO's JSON files."""

import json
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.integrity.annotations import faults
from stoker.integrity.annotations.pairing import NamedImages, split_in_name, stem_of
from stoker.integrity.annotations.targets import ALL, Annotations, ImageBoxes, Layout
from stoker.integrity.boxes import Convention
from stoker.integrity.files.labels.table import whole_number
from stoker.integrity.log import Fault, listed
from stoker.splits import WORDS

LAYOUT = Layout("COCO", Convention("xywh"))
#: Reading takes about three times as much memory.
MAX_BYTES = 4 * 10**9
HEAD_BYTES = 2**20
_ENTRIES = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*\{')
_ENTRY_KEY = re.compile(rb'"(file_name|coco_url|image_id)"')
_NAME = re.compile(r"instances_.*|.*\.coco")
_SPLIT_WORD = re.compile("|".join(sorted((w for ws in WORDS.values() for w in ws), key=len)[::-1]))
_READ = {"id", "image_id", "category_id", "bbox", "iscrowd"}


class _Object(NamedTuple):
    id: Hashable
    image: Hashable
    category: Hashable
    box: array | None
    #: What is malformed in it.
    problem: str | None


def is_coco(file: str) -> bool:
    """By its name or its first bytes, so that a damaged file is recognised too."""
    try:
        with open(file, "rb") as stream:
            head = stream.read(HEAD_BYTES).replace(b"\0", b"")
    except OSError:
        return False
    is_array = head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"[")
    has_entries = _ENTRIES.search(head) and _ENTRY_KEY.search(head)
    return not is_array and bool(has_entries or _NAME.fullmatch(stem_of(file)))


def read(found: Annotations, images: NamedImages) -> None:
    categories = {}
    for file in filter(is_coco, found.inventory.files(".json")):
        split = split_in_name(found.inventory, file)
        fields: set[str] = set()
        try:
            whole = _load(file, fields)
        except (ValueError, RecursionError) as error:
            if isinstance(error, StokerError):
                raise
            found.log.add(faults.DAMAGED, split or ALL, [file], f"the JSON is not valid: {error}")
            found.inventory.examine([file])
            continue
        if entries := [e for e in _dicts(whole.get("images")) if "id" in e and _name(e)]:
            found.inventory.examine([file])
            named = _dicts(whole.get("categories"))
            categories[file] = {_id(c.get("id")): str(c.get("name", c.get("id"))) for c in named}
            objects = whole.get("annotations")
            objects = [o for o in objects if type(o) is _Object] if type(objects) is list else []
            _add(found, images, file, entries, objects, categories[file])
            if fields:
                line = f"{file}: the annotations' {listed(sorted(fields), 12)}."
                found.log.unexamined.append(line)
    found.log.findings += _renumbered(categories)


def _load(file: str, unread: set[str]) -> dict[str, Any]:
    """Each annotation is cut down as it is parsed: polygons would take ten times the memory."""

    def reduced(entry: dict[str, Any]) -> Any:
        if "image_id" not in entry or ("file_name" in entry and "width" in entry):
            return entry
        unread.update(key for key in entry.keys() - _READ if entry[key])
        box, problem = None, None
        if (numbers := entry.get("bbox")) not in (None, []):
            box = _box(numbers)
            problem = None if box else f"the bbox {str(numbers)[:50]} is not four numbers"
        elif "bbox" in entry and not (entry.get("segmentation") or entry.get("keypoints")):
            problem = f"the bbox is {json.dumps(numbers)}"
        ids = (_id(entry.get(key)) for key in ("id", "image_id", "category_id"))
        return _Object(*ids, box, problem)  # type: ignore[call-arg,arg-type]

    if os.path.getsize(file) > MAX_BYTES:
        raise StokerError(f"{file} is over {MAX_BYTES // 10**9} GB. Check a part of it at a time.")
    whole = json.loads(Path(file).read_bytes(), object_hook=reduced)
    return whole if isinstance(whole, dict) else {}


def _box(numbers: Any) -> array | None:
    try:
        return (
            array("d", map(float, numbers)) if type(numbers) is list and len(numbers) == 4 else None
        )
    except (TypeError, ValueError, OverflowError):
        return None


def _id(value: Any) -> Hashable:
    return str(value) if isinstance(value, list | dict) else value


def _dicts(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _name(entry: dict[str, Any]) -> str:
    """LVIS gives only an address."""
    return str(entry.get("file_name") or entry.get("coco_url") or "").strip()


def _add(
    found: Annotations,
    images: NamedImages,
    file: str,
    entries: list[dict[str, Any]],
    objects: list[_Object],
    categories: dict[Hashable, str],
) -> None:
    split, names = split_in_name(found.inventory, file), list(map(_name, entries))
    if paths := images.find(names, file, split):
        found.partnered[LAYOUT.name].update(paths)
        for path in paths:
            found.listed[path].update([split] if split else [])
    else:
        found.log.skipped.append(f"The images of {file}, as none of them is here.")
    if split in ("train", "val") and len(entries) >= faults.MANY_BLANK and not objects:
        found.log.add(faults.NO_OBJECTS, split, [file])
    by_image = defaultdict(list)
    for each in objects:
        by_image[each.image].append(each)
    for entry, image in zip(entries, paths or names, strict=True):
        own = by_image.pop(_id(entry["id"]), [])
        for fault, reason in _problems(own, categories).items():
            found.log.add(fault, split or ALL, [image, file], reason)
        boxed, size = [o for o in own if o.box], _box([entry.get("width"), entry.get("height")] * 2)
        numbers = array("d", b"".join(o.box for o in boxed))  # type: ignore[misc]
        classes = [categories.get(o.category) or str(o.category) for o in boxed]
        stated = (size[0], size[1]) if size else None
        found.boxes.append(ImageBoxes(LAYOUT, image, file, numbers, classes, stated, split))
    for number, own in by_image.items():
        for _ in own:
            found.log.add(faults.NO_IMAGE, split or ALL, [file], f"no image has the id {number!r}")
    for noun, ids in (
        ("images", [_id(e["id"]) for e in entries]),
        ("annotations", [o.id for o in objects]),
    ):
        if (repeated := _repeated(ids)) is not None:
            reason = f"several {noun} have the id {repeated!r}"
            found.log.add(faults.REPEATED_ID, split or ALL, [file], reason)
            break


def _problems(objects: list[_Object], categories: dict[Hashable, str]) -> dict[Fault, str]:
    problems = {}
    for each in objects:
        if each.problem:
            problems[faults.MALFORMED] = each.problem
        if each.category not in categories and (each.box or each.category is not None):
            problems[faults.UNKNOWN_CLASS] = f"the category_id is {each.category!r}"
    return problems


def _repeated(ids: Iterable[Hashable]) -> Hashable:
    return next((id for id, times in Counter(ids).items() if times > 1 and id is not None), None)


def _renumbered(categories: dict[str, dict[Hashable, str]]) -> list[Finding]:
    """Files whose names differ only in the split must give each class one id."""
    firsts: dict[str, str] = {}
    findings = []
    for file, own in categories.items():
        first = firsts.setdefault(re.sub(r"\d", "", _SPLIT_WORD.sub("", stem_of(file))), file)
        theirs = {whole_number(str(number)): name for number, name in categories[first].items()}
        ids = {name: number for number, name in theirs.items()}
        for number, name in own.items():
            if theirs.get(whole_number(str(number))) != name and name in ids:
                proof = f"Class {name} is {number} here, and {ids[name]} in {first}."
                fix = "Give every split the same categories."
                findings.append(Finding("class-mismatch", "error", file, proof, fix))
                break
    return findings

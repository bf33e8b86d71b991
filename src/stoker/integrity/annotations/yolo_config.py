"""Reads a YOLO set's `data.yaml`: its classes, and where each split's images are."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from stoker.errors import StokerError
from stoker.findings import Finding
from stoker.integrity.annotations import faults
from stoker.integrity.annotations.targets import ALL, Annotations, lines_of
from stoker.splits import WORDS, is_image_name, role_of

SUFFIXES = (".yaml", ".yml")
MAX_BYTES, MAX_CLASSES = 2**22, 10**6
_USUAL_NAMES = ("data", "dataset")


@dataclass
class YoloConfig:
    file: str
    #: By number. None if they are not known.
    names: dict[int, str] | None
    #: How many numbers follow each box, for keypoints.
    keypoint_numbers: int = 0
    #: Each split's files that list images.
    lists: list[tuple[str, str]] = field(default_factory=list)
    images: set[str] = field(default_factory=set)


def read_all(found: Annotations) -> list[YoloConfig]:
    """One for each folder, as others beside it are other folds of the same images."""
    configs: dict[str, YoloConfig] = {}
    files = found.inventory.files(*SUFFIXES)
    for file in sorted(files, key=lambda file: Path(file).stem.lower() not in _USUAL_NAMES):
        if os.path.dirname(file) in configs:
            continue
        try:
            settings = load(file)
        except NotYolo:
            continue
        except StokerError as error:
            if Path(file).stem.lower() in _USUAL_NAMES:
                found.inventory.examine([file])
                found.log.add(faults.DAMAGED, ALL, [file], str(error.__cause__))
            continue
        found.inventory.examine([file])
        configs[os.path.dirname(file)] = _config(found, file, settings)
    return list(configs.values())


def load(file: str) -> dict[str, Any]:
    try:
        with open(file, "rb") as stream:
            is_small = os.path.getsize(file) <= MAX_BYTES
            loaded = yaml.safe_load(stream) if is_small else None
    except (yaml.YAMLError, OSError, ValueError, RecursionError) as error:
        cause = ValueError(f"it is not valid YAML: {' '.join(str(error).split())}")
        raise StokerError(f"{file} can't be read, as {cause}") from cause
    pairs = loaded.items() if isinstance(loaded, dict) else ()
    settings = {str(key).strip().lower(): value for key, value in pairs}
    if not {"names", "nc"} & set(settings) or not any(_entries(settings)):
        raise NotYolo(f"{file} is not a YOLO data.yaml, which has names, and train or val")
    return settings


class NotYolo(StokerError):
    """A sound YAML file that describes something else."""


def _config(found: Annotations, file: str, settings: dict[str, Any]) -> YoloConfig:
    config = YoloConfig(file, _names(found, file, settings))
    match settings.get("kpt_shape"):
        case [int(points), int(numbers)]:
            config.keypoint_numbers = points * numbers
    for split, entry in _entries(settings):
        if not (place := _place(found, file, str(settings.get("path") or ""), entry)):
            _report_missing(found, file, split, entry)
        elif os.path.isdir(place):
            for image in filter(is_image_name, _add_with_labels(found, place)):
                found.listed[image].add(split)
                config.images.add(image)
        else:
            config.lists.append((split, found.inventory.add(place)[0]))
            _add_listed(found, place)
    return config


def _entries(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for split, words in WORDS.items():
        value: Any = next(filter(None, map(settings.get, words)), [])
        entries = value if isinstance(value, list) else [value]
        yield from ((split, entry.strip()) for entry in entries if isinstance(entry, str))


def _names(found: Annotations, file: str, settings: dict[str, Any]) -> dict[int, str] | None:
    names, stated = settings.get("names"), str(settings.get("nc")).strip()
    number = int(stated) if stated.isdecimal() and int(stated) <= MAX_CLASSES else None
    if not isinstance(names, list | dict):
        return None if number is None else {n: str(n) for n in range(number)}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_number = {
        int(key): str(key if isinstance(name, list | dict) else name)
        for key, name in pairs
        if str(key).strip().isdecimal()
    }
    if number not in (None, len(names)):
        proof = f"nc is {number}, but names lists {len(names):,}."
        fix = "List every class in names, and remove nc."
        found.log.findings.append(Finding("class-mismatch", "error", file, proof, fix))
    return by_number


def _place(found: Annotations, file: str, base: str, entry: str) -> str | None:
    """Exports keep the paths of the machine that wrote them, and Roboflow's start with `../`."""
    home, (base, entry) = os.path.dirname(file), (p.replace("\\", "/") for p in (base, entry))
    parts = PurePosixPath(base, entry).parts
    endings = [parts[start:] for start in range(len(parts))] or [()]
    if parts[1:] and any(map(role_of, PurePosixPath(entry).parts[-2:])) and not role_of(parts[-1]):
        endings.pop()  # A missing `test/images` is not `images`.
    # What lies beside the file comes first, as a copied set may still name its original.
    inside = [os.path.join(home, *end) for end in endings if not {"/", ".."} & set(end)]
    named = [os.path.join(home, base, entry), os.path.join(base, entry)]
    beside = [path for path in inside if path.endswith(os.path.join("", *parts[-2:]))]
    places = (os.path.normpath(path) for path in (*beside, *named, *inside))
    return next((found.inventory.spelled(p) for p in places if os.path.exists(p)), None)


def _add_with_labels(found: Annotations, folder: str) -> list[str]:
    head, images, tail = f"/{Path(folder).as_posix()}/".rpartition("/images/")
    if images and os.path.isdir(labels := f"{head}/labels/{tail}"[1:]):
        found.inventory.add(labels)
    return found.inventory.add(folder)


def _add_listed(found: Annotations, file: str) -> None:
    """Takes in the folders of its images, which need not lie in the checked one."""
    home, places = os.path.dirname(file), set[str]()
    lines = (line.replace("\\", "/") for line in lines_of(file))
    for line in {os.path.dirname(line): line for line in lines}.values():
        paths = (os.path.join(home, line), os.path.join(home, line.partition("/")[2]))
        places.update(os.path.dirname(path) or "." for path in paths if os.path.isfile(path))
    for place in sorted(places):
        _add_with_labels(found, place)


def _report_missing(found: Annotations, file: str, split: str, entry: str) -> None:
    if split == "test":  # Roboflow names one whether or not the export has it.
        found.log.skipped.append(f"The test images, as {entry} does not exist.")
        return
    proof, fix = f"Its {split} images, {entry}, do not exist.", "Correct the path."
    found.log.findings.append(Finding("missed-samples", "error", file, proof, fix))

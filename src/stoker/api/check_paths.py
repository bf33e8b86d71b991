"""The part of `stoker.check` that finds out what data paths hold, and checks all but the images."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stoker.api import check_tables
from stoker.errors import MissingExtraError, StokerError
from stoker.integrity.annotations import checker as annotations
from stoker.integrity.annotations import coco, yolo_config
from stoker.integrity.annotations.targets import Annotations
from stoker.integrity.audio import checker as audio
from stoker.integrity.audio.decoding import SUFFIXES as AUDIO_SUFFIXES
from stoker.integrity.files import items
from stoker.integrity.files.inventory import Inventory
from stoker.integrity.files.items import Collection, ImageItem
from stoker.integrity.files.labels.labelled import LabelOptions
from stoker.integrity.log import CheckLog, listed
from stoker.integrity.tables import checker as tables
from stoker.storage.folders import stored_splits

#: This many images in one folder may be a README's figures. With more, tables are their labels.
FIGURES = 10
#: Images are covers or figures if there are this many times more recordings.
RECORDINGS_AN_IMAGE = 10

#: By split. Under None, the names of the files and folders tell the splits.
Paths = Mapping[str | None, Path]


@dataclass
class PathCheck:
    paths: Paths
    log: CheckLog
    options: LabelOptions
    columns: list[str] | None
    sample: int | None
    cluster: str | None
    annotations: Annotations | None = None
    inventory: Inventory = field(init=False)

    def __post_init__(self) -> None:
        folders = {split: path for split, path in self.paths.items() if path.is_dir()}
        self.inventory = Inventory(folders or {None: _home(next(iter(self.paths.values())))})
        for split, path in self.paths.items():
            self.inventory.add(path, split)

    def run(self) -> Collection:
        """Returns the images to scan."""
        recordings, images = self.inventory.files(*AUDIO_SUFFIXES), self.inventory.images()
        is_table = any(path.is_dir() and stored_splits(path) for path in self.paths.values())
        if self.columns is None and not is_table and len(recordings) <= len(images):
            self.annotations = self._annotated()
        if recordings:
            self._check_audio(recordings, is_main=len(recordings) > len(images))
        if self.annotations:
            return annotations.images_of(self.annotations)
        has_figures = len(images) <= FIGURES and len(set(map(os.path.dirname, images))) <= 1
        if not recordings and (is_table or has_figures):
            parts = check_tables.parts_at(self.paths, self.inventory, self.columns)
            if parts:
                table = tables.check(parts, self.options, self.columns, self.log)
                self._check_recordings(table.recordings)
                return table.images if is_table or table.images.items else self._loose(images)
        if self.columns:
            raise StokerError(
                f"{self._named} is not a table, so it has no columns. Omit --columns."
            )
        if len(recordings) > len(images):
            return self._loose(
                images if RECORDINGS_AN_IMAGE * len(images) > len(recordings) else []
            )
        return self._in_class_folders(images)

    @property
    def _named(self) -> str:
        return listed(self.paths.values())

    def _annotated(self) -> Annotations | None:
        """A file of annotations that is named alone stands for its own images only."""
        files = [str(path) for path in self.paths.values() if is_annotation_file(path)]
        for file in files:
            if file.lower().endswith(yolo_config.SUFFIXES):
                yolo_config.load(file)
            else:
                self.inventory.examine(self.inventory.add(_home(Path(file)), only_images=True))
        return annotations.read(self.inventory, self.log, only_listed=bool(files))

    def _check_audio(self, paths: list[str], is_main: bool) -> None:
        try:
            self._check_recordings(audio.in_folders(self.inventory, paths, self.log))
        except MissingExtraError as error:
            if is_main:
                raise
            self.log.skipped.append(f"The recordings: {error}")

    def _check_recordings(self, recordings: Collection) -> None:
        if recordings.items:
            items.keep_sample(recordings, self.sample, "recordings", self.log.skipped)
            audio.check(recordings, self.log, self.cluster)

    def _loose(self, images: list[str]) -> Collection:
        self.inventory.examine(images)
        return Collection(
            [ImageItem(path, self.inventory.split_of(path) or "all") for path in images]
        )

    def _in_class_folders(self, images: list[str]) -> Collection:
        if not images:
            if self.log.cases:  # Its annotation file is damaged.
                return Collection()
            others = " ".join(list(self.inventory.unexamined())[:3])
            has = f" It has {others}" if others else ""
            raise StokerError(f"{self._named} holds no images, recordings or tables.{has}")
        self.inventory.examine(images)
        if (root := self.paths.get(None)) is None:
            return items.in_folders({str(split): path for split, path in self.paths.items()})
        if outside := items.beside_splits(root):
            self.log.skipped.append(f"Images outside the splits: {listed(outside)}.")
        return items.in_folders(items.splits_in(root))


def is_annotation_file(path: Path) -> bool:
    suffix = path.suffix.lower() if path.is_file() else ""
    return suffix in yolo_config.SUFFIXES or (suffix == ".json" and coco.is_coco(str(path)))


def is_read_directly(path: Path) -> bool:
    """False for packs and files of arrays, which are opened as datasets."""
    if not path.exists():
        raise StokerError(f"{path} does not exist")
    if path.is_dir():
        return all(check_tables.is_table(parts[0]) for parts in stored_splits(path).values())
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise StokerError(f"{path} is a workbook. Save it as CSV UTF-8.")
    is_audio = path.suffix.lower() in AUDIO_SUFFIXES
    return is_audio or check_tables.is_table(path) or is_annotation_file(path)


def _home(file: Path) -> Path:
    """The folder of the set that a file belongs to."""
    is_apart = file.absolute().parent.name.lower().startswith("annot")
    return Path(os.path.normpath(file.parent / os.pardir)) if is_apart else file.parent

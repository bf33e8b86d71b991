"""A pack's manifest. It is written last, so a folder without one is not a pack yet."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from stoker.errors import StokerError

VERSION = 1
NAME = "_manifest.json"
#: The file of a `PackPlan`.
PLAN = "_unfinished.json"
PLAN_KEYS = ("format", "compression", "level", "rows", "max_side", "witness")
_KEYS = ("version", "format", "compression", "level", "rows", "attributes", "structures", "shards")
_FIRST_CHECKSUMS = "_index/0000000000.crc"


class DatasetAttributes(TypedDict, total=False):
    """What is known of a dataset beside its rows."""

    classes: list[Any]
    #: By column.
    class_names: dict[str, list[Any]]
    #: What a user's file holds that is neither rows nor class names.
    unread: list[str]


class SavedNode(TypedDict, total=False):
    """A sample's structure. A container has the first two keys, and a column has the others."""

    container: list[Any]
    items: list["SavedNode"]
    type: str
    column: str
    dtype: str
    shape: list[int | None]
    mode: str
    suffix: str


class _Shard(TypedDict):
    rows: int
    #: For each column, the rows that one checksum covers.
    block_rows: list[int]
    #: The size of each file, by its name.
    bytes: dict[str, int]


class ShardEntry(_Shard):
    """A shard as its own note describes it."""

    structure: SavedNode


class ListedShard(_Shard):
    """A shard as the manifest lists it."""

    #: An index into the manifest's `structures`.
    structure: int


class Manifest(TypedDict):
    version: int
    format: str
    compression: str | None
    level: int | None
    rows: int
    attributes: DatasetAttributes
    structures: list[SavedNode]
    shards: list[ListedShard]


class PackPlan(TypedDict):
    """What an unfinished pack is to hold. Only a run with an equal plan resumes it."""

    format: str
    compression: str | None
    level: int | None
    #: None for a stream.
    rows: int | None
    max_side: int | None
    #: A digest of a few samples, which shows a changed source.
    witness: str
    #: While an older pack is being removed: its manifest. The other values are then None.
    replaces: NotRequired[Manifest | None]


def is_pack(path: Path) -> bool:
    """Also if it is unfinished or damaged. Other tools have files of these names too."""
    if not (path / NAME).is_file():
        return plan_in(path) is not None
    return (path / _FIRST_CHECKSUMS).is_file() or json_in(path / NAME).keys() >= set(_KEYS)


def plan_in(folder: Path) -> PackPlan | None:
    plan = json_in(folder / PLAN)
    return cast(PackPlan, plan) if plan.keys() >= set(PLAN_KEYS) else None


def json_in(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or holds no JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def read(folder: Path) -> Manifest:
    if not (folder / NAME).is_file():
        if is_pack(folder):
            raise StokerError(
                f"the pack {folder} is unfinished. Run `stoker pack` again to resume it."
            )
        raise StokerError(f"{folder} is not a pack: it has no {NAME}")
    (folder / NAME).open("rb").close()  # A file that may not be read is not damaged.
    manifest = json_in(folder / NAME)
    if type(version := manifest.get("version")) is int and version > VERSION:
        raise StokerError(
            f"{folder} was packed by a newer stoker (version {version}; this one reads "
            f"up to {VERSION}). Upgrade stoker to open it."
        )
    if type(version) is not int or not manifest.keys() >= set(_KEYS):
        raise StokerError(
            f"{folder / NAME} is damaged, or is not stoker's. Pack the data into a new folder."
        )
    return cast(Manifest, manifest)

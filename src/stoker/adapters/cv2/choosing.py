"""Picks the replacements that a dataset's code may call, as each takes time to compile."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from stoker.adapters.base import Fusing
from stoker.patching.patches import by_name

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey

RESIZE, WARP = (f"{__package__}.geometry:{name}" for name in ("RESIZE", "WARP"))
CONVERT, LOOK_UP = (f"{__package__}.colours:{name}" for name in ("CONVERT", "LOOK_UP"))
MEDIAN = f"{__package__}.filters:MEDIAN"


def replacing(survey: "Survey", signs: Mapping[str, set[str]]) -> Fusing:
    """`signs` has, by the import path of each `Replacement`, the names that show its use."""
    used = [resolve_name(where) for where, names in signs.items() if survey.names & names]
    found = by_name({each.path: each for each in used}, survey.namespaces)
    obstacles = {each: each.obstacle(found) for each in used}
    notes = [
        f"{each.name} runs as written: {obstacle}."
        for each, obstacle in obstacles.items()
        if obstacle
    ]
    patches = [patch for patch in found if not obstacles[patch.replacement]]
    return Fusing(patches, notes, renders=False)

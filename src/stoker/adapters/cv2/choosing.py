"""Picks the replacements that a dataset's code may call, as each takes time to compile."""

from collections.abc import Collection, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from stoker.adapters.base import Fusing
from stoker.fallback import NotKnown

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey

RESIZE, CONVERT, LOOK_UP = (
    f"stoker.adapters.cv2.functions:{name}" for name in ("RESIZE", "CONVERT", "LOOK_UP")
)


def replacing(survey: "Survey", signs: Mapping[str, Collection[str]]) -> Fusing:
    """`signs` has, by the import path of each `Replacement`, the names that show its use."""
    patches, notes, paths = [], [], []
    for where in (where for where, names in signs.items() if not survey.names.isdisjoint(names)):
        replacement = resolve_name(where)
        try:
            patches += replacement.patches(survey.namespaces)
            paths.append(replacement.path)
        except NotKnown as reason:
            notes.append(f"{replacement.path} runs as written: {reason}.")
    if paths:
        notes.insert(0, f"stoker's own code gives the same values for: {', '.join(paths)}.")
    return Fusing(patches, notes, renders=False)

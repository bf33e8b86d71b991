"""Makes the known pieces of the user's own code fast, during the loader's fetches only."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from stoker.loader.cache import Cache
from stoker.loader.plan import Plan, Resources
from stoker.loader.shortcuts import decoders, hdf5, pillow, promises
from stoker.loader.shortcuts.patches import Patch, Shortcuts
from stoker.loader.shortcuts.survey import Survey

#: Names in the user's code that tell what it does.
_OPENING = {"Image", "loader", "pil_loader"}
_EDITING = {"resize", "resized_crop", "to_tensor", "Resize", "ToTensor"}


def plan(dataset: Any, resources: Resources) -> Plan:
    survey = Survey(dataset)
    patches: list[Patch] = []
    notes: list[str] = []
    if resources.cache:
        patches += decoders.patches(survey.namespaces, survey.names) + hdf5.patches()
        if survey.names & (_OPENING | decoders.TELLING_NAMES):
            notes.append("The files that it decodes are cached.")
    composes = bool(survey.pipelines) or "Compose" in survey.names
    resizes = survey.has_transforms or bool(survey.names & _EDITING and survey.names & _OPENING)
    can_promise = "PIL.Image" in sys.modules and promises.allow()
    edits = can_promise and (composes or resizes)
    if edits or (can_promise and resources.cache):
        patches += pillow.patches()
    if edits:
        # Imported late, so that other datasets never load the compiler.
        from stoker.loader.shortcuts import edits as editing
        from stoker.loader.shortcuts import pipelines

        patches += editing.patches(survey.namespaces)
        notes += ["Its resizes, crops and flips of Pillow images are fused."] if resizes else []
        if composes:
            patches += pipelines.patches()
            notes += pipelines.prepare(survey.pipelines)
    if not patches:
        return Plan()
    return Plan(shortcuts=partial(_fetching, patches, resources.cache, edits), notes=tuple(notes))


@contextmanager
def _fetching(patches: Sequence[Patch], cache: Cache | None, edits: bool) -> Iterator[None]:
    with Shortcuts(patches, cache, edits):
        try:
            yield
        finally:
            promises.keep_all()

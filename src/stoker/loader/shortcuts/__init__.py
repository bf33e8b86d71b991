"""Makes the known pieces of the user's own code fast, during the loader's fetches only."""

import sys
from functools import partial
from typing import Any

from stoker.loader.plan import Plan, Resources
from stoker.loader.shortcuts import decoders, pillow
from stoker.loader.shortcuts.patches import Patch, Shortcuts
from stoker.loader.shortcuts.survey import Survey


def plan(dataset: Any, resources: Resources) -> Plan:
    survey = Survey(dataset)
    patches: list[Patch] = []
    notes: list[str] = []
    if resources.cache and "PIL.Image" in sys.modules:
        patches += pillow.patches()
    if resources.cache:
        patches += decoders.patches(survey.namespaces)
        if survey.names & {"imread", "imdecode", "decode_image", "read_image", "Image", "loader"}:
            notes.append("The images that it decodes are cached.")
    if survey.pipelines or "Compose" in survey.names:
        # Imported late, so that datasets without pipelines never load the compiler.
        from stoker.loader.shortcuts import pipelines

        patches += pipelines.patches()
        notes += pipelines.prepare(survey.pipelines)
    if not patches:
        return Plan()
    return Plan(shortcuts=partial(Shortcuts, patches, resources.cache), notes=tuple(notes))

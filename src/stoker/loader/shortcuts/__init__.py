"""Makes the known pieces of the user's own code fast, during the loader's fetches only."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from stoker.loader.cache import Cache
from stoker.loader.plan import NotKnown, Plan, Resources
from stoker.loader.shortcuts import decoders, hdf5, pillow, promises
from stoker.loader.shortcuts.patches import Patch, here, on_genuine, standing_in
from stoker.loader.shortcuts.survey import Survey

#: Names in the user's code that tell what it does.
_OPENING = {"Image", "loader", "pil_loader"}
_EDITING = {"resize", "resized_crop", "to_tensor", "Resize", "ToTensor"}
#: After this many fetches that call no stand-in, only one in so many gets them.
IDLE_FETCHES, RESTING_FETCHES = 8, 32


def plan(dataset: Any, resources: Resources) -> Plan:
    survey = Survey(dataset)
    patches: list[Patch] = []
    notes: list[str] = []
    if resources.cache:
        patches += decoders.patches(survey.namespaces, survey.names) + hdf5.patches()
        if survey.names & (_OPENING | decoders.TELLING_NAMES):
            notes.append("The files that it decodes are cached.")
    edits = False
    if on_genuine(pillow.patches(), "PIL") and promises.allow():
        try:
            fused, fused_notes = _fusing(survey)
        except NotKnown as reason:
            fused, fused_notes = [], [f"No image step is fused: {reason}."]
        edits, notes = bool(fused), notes + fused_notes
        patches += fused + (pillow.patches() if edits or resources.cache else [])
    if not patches:
        return Plan()
    return Plan(shortcuts=_Fetches(patches, resources.cache, edits), notes=tuple(notes))


def _fusing(survey: Survey) -> tuple[list[Patch], list[str]]:
    composes = bool(survey.pipelines) or "Compose" in survey.names
    resizes = survey.has_transforms or bool(survey.names & _EDITING and survey.names & _OPENING)
    if not (composes or resizes):
        return [], []
    # Imported late, so that other datasets never load the compiler.
    from stoker.loader.shortcuts import edits, pipelines

    patches = edits.patches(survey.namespaces)
    notes = ["Its resizes, crops and flips of Pillow images are fused."] if resizes else []
    if composes and on_genuine(pipelines.patches(), "torchvision"):
        patches += pipelines.patches()
        notes += pipelines.prepare(survey.pipelines)
    return patches, notes


class _Fetches:
    """Gives the context for each fetch.

    To put stand-ins in place costs more than a small batch does. Those that only cache change no
    value, so they are left out for a while if nothing calls them.
    """

    def __init__(self, patches: Sequence[Patch], cache: Cache | None, edits: bool) -> None:
        self._patches, self._cache, self._edits = patches, cache, edits
        self._idle = 0

    def __call__(self) -> AbstractContextManager[None]:
        self._idle += 1
        rests = not self._edits and self._idle > IDLE_FETCHES and self._idle % RESTING_FETCHES
        return nullcontext() if rests else self._swapped()

    @contextmanager
    def _swapped(self) -> Iterator[None]:
        here.called = False
        with standing_in(self._patches, self._cache, self._edits):
            try:
                yield
            finally:
                promises.keep_all()
                self._idle = 0 if here.called else self._idle

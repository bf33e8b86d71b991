"""Makes the known pieces of the user's own code fast, during the loader's fetches only."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from stoker.fallback import NotKnown
from stoker.inspection.survey import Survey
from stoker.loader.planning.plan import Plan
from stoker.patching import hdf5, lazy_images, pillow, pure_calls
from stoker.patching.patches import Patch, here, standing_in
from stoker.patching.replaced import replaced_in
from stoker.resources import Resources

#: Names in the user's code that tell what it does.
_OPENING = {"Image", "loader", "pil_loader"}
_EDITING = {"resize", "resized_crop", "to_tensor", "Resize", "ToTensor"}
#: After this many fetches that call no stand-in, only one in so many gets them.
IDLE_FETCHES, RESTING_FETCHES = 8, 32


def plan(dataset: Any, resources: Resources) -> Plan:
    survey = Survey(dataset)
    caching: list[Patch] = []
    notes: list[str] = []
    if resources.cache:
        caching += pure_calls.patches(survey.namespaces, survey.names) + hdf5.patches()
        if survey.names & (_OPENING | pure_calls.TELLING_NAMES):
            notes.append("The files that it decodes are cached.")
    lazy: list[Patch] = []
    fused: list[Patch] = []
    if lazy_images.allow():
        try:
            fused, fused_notes = _fusing(survey)
        except NotKnown as reason:
            fused_notes = [f"No image step is fused: {reason}."]
        notes += fused_notes
        lazy = pillow.patches() if fused or resources.cache else []
    if not (caching or lazy):
        return Plan()
    return Plan(shortcuts=_Fetches(caching, lazy, fused, resources), notes=tuple(notes))


def _fusing(survey: Survey) -> tuple[list[Patch], list[str]]:
    composes = bool(survey.pipelines) or "Compose" in survey.names
    resizes = survey.has_transforms or bool(survey.names & _EDITING and survey.names & _OPENING)
    if not (composes or resizes):
        return [], []
    if name := replaced_in("PIL", "torchvision"):
        raise NotKnown(f"the program has replaced {name}")
    # Imported late, so that other datasets never load the compiler.
    from stoker.patching import edits, pipelines

    patches = edits.patches(survey.namespaces)
    notes = ["Its resizes, crops and flips of Pillow images are fused."] if resizes else []
    if composes:
        patches += pipelines.patches()
        notes += pipelines.prepare(survey.pipelines)
    return patches, notes


class _Fetches:
    """Gives the context for each fetch.

    To put stand-ins in place costs more than a small batch does. Those that only cache change no
    value, so they are left out for a while if nothing calls them.
    """

    def __init__(
        self, caching: list[Patch], lazy: list[Patch], fused: list[Patch], resources: Resources
    ) -> None:
        """The stand-ins for decoders, for Pillow's loading, and for work on images."""
        self._caching, self._lazy, self._fused, self._resources = caching, lazy, fused, resources
        self._idle = 0

    def __call__(self) -> AbstractContextManager[None]:
        self._idle += 1
        rests = not self._fused and self._idle > IDLE_FETCHES and self._idle % RESTING_FETCHES
        return nullcontext() if rests else self._swapped()

    @contextmanager
    def _swapped(self) -> Iterator[None]:
        here.called = False
        lazy = [] if (name := replaced_in("PIL")) else self._lazy
        fused = self._fused
        if fused and (name := name or replaced_in("torchvision")):
            self._resources.tally.fell_back(f"the program has replaced {name}")
            fused = []
        with standing_in(self._caching + lazy + fused, self._resources, bool(fused)):
            try:
                yield
            finally:
                lazy_images.keep_all()
                self._idle = 0 if here.called else self._idle

"""The runs of known steps in one of torchvision's pipelines, each fused into a program."""

import weakref
from functools import partial
from typing import Any

import torch

from stoker.adapters.fusing import fuse, watch
from stoker.adapters.torchvision import strides
from stoker.adapters.torchvision.translators import translator_of
from stoker.compat.vision import is_v2
from stoker.fallback import Fallback
from stoker.patching import clips, single
from stoker.patching.lazy_images import lazy_part
from stoker.patching.opened import decodes
from stoker.patching.patches import fetch, suspended
from stoker.transforms import spot_check
from stoker.transforms.program import Form, Program

#: A crop that keeps less of the area than this is quicker than a copy of the whole image.
SMALL_CROP_SHARE = 0.2
#: On a clip, these do other work than on an image, or raise. A `Video` is never made grey.
_NOT_ON_CLIPS = {"ToImage", "ToPILImage", "Grayscale", "RandomGrayscale"}
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")


class Segments:
    """A pipeline's programs.

    They are good for as long as its steps' attributes stay as they are.
    """

    def __init__(self, pipeline: Any) -> None:
        self.steps = list(pipeline.transforms)
        self._keep_little = list(map(_keeps_little, self.steps))
        self._take_clips = list(map(_takes_clips, self.steps))
        self.uses = 0
        self._programs: dict[tuple[int, int, Form, bool], tuple[Program | None, int, str]] = {}
        self._watch = watch(self.steps)

    def is_current(self, pipeline: Any) -> bool:
        is_same = list(map(id, self.steps)) == list(map(id, pipeline.transforms))
        return is_same and self._watch.is_current()

    def run(self, image: Any, start: int, end: int) -> tuple[Any, int]:
        """The image after as many of these steps as are known, and their count."""
        runner: Any
        runner, form = single, single.form_of(image)
        if form is None and self._take_clips[start] and (form := clips.form_of(image)):
            runner, end = clips, [*self._take_clips[:end], False].index(False, start)
        # An earlier step may have set a later one's size.
        if form is None or (start and not self._watch.is_current()):
            return None, 0
        keeps_strides = strides.may_be_seen() and not strides.are_planes(image, self.steps[start:])
        program, count, _ = self.segment(start, form, end, keeps_strides)
        if program is None or not _is_worth_running(program, self.steps[start], count, image):
            return None, 0
        if runner is clips and not _suits_clip(program, self.steps[start : start + count], image):
            return None, 0
        # Only now, as a step of the user's may ask an opened image for a draft.
        if form.container == "pil" and (_stays_unread(program, image) or not decodes(image)):
            return None, 0
        if self._keep_little[start] and runner.is_costly_to_copy(image):
            return None, 0
        try:
            if spot_check.is_due(program, 1):
                sample = clips.sample_of(image) if runner is clips else image
                self._check(runner, program, self.steps[start : start + count], sample)
        except Fallback as reason:
            fetch.resources.tally.fell_back(reason)
            return None, 0
        made = runner.run(program, image)
        return made, 0 if made is None else count

    def _check(self, runner: Any, program: Program, steps: list[Any], image: Any) -> None:
        run = partial(runner.run, program, image)
        with suspended():
            spot_check.check(program, steps, lambda: image, run, fetch.resources.tally)

    def segment(
        self, start: int, form: Form, end: int | None = None, keeps_strides: bool = False
    ) -> tuple[Program | None, int, str]:
        """A program for the known steps from `start` on, their count, and why there are no more.

        If it `keeps_strides`, it ends in a Pillow image.
        """
        # Approximate steps are fused only into floats that no other pipeline goes on with.
        final = (end or len(self.steps)) == len(self.steps) and fetch.pipelines <= 1
        key = start, end or len(self.steps), form, final
        if (found := self._programs.get(key)) is None:
            program, count, reason = fuse(self.steps[start:end], form, final)
            if program.approximate and not program.form.scaling:
                program, count, reason = fuse(self.steps[start:end], form)
            # A mere change of an array's container saves nothing, and may share its memory.
            works = bool(program.steps or program.retouches or program.form.scaling)
            works = works or (form.container == "pil" != program.form.container)
            usable = works and program.form.container != "array"
            usable = usable and not _may_give_view(self.steps[start : start + count], form, program)
            found = self._programs[key] = program if usable else None, count, reason
        fused, count, _ = found
        if not (keeps_strides and fused and fused.form.container != "pil"):
            return found
        if form.container != "pil" or count == 1:
            return None, 0, strides.REASON
        return *self.segment(start, form, start + count - 1, True)[:2], strides.REASON


def _may_give_view(steps: list[Any], form: Form, program: Program) -> bool:
    """A crop of a tensor shares its memory, unless another step is sure to copy it."""
    if form.container in ("pil", "array") or program.form.container == "pil":
        return False
    copies = program.form.scaling or any(
        type(step).__name__ in ("Resize", "RandomResizedCrop") or getattr(step, "padding", None)
        for step in steps
    )
    return not copies and bool(strides.CROPS & strides.class_names(steps))


def _stays_unread(program: Program, image: Any) -> bool:
    """Whether the image has only been opened, and no step would be applied to it."""
    is_opened = program.form.container == "pil" and vars(image).get("tile")
    return bool(is_opened) and single.would_skip(program, image)


def _is_worth_running(program: Program, first: Any, count: int, image: Any) -> bool:
    if program.form.container == "pil":  # Pillow's adapter notes a lone flip sooner.
        return count > 1 or type(first).__name__ not in _FLIPS
    if program.steps or program.retouches or program.form.scaling:
        return True
    return (lazy := lazy_part(image)) is not None and bool(lazy.parts[1])


def _suits_clip(program: Program, steps: list[Any], clip: Any) -> bool:
    """v1 refuses more axes for some steps. A mere crop is a view, and quicker as it is."""
    scaling = program.form.scaling
    works = (scaling and scaling.mean) or not all(step.only_moves for step in program.steps)
    return bool(works) and (clip.ndim == 4 or all(map(is_v2, steps)))


def _keeps_little(step: Any) -> bool:
    if type(step).__name__ == "RandomResizedCrop" and translator_of(step):
        return sum(step.scale) / 2 < SMALL_CROP_SHARE
    return type(step).__name__ in strides.CROPS


def _takes_clips(step: Any) -> bool:
    """Whether it treats each frame as it would an image, with one draw for them all."""
    kind = type(step)
    if not kind.__module__.startswith("torchvision.") or kind.__name__ in _NOT_ON_CLIPS:
        return False
    members = getattr(step, "transforms", ())
    return type(members) in (list, tuple, torch.nn.ModuleList) and all(map(_takes_clips, members))


_fused: "weakref.WeakKeyDictionary[Any, Segments]" = weakref.WeakKeyDictionary()


def segments_of(pipeline: Any) -> Segments:
    fused = _fused.get(pipeline)
    if fused is None or not fused.is_current(pipeline):
        fused = _fused[pipeline] = Segments(pipeline)
    return fused

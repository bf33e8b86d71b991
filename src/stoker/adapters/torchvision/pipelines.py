"""torchvision's Compose, fused for one image or clip at a time. Unknown steps run as written."""

import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from stoker.adapters.fusing import fuse, watch
from stoker.adapters.registry import adapter_for
from stoker.adapters.torchvision.translators import translator_of
from stoker.compat import vision
from stoker.compat.vision import is_v2
from stoker.fallback import Fallback
from stoker.inspection.code import package_of
from stoker.patching import clips, single
from stoker.patching.lazy_images import lazy_part
from stoker.patching.opened import decodes
from stoker.patching.patches import Patch, fetch, suspended
from stoker.transforms import spot_check
from stoker.transforms.program import Form, Program

#: A pipeline that may never be used again is fused only for an image of this many pixels.
WORTH_FUSING_PIXELS = 160 * 160
_LABELS = {bool, int, float, str, type(None)}
#: A crop that keeps less of the area than this is quicker than a copy of the whole image.
SMALL_CROP_SHARE = 0.2
_ON_IMAGES_ONLY = {
    *("ToImage", "PILToTensor", "ToTensor", "ToDtype", "ConvertImageDtype", "Normalize"),
    *("ColorJitter", "RandomPhotometricDistort", "Grayscale", "RandomGrayscale", "GaussianBlur"),
}
#: On a clip, these do other work than on an image, or raise. A `Video` is never made grey.
_NOT_ON_CLIPS = {"ToImage", "ToPILImage", "Grayscale", "RandomGrayscale"}
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")
_USUAL = Form("pil", 3)


class _Fused:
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
        program, count, _ = self.segment(start, form, end) if form else (None, 0, "")
        if program is None or not _is_worth_running(program, self.steps[start], count, image):
            return None, 0
        # Only now, as a step of the user's may ask an opened image for a draft.
        if form and form.container == "pil" and not decodes(image):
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
        self, start: int, form: Form, end: int | None = None
    ) -> tuple[Program | None, int, str]:
        """A program for the known steps from `start` on, their count, and why there are no more."""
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
            found = self._programs[key] = program if usable else None, count, reason
        return found


def _is_worth_running(program: Program, first: Any, count: int, image: Any) -> bool:
    if program.form.container == "pil":  # Pillow's adapter notes a lone flip sooner.
        return count > 1 or type(first).__name__ not in _FLIPS
    if program.steps or program.retouches or program.form.scaling:
        return True
    return (lazy := lazy_part(image)) is not None and bool(lazy.parts[1])


def _keeps_little(step: Any) -> bool:
    if type(step).__name__ == "RandomResizedCrop" and translator_of(step):
        return sum(step.scale) / 2 < SMALL_CROP_SHARE
    return type(step).__name__ in ("RandomCrop", "CenterCrop")


def _takes_clips(step: Any) -> bool:
    """Whether it treats each frame as it would an image, with one draw for them all."""
    kind = type(step)
    if not kind.__module__.startswith("torchvision.") or kind.__name__ in _NOT_ON_CLIPS:
        return False
    members = getattr(step, "transforms", ())
    return type(members) in (list, tuple, torch.nn.ModuleList) and all(map(_takes_clips, members))


_fused: "weakref.WeakKeyDictionary[Any, _Fused]" = weakref.WeakKeyDictionary()


def _fused_for(pipeline: Any) -> _Fused:
    fused = _fused.get(pipeline)
    if fused is None or not fused.is_current(pipeline):
        fused = _fused[pipeline] = _Fused(pipeline)
    return fused


def classes() -> list[type]:
    homes = ("torchvision.transforms", "torchvision.transforms.v2")
    return [sys.modules[home].Compose for home in homes if home in sys.modules]


def patches() -> list[Patch]:
    return [
        Patch(kind, "forward" if "forward" in vars(kind) else "__call__", _run)
        for kind in classes()
    ]


def _run(original: Callable[..., Any], pipeline: Any, *inputs: Any, **named: Any) -> Any:
    fetch.pipelines += 1
    try:
        return _dispatch(original, pipeline, inputs, named)
    finally:
        fetch.pipelines -= 1


def _dispatch(original: Callable[..., Any], pipeline: Any, inputs: Any, named: Any) -> Any:
    plain = not named and inputs and type(getattr(pipeline, "transforms", None)) in (list, tuple)
    if not plain or type(pipeline).__hash__ is not object.__hash__:
        return original(pipeline, *inputs, **named)
    if len(inputs) > 1 and not is_v2(pipeline):
        return original(pipeline, *inputs)
    fused = _fused_for(pipeline)
    fused.uses += 1
    if fused.uses == 1 and _pixel_count(inputs[0]) < WORTH_FUSING_PIXELS:
        return original(pipeline, *inputs)
    return _with_targets(fused, inputs) if len(inputs) > 1 else _alone(fused, inputs[0])


def _pixel_count(image: Any) -> int:
    return single.pixel_count(image) or clips.pixel_count(image)


def _alone(fused: _Fused, image: Any) -> Any:
    at, steps = 0, fused.steps
    while at < len(steps):
        made, count = fused.run(image, at, len(steps))
        image, at = (made, at + count) if count else (steps[at](image), at + 1)
    return image


def _with_targets(fused: _Fused, inputs: Any) -> Any:
    """An image, and then labels, masks or boxes. Steps that leave those alone are fused."""
    at, steps = 0, fused.steps
    while at < len(steps):
        count = 0
        if type(inputs) is tuple and len(inputs) > 1 and (end := _reach(steps, at, inputs[1:])):
            made, count = fused.run(inputs[0], at, end)
        if count:
            inputs, at = (made, *vision.rebuilt(inputs[1:])), at + count
        else:
            inputs, at = steps[at](*inputs), at + 1
    return inputs


def _reach(steps: list[Any], start: int, targets: tuple[Any, ...]) -> int:
    """Where the steps end that would change only the image. 0 if there are none."""
    kinds = set(map(type, vision.leaves_of(targets))) - _LABELS
    home = sys.modules["torchvision.tv_tensors"]
    if not kinds <= {torch.Tensor, home.Mask, home.BoundingBoxes}:
        return 0
    end = start
    while end < len(steps) and is_v2(steps[end]):
        if kinds and type(steps[end]).__name__ not in _ON_IMAGES_ONLY:
            break
        end += 1
    return end if end > start else 0


def prepare(pipelines: dict[str, Any]) -> list[str]:
    """Load the kernels now, so that forked workers inherit them. Returns notes for `explain()`."""
    notes = []
    for name, pipeline in pipelines.items():
        if type(pipeline.transforms) in (list, tuple):
            notes += _prepare(name.removeprefix("dataset."), _fused_for(pipeline))
    if not pipelines:
        v1 = sys.modules.get("torchvision.transforms")
        usual = [v1.RandomResizedCrop(8), v1.RandomHorizontalFlip(), v1.ToTensor()] if v1 else []
        fuse(usual, _USUAL)[0].load()
    return notes


def _prepare(name: str, fused: _Fused) -> list[str]:
    fused.uses += 1
    starts = (_USUAL, Form("array", 3), Form("tensor", 3))
    form: Form | None = max(starts, key=lambda start: fused.segment(0, start)[1])
    at, known, reasons = 0, 0, []
    while at < len(fused.steps) and form:
        program, count, reason = fused.segment(at, form)
        if program:
            program.load()
            form, known = program.form, known + count
        if reason and form.container == "pil" and _edits_lazily(fused.steps[at + count]):
            known += 1
        elif reason:
            reasons.append(f"In {name}, {reason}.")
        at, form = at + count + 1, None if form.scaling else form
    return [f"{known} of the {len(fused.steps)} steps of {name} are fused.", *reasons]


def _edits_lazily(step: Any) -> bool:
    adapter = adapter_for(package_of(step))
    return adapter is not None and type(step).__name__ in adapter.lazy_transforms

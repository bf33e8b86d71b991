"""torchvision's Compose, fused for one image at a time. Unknown steps run as written."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from stoker.loader.images.fusion import fuse
from stoker.loader.images.program import Form, Program
from stoker.loader.images.steps.builder import is_v2
from stoker.loader.images.watch import Watch
from stoker.loader.shortcuts import single
from stoker.loader.shortcuts.patches import Patch
from stoker.loader.shortcuts.survey import pipeline_classes

#: A pipeline that may never be used again is fused only for an image of this many pixels.
WORTH_FUSING_PIXELS = 160 * 160
_LABELS = (int, float, str, type(None))
_USUAL = Form("pil", 3)


class _Fused:
    """A pipeline's programs.

    They are good for as long as its steps' attributes stay as they are.
    """

    def __init__(self, pipeline: Any) -> None:
        self.steps = list(pipeline.transforms)
        self.uses = 0
        self._programs: dict[tuple[int, Form], tuple[Program | None, int, str]] = {}
        self._watch = Watch(self.steps)

    def is_current(self, pipeline: Any) -> bool:
        return self._watch.is_current() and self.steps == list(pipeline.transforms)

    def segment(self, start: int, form: Form) -> tuple[Program | None, int, str]:
        """A program for the known steps from `start` on, their count, and why there are no more."""
        if (start, form) not in self._programs:
            program, count, reason = fuse(self.steps[start:], form)
            # A mere change of container saves nothing, and may share memory with its input.
            works = program.steps or program.retouches or program.form.scaling
            usable = works and program.form.container != "array"
            self._programs[start, form] = program if usable else None, count, reason
        return self._programs[start, form]


_fused: "weakref.WeakKeyDictionary[Any, _Fused]" = weakref.WeakKeyDictionary()


def _fused_for(pipeline: Any) -> _Fused:
    fused = _fused.get(pipeline)
    if fused is None or not fused.is_current(pipeline):
        fused = _fused[pipeline] = _Fused(pipeline)
    return fused


def patches() -> list[Patch]:
    return [
        Patch(kind, "forward" if "forward" in vars(kind) else "__call__", _run)
        for kind in pipeline_classes()
    ]


def _run(original: Callable[..., Any], pipeline: Any, *inputs: Any, **named: Any) -> Any:
    plain = not named and inputs and type(getattr(pipeline, "transforms", None)) in (list, tuple)
    if not plain or type(pipeline).__hash__ is not object.__hash__:
        return original(pipeline, *inputs, **named)
    image, labels = inputs[0], inputs[1:]
    if labels and not (is_v2(pipeline) and all(type(label) in _LABELS for label in labels)):
        return original(pipeline, *inputs)
    fused = _fused_for(pipeline)
    fused.uses += 1
    if fused.uses == 1 and single.pixel_count(image) < WORTH_FUSING_PIXELS:
        return original(pipeline, *inputs)
    if labels:
        form = single.form_of(image)
        program, count, _ = fused.segment(0, form) if form else (None, 0, "")
        whole = program and count == len(fused.steps) and all(map(is_v2, fused.steps))
        made = single.run(program, image) if program and whole else None
        return original(pipeline, *inputs) if made is None else (made, *labels)
    return _in_segments(fused, image)


def _in_segments(fused: _Fused, image: Any) -> Any:
    at, steps = 0, fused.steps
    while at < len(steps):
        form = single.form_of(image)
        program, count, _ = fused.segment(at, form) if form else (None, 0, "")
        if program is not None and (made := single.run(program, image)) is not None:
            image, at = made, at + count
        else:
            image, at = steps[at](image), at + 1
    return image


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
        reasons += [f"In {name}, {reason}."] if reason else []
        at, form = at + count + 1, None if form.scaling else form
    return [f"{known} of the {len(fused.steps)} steps of {name} are fused.", *reasons]

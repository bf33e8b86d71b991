"""Turns a live stack into a saved one, and notes what each transform on it was given."""

import os
from collections.abc import Callable
from dis import opmap
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType
from typing import Any, NamedTuple

from stoker import adapters
from stoker.inspection.code import is_user_file
from stoker.inspection.datasets import steps_of
from stoker.record import video_sites
from stoker.record.contents import describe_image
from stoker.record.fetch_schema import TransformInput
from stoker.record.fetch_stats import DECODED, FetchStats
from stoker.record.frames import COLLATE, SavedFrame, Stack, line_of

MAX_DEPTH, MAX_SITES = 64, 4096
#: Inputs are looked at this often for each transform: images differ in size.
INPUT_SAMPLES = 12
_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_RESUME = opmap["RESUME"]
#: Collected beforehand: `capture` runs in a signal handler, which must not import an adapter.
_pixel_loaders: set[str] = set()
_notes: dict[tuple[str, str], Callable[[FrameType], str]] = {}


class _Site(NamedTuple):
    """What all frames at one instruction have in common."""

    #: Held so that its id is not used again.
    code: CodeType
    saved: SavedFrame
    #: The library and the function.
    name: tuple[str, str]
    calls_object: bool


_sites: dict[tuple[int, int], _Site] = {}


def load_adapters() -> list[str]:
    """Prepare `capture` for the libraries that are imported by now, and return their names."""
    loaded = adapters.loaded()
    for adapter in loaded:
        _pixel_loaders.update(adapter.pixel_loaders)
        _notes.update({(adapter.library, name): note for name, note in adapter.notes.items()})
        if adapter.video_reader:
            video_sites.readers[adapter.library] = adapter.video_reader
    return [adapter.library for adapter in loaded]


def call_fetch(make: Any, args: tuple[Any, ...]) -> Any:
    """This frame marks where a fetch begins. Stacks are saved from here down."""
    return make(*args)


def call_collate(collate_fn: Any, samples: Any) -> Any:
    """This frame marks collation, even by a function that has no frame of its own."""
    return collate_fn(samples)


def capture(leaf: FrameType, stats: FetchStats, is_own_thread: bool) -> Stack | None:
    """The frames below `call_fetch`, or None if the thread is not in a fetch."""
    inputs = stats.inputs
    live: list[FrameType] = []
    frame: FrameType | None = leaf
    while frame is not None and frame.f_code is not call_fetch.__code__:
        live.append(frame)
        frame = frame.f_back
    if frame is None:
        return None
    # A signal that comes during `a @ b` is handled on entry to the next function, which did
    # not take the time.
    if live and _just_entered(leaf):
        del live[0]

    stack: list[SavedFrame] = []
    pipeline: FrameType | None = None
    for frame in reversed(live[-MAX_DEPTH:]):
        code = frame.f_code
        if code is call_collate.__code__:
            stack.append(COLLATE)
        elif not code.co_filename.startswith(_OWN_FOLDER):
            saved = _saved(frame, code)
            stack.append(saved)
            if saved.is_pipeline:
                pipeline = frame
            elif saved.owner:
                _note_input(inputs, saved.owner, frame, pipeline)
                pipeline = None
            elif saved.function in _pixel_loaders:
                _note_input(inputs, DECODED, frame, None)
    if stack and len(live) <= MAX_DEPTH and is_user_file(live[0].f_code.co_filename):
        site = video_sites.site_of(live[0]) if video_sites.readers else None
        if site:
            stack[-1] = stack[-1]._replace(line=site.line, note=site.library)
        if site and is_own_thread:
            stats.most_frames = max(stats.most_frames, video_sites.frames_decoded(live, site))
    return tuple(stack)


def _just_entered(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == _RESUME


def _saved(frame: FrameType, code: CodeType) -> SavedFrame:
    key = id(code), frame.f_lasti
    if (site := _sites.get(key)) is None:
        if len(_sites) >= MAX_SITES:
            _sites.clear()
        site = _sites[key] = _Site(
            code,
            SavedFrame(code.co_filename, line_of(frame), code.co_qualname, code.co_firstlineno),
            (str(frame.f_globals.get("__name__")).partition(".")[0], code.co_qualname),
            code.co_name in ("__call__", "forward") and code.co_varnames[:1] == ("self",),
        )
    saved = site.saved
    if site.calls_object:
        owner = frame.f_locals.get("self")
        saved = SavedFrame(*saved[:4], type(owner).__name__, steps_of(owner) is not None)
    return saved._replace(note=noting(frame)) if (noting := _notes.get(site.name)) else saved


def _note_input(
    inputs: dict[str, TransformInput], name: str, frame: FrameType, pipeline: FrameType | None
) -> None:
    known = inputs.get(name, {"looks": 0})
    if known["looks"] >= INPUT_SAMPLES:
        return
    looks = known["looks"] + 1
    # The pipeline still holds the step's input, which the step itself may have overwritten.
    seen = describe_image(_arguments(pipeline or frame, with_self=name == DECODED))
    if seen is not None:
        seen["pixels"] = (known.get("pixels", 0) * (looks - 1) + seen["pixels"]) / looks
    later = _later_steps(pipeline.f_locals["self"], frame.f_locals["self"]) if pipeline else []
    inputs[name] = {**(seen or known), "looks": looks, "later": later}


def _arguments(frame: FrameType, with_self: bool) -> list[Any]:
    code, values = frame.f_code, frame.f_locals
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return [values.get(name) for name in (names if with_self else names[1:])]


def _later_steps(pipeline: Any, step: Any) -> list[str]:
    steps = steps_of(pipeline) or []
    position = next((n for n, other in enumerate(steps) if other is step), len(steps))
    return [type(other).__name__ for other in steps[position + 1 :]]

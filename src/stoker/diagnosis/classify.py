"""Decides which stage of a fetch a sampled stack belongs to."""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from stoker.diagnosis import libraries
from stoker.diagnosis.calls import CallMatcher
from stoker.diagnosis.libraries import Decoder, adapter_of, library_of, path_of, role_of
from stoker.diagnosis.schema import StageKind
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import COLLATE, SavedFrame, Stack, call_key
from stoker.record.schema import LoaderRecord

#: Frames that only pass a call on: torch's, stoker's, and those with no file.
_PLUMBING = re.compile(r"torch/(nn/modules/module|utils/data/|utils/_context)|stoker/|<")
#: A step that is named for getting the data is no transform, though a pipeline may call it.
_LOADING_NAME = re.compile(r"(?:^|[._])(?:down)?(?:load|read|fetch|open)|Load|Read")
_TRANSFORMING_LINE = re.compile(r"(transform|augment)\w*\(")
#: What libraries call the step that only calls a function of the user's.
_FUNCTION_WRAPPER = "Lambda"


class StackLabel(NamedTuple):
    kind: StageKind
    name: str
    #: The frame to report as its place.
    frame: SavedFrame | None
    decoder: Decoder | None = None


class StackClassifier:
    def __init__(self, loader: LoaderRecord, fetches: FetchStats) -> None:
        self.own_roles, self.libraries = loader.get("own_roles", {}), fetches.libraries
        self.calls = CallMatcher(loader["sources"], fetches.libraries)
        self.is_random = bool(fetches.is_random or fetches.draws)
        self.reads_whole_batches = bool(loader["facts"].get("whole_batches"))
        self._first_draws = loader.get("first_draws", {})
        self._drawn_lines = loader.get("drawn_lines", {})

    def first_draw(self, frame: SavedFrame) -> int | None:
        """The first line that looks random, in this function of the user's."""
        return self._first_draws.get(f"{frame.file}:{frame.first_line}")

    def is_drawn(self, stack: Stack, depth: int) -> bool | None:
        """Whether this frame works on something random. None if its function shows no draw."""
        frame = stack[depth]
        if (first := self.first_draw(frame)) is None:
            return None
        lines = self._drawn_lines.get(call_key(stack, depth))
        return frame.line >= first and (lines is None or frame.line in lines)

    def classify(self, stack: Stack, is_blocked: bool) -> StackLabel:
        if COLLATE in stack:
            inside = stack[stack.index(COLLATE) + 1 :]
            called = (f for f in inside if not _is_plumbing(f) and library_of(f) != "torch")
            first = next(called, None)
            return StackLabel("collate", "collation", first and _user_or(inside, first))
        if decoding := self._decoding(stack):
            # A video decoder's caller sleeps while the decoder's own threads work.
            is_read = is_blocked and not (stack[-1].note and not path_of(stack[-1]))
            return StackLabel("read", "reading", decoding.frame) if is_read else decoding
        if transform := self._transform(stack):
            return transform
        place = _place(stack)
        for frame in () if is_blocked else stack:
            if frame.function in adapter_of(frame).converters:
                return StackLabel("decode", "decoding", place, libraries.decoder_of(frame, stack))
        if (step := self._library_step(stack)) and not (is_blocked and step.kind != "read"):
            return step
        waits_for_storage = is_blocked and not any(map(libraries.is_process_pool, stack))
        if waits_for_storage or "read" in map(role_of, stack):
            return StackLabel("read", "reading", place)
        if self.own_roles.get(stack[-1].file if stack else "") == "cache":
            return StackLabel("code", "stoker's cache", None)
        # A library may have wrapped a function of torch's that a kernel calls, as PyG does.
        is_wrapper = len(stack) > 1 and self.own_roles.get(stack[-2].file) == "kernel"
        if place is None or (is_wrapper and path_of(stack[-1])):
            in_kernel = any(self.own_roles.get(frame.file) == "kernel" for frame in stack)
            return StackLabel(
                "code", "stoker's kernels" if in_kernel else "the loader itself", None
            )
        return StackLabel("code", plain_name(place), place)

    def _library_step(self, stack: Stack) -> StackLabel | None:
        """The innermost that an adapter names, unless it has called a function of the user's."""
        for frame in takewhile(path_of, reversed(stack)):
            for step in adapter_of(frame).steps:
                if self.calls.find(step.calls, [frame]):
                    return StackLabel(
                        step.kind, step.name.replace("{}", frame.note), _user_or(stack, frame)
                    )
        return None

    def _decoding(self, stack: Stack) -> StackLabel | None:
        for depth, frame in enumerate(stack):
            if self.own_roles.get(frame.file) == "decode":
                decoder = Decoder("stoker", is_cached=True)
            elif role_of(frame) == "decode":
                decoder = libraries.decoder_of(frame, stack)
            else:
                continue
            others = (each for each in stack[:depth] if library_of(each) != library_of(frame))
            callers = [each for each in others if not _is_plumbing(each)]
            place = _user_or(stack[:depth], callers[-1] if callers else frame)
            return StackLabel("decode", "decoding", place, decoder)
        caller = next((frame for frame in reversed(stack) if library_of(frame) != "stoker"), None)
        if caller and caller.note and not path_of(caller):
            return StackLabel("decode", "decoding", caller, Decoder(caller.note, is_cached=False))
        native = caller and libraries.native_decoder_in(self.calls.source(caller), self.libraries)
        return StackLabel("decode", "decoding", _place(stack), native) if native else None

    def _transform(self, stack: Stack) -> StackLabel | None:
        frames = [frame for frame in stack if not _is_plumbing(frame)]
        # A wrapper around a pipeline is not the step that takes the time.
        frames = frames[max((n for n, f in enumerate(frames[:-1]) if f.is_pipeline), default=0) :]
        for below, (caller, frame) in enumerate(pairwise(frames), 2):
            if _calls_steps(frame) or frame.function.endswith("comp>"):
                continue
            if _LOADING_NAME.search(frame.owner or plain_name(frame).rpartition(".")[2]):
                if _is_library_step(frame) and _calls_steps(caller):
                    return StackLabel("read", frame.owner, _user_or(stack, frame))
                continue
            is_wrapper = any(_is_own_step(f) or _is_library_step(f) for f in frames[below:])
            if not path_of(frame) and is_wrapper:
                continue  # A pipeline that the user wrote, or their wrapper of a library's step.
            if (
                _calls_steps(caller)
                or _is_own_step(frame)
                or (not path_of(frame) and _TRANSFORMING_LINE.search(self.calls.source(caller)))
                or _is_library_step(frame)
            ):
                name = frame.owner or plain_name(frame)
                return StackLabel("transform", name, _place_of_step(stack, frame))
        return None


def plain_name(frame: SavedFrame) -> str:
    """Without the comprehensions and enclosing functions in its qualified name."""
    parts = frame.function.split(".<locals>.")
    return next(
        (part for part in reversed(parts) if not part.endswith(("comp>", "expr>"))), parts[0]
    )


def _calls_steps(frame: SavedFrame) -> bool:
    return frame.is_pipeline or frame.owner == _FUNCTION_WRAPPER


def _is_plumbing(frame: SavedFrame) -> bool:
    return bool(_PLUMBING.match(path_of(frame))) or frame.function in adapter_of(frame).plumbing


def _is_library_step(frame: SavedFrame) -> bool:
    return bool(frame.owner) and role_of(frame) == "transform"


def _is_own_step(frame: SavedFrame) -> bool:
    """An object of the user's that is called like a function, and is no tokenizer."""
    return bool(frame.owner) and not path_of(frame) and "Token" not in frame.owner


def _place_of_step(stack: Stack, step: SavedFrame) -> SavedFrame:
    """The line that the user's step is at, or the user's line that leads to a library's step."""
    if not path_of(step):
        return [f for f in stack[stack.index(step) :] if f.function == step.function][-1]
    return _user_or(stack, step)


def _user_or(stack: Stack, other: SavedFrame) -> SavedFrame:
    """The innermost frame of the user's own, if there is one."""
    return next((frame for frame in reversed(stack) if not path_of(frame)), other)


def _place(stack: Stack) -> SavedFrame | None:
    """The innermost frame of the user's own, or else of the outermost library file."""
    own = [frame for frame in stack if not path_of(frame)]
    others = [f for f in stack if not _PLUMBING.match(path_of(f)) and library_of(f) != "torch"]
    in_first_file = [frame for frame in others if frame.file == others[0].file]
    return next(reversed(own or in_first_file), None)

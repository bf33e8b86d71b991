"""Finds the user's line that is decoding video, and how many frames it goes through.

Python handles a signal only at a call or a backward jump. So the time that `for frame in
film.decode()` spends in native code shows up at the first of those in the loop's body.
"""

import dis
import linecache
import re
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple

from stoker.adapters.base.profiling import Video
from stoker.inspection.code import is_user_file
from stoker.inspection.datasets import attributes

#: By library, for those that are imported.
readers: dict[str, Video] = {}


class _Loop(NamedTuple):
    line: int
    #: The variables that are set before its first call.
    names: set[str]


class VideoSite(NamedTuple):
    library: str
    line: int
    #: The readers and frames that the function holds.
    held: list[Any]


def site_of(frame: FrameType) -> VideoSite | None:
    """For the innermost frame of a stack."""
    source = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
    loop = _loop_just_advanced(frame.f_code, frame.f_lasti)
    for library, video in readers.items():
        if loop and (held := _of_types(video, map(frame.f_locals.get, loop.names))):
            return VideoSite(library, loop.line, held)
        if re.search(video.calls, source):
            values = frame.f_locals
            if held := _of_types(
                video, [*values.values(), *attributes(values.get("self")).values()]
            ):
                return VideoSite(library, frame.f_lineno or 0, held)
    return None


def frames_decoded(frames: list[FrameType], site: VideoSite) -> int:
    """So far, if the user's code has opened the video and never seeks. Otherwise 0.

    Call it only on the decoding thread: a reader can't be asked while it is at work.
    """
    video, codes = readers[site.library], (frame.f_code for frame in frames)
    names = {name for code in codes if is_user_file(code.co_filename) for name in code.co_names}
    if names.isdisjoint(video.opens) or not names.isdisjoint(video.seeks):
        return 0
    return round(next(filter(None, map(video.position, site.held)), 0))


def _of_types(video: Video, values: Any) -> list[Any]:
    return [value for value in values if type(value).__name__ in video.types]


def _loop_just_advanced(code: CodeType, offset: int) -> _Loop | None:
    offsets, loops = _loops(code)
    return loops.get(offsets[bisect_right(offsets, offset) - 1])


@lru_cache(256)
def _loops(code: CodeType) -> tuple[list[int], dict[int, _Loop]]:
    """All offsets, and by offset the loop whose next item was taken with no call since."""
    instructions = {each.offset: each for each in dis.get_instructions(code)}
    offsets = list(instructions)
    following = dict(pairwise(offsets))
    found: dict[int, _Loop] = {}
    for start in (each for each in instructions.values() if each.opname == "FOR_ITER"):
        loop = _Loop((start.positions and start.positions.lineno) or 0, set())
        found[start.offset], pending = loop, [following.get(start.offset)]
        while pending:
            at = instructions.get(pending.pop() or -1)
            if at is None or at.offset in found or at.opname == "FOR_ITER":
                continue
            found[at.offset] = loop
            if at.opname.startswith("STORE_"):
                loop.names.update([at.argval] if type(at.argval) is str else at.argval or ())
            if at.opcode in dis.hasjrel and "BACKWARD" not in at.opname:
                pending.append(at.argval)
            if not at.opname.startswith(("CALL", "JUMP", "RETURN", "YIELD", "RAISE")):
                pending.append(following.get(at.offset))
    return offsets, found

"""What a record keeps of the source, so that it can be diagnosed on another machine."""

import inspect
import linecache
import re
import sys
import tokenize
from collections import defaultdict
from functools import cache
from itertools import islice

from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.datasets import attributes
from stoker.record.drawn_lines import DRAWS, drawn_lines
from stoker.record.fetch_schema import SourceLine
from stoker.record.fetch_stats import FetchStats
from stoker.redaction import redact

MAX_FILES = 300


@cache
def source(file: str, line: int) -> str:
    return redact(linecache.getline(file, line).strip())[:200]


def step_lines(stats: FetchStats, files: list[str], is_final: bool) -> dict[str, SourceLine]:
    """Where each library's transform is built: in these files, or at last in any of the user's.

    A name that is built in two places gets no line, as either may be the wrong one.
    """
    frames = {frame for stack in stats.stacks for frame in stack}
    names = {frame.owner for frame in frames if frame.owner and not is_user_file(frame.file)}
    near, others, found = set(files), cache(_imported_files), {}
    for name in names:
        lines = _lines_calling(name, near) or (_lines_calling(name, others()) if is_final else [])
        if len(lines) == 1:
            found[name] = f"{short_path(lines[0][0])}:{lines[0][1]}", source(*lines[0])
    return found


def _lines_calling(name: str, files: set[str]) -> list[tuple[str, int]]:
    return [(f, line) for f in filter(is_user_file, files) for line in _calls_in(f).get(name, ())]


def _imported_files() -> set[str]:
    files = (attributes(module).get("__file__") for module in list(sys.modules.values()))
    own = (f for f in files if type(f) is str and f.endswith(".py") and is_user_file(f))
    return set(islice(own, MAX_FILES))


@cache
def _calls_in(file: str) -> dict[str, list[int]]:
    """By name, the lines that call a class."""
    found = defaultdict(list)
    for number, line in enumerate(linecache.getlines(file), 1):
        for name in set(re.findall(r"\b([A-Z]\w+)\(", line.partition("#")[0])):
            found[name].append(number)
    return found


def first_draws(stats: FetchStats) -> dict[str, int]:
    starts = _sampled_lines(stats)
    return {f"{file}:{start}": line for file, start in starts if (line := _first_draw(file, start))}


def lines_after_draws(stats: FetchStats) -> dict[str, list[int]]:
    return {
        f"{file}:{start}": lines
        for (file, start), sampled in _sampled_lines(stats).items()
        if _first_draw(file, start) and (lines := drawn_lines(file, start, sampled)) is not None
    }


def _sampled_lines(stats: FetchStats) -> dict[tuple[str, int], set[int]]:
    """By the file and the first line of each function of the user's."""
    lines = defaultdict(set)
    for frame in {frame for stack in stats.stacks for frame in stack}:
        if is_user_file(frame.file):
            lines[frame.file, frame.first_line].add(frame.line)
    return lines


@cache
def _first_draw(file: str, start: int) -> int | None:
    try:
        lines = inspect.getblock(linecache.getlines(file)[start - 1 :])
    except (SyntaxError, tokenize.TokenError):  # A lambda, in the middle of a statement.
        lines = [linecache.getline(file, start)]
    return next((n for n, line in enumerate(lines, start) if DRAWS.search(line)), None)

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
from stoker.record.frames import call_key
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
    starts = {
        (f.file, f.first_line) for stack in stats.stacks for f in stack if is_user_file(f.file)
    }
    return {f"{file}:{start}": line for file, start in starts if (line := _first_draw(file, start))}


def lines_after_draws(stats: FetchStats) -> dict[str, list[int]]:
    """For each caller apart, as each may lead into another branch."""
    sampled = defaultdict(set)
    for stack in stats.stacks:
        for depth, frame in enumerate(stack):
            if is_user_file(frame.file) and _first_draw(frame.file, frame.first_line):
                sampled[call_key(stack, depth), frame.file, frame.first_line].add(frame.line)
    return {
        key: lines
        for (key, file, start), seen in sampled.items()
        if (lines := drawn_lines(file, start, frozenset(seen))) is not None
    }


@cache
def _first_draw(file: str, start: int) -> int | None:
    try:
        lines = inspect.getblock(linecache.getlines(file)[start - 1 :])
    except (SyntaxError, tokenize.TokenError):  # A lambda, in the middle of a statement.
        lines = [linecache.getline(file, start)]
    return next((n for n, line in enumerate(lines, start) if DRAWS.search(line)), None)

"""Finds the line of source that keeps things, for a leak that was measured."""

import inspect
import linecache
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

from stoker.anatomy import Part
from stoker.record.frames import library_path, short_path

MAX_LOOP_LINES = 300
_ADDS = r"\.(?:append|appendleft|add|extend|insert|update|setdefault)\(|\[.*\]\s*=(?!=)|\s*\+="
#: What follows such a call or assignment, if it keeps a number or a copy and not the batch.
_HARMLESS = re.compile(
    r"\.(item|tolist|clone|size|numel)\(|\.shape|\b(float|int|len|time)\(|^\W*\d"
)


def of_container(part: Part, dataset: Any) -> list[str] | None:
    """The place and source of a line that adds to a container which the dataset holds."""
    names = re.findall(r"\.(\w+)", part.name)
    adds = re.compile(rf"\b{names[-1]}(?:\[.*\])?(?:{_ADDS})" if names else "$^")
    for code in (*_code_of(part.owner), *_code_of(dataset)):
        for line in sorted({line for *_, line in code.co_lines() if line}):
            if adds.search(source := linecache.getline(code.co_filename, line)):
                function = code.co_qualname.split("<locals>.")[-1]
                return [f"{short_path(code.co_filename)}:{line} {function}", source.strip()]
    return None


def of_loop(file: str, line: int) -> list[str] | None:
    """The same for the `for` loop at this line: one that adds tensors to a list or to a sum."""
    head, *rest = linecache.getlines(file)[line - 1 : line + MAX_LOOP_LINES] or [""]
    if not (targets := re.match(r"\s*for (.+?) in ", head)):
        return None
    names = set(re.findall(r"\w+", targets[1]))
    found = []
    for number, source in enumerate(rest, line + 1):
        text = source.partition("#")[0].strip()
        if text and _indent(source) <= _indent(head) and not text.startswith(")"):
            break
        _, *kept = re.split(_ADDS, text, maxsplit=1)
        if kept and not _HARMLESS.search(kept[0]):
            is_batch = bool(names & set(re.findall(r"\w+", kept[0])))
            found.append((not is_batch, number, text))
    return next(([f"{short_path(file)}:{n}", text] for _, n, text in sorted(found)), None)


def _code_of(owner: Any) -> Iterator[CodeType]:
    """A function's own code, or that of the methods which the user wrote for an object."""
    members = (member for kind in type(owner).__mro__ for member in vars(kind).values())
    for function in filter(inspect.isfunction, (owner, *members)):
        code = function.__code__
        if code.co_name != "__init__" and library_path(code.co_filename) is None:
            yield code


def _indent(source: str) -> int:
    return len(source) - len(source.lstrip())

"""Finds the line of source that causes a measured memory leak."""

import linecache
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.datasets import Part
from stoker.record.fetch_schema import SourceLine

MAX_LOOP_LINES = 300
#: The type of a function under `functools.cache` or `lru_cache`.
MEMOISED: Any = type(cache(len))
_ADDS = r"\.(?:append|appendleft|add|extend|insert|update|setdefault)\(|\[.*\]\s*=(?!=)|\s*\+="
#: What follows such a call or assignment, if it keeps a number or a copy and not the batch.
_KEEPS_NO_TENSOR = re.compile(
    r"\.(item|tolist|clone|size|numel)\(|\.shape|\b(float|int|len|time)\(|^\W*\d"
)


def of_container(part: Part, dataset: Any) -> SourceLine | None:
    """The place and source of a line that adds to a container which the dataset uses."""
    if isinstance(part.value, MEMOISED):
        code = getattr(part.value.__wrapped__, "__code__", None)
        return code and _line(code, code.co_firstlineno)
    name = re.findall(r"(?:^|\.)(\w+)", part.name)[-1]
    adds = re.compile(rf"\b{name}(?:\[.*\])?(?:{_ADDS})")
    for function in (*own_functions(part.owner), *own_functions(dataset)):
        code = function.__code__
        for line in sorted({line for *_, line in code.co_lines() if line}):
            if adds.search(linecache.getline(code.co_filename, line)):
                return _line(code, line)
    return None


def of_loop(file: str, line: int) -> SourceLine | None:
    """The place and source of a line in this `for` loop that adds tensors to a list or a sum."""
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
        if kept and not _KEEPS_NO_TENSOR.search(kept[0]):
            is_batch = bool(names & set(re.findall(r"\w+", kept[0])))
            found.append((not is_batch, number, text))
    return next(((f"{short_path(file)}:{n}", text) for _, n, text in sorted(found)), None)


def own_functions(owner: Any) -> Iterator[FunctionType]:
    """`owner` if it is the user's function, and the methods that they wrote, except `__init__`."""
    members = (member for kind in type(owner).__mro__ for member in vars(kind).values())
    for function in (owner, *members):
        is_own = type(function) is FunctionType and is_user_file(function.__code__.co_filename)
        if is_own and function.__name__ != "__init__":
            yield function


def _line(code: CodeType, number: int) -> SourceLine:
    place = f"{short_path(code.co_filename)}:{number} {code.co_qualname.split('<locals>.')[-1]}"
    return place, linecache.getline(code.co_filename, number).strip()


def _indent(source: str) -> int:
    return len(source) - len(source.lstrip())

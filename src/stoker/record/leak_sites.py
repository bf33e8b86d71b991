"""Finds the line of source that causes a measured memory leak."""

import linecache
import re
from collections import deque
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from stoker.inspection.code import short_path
from stoker.inspection.datasets import Part
from stoker.record.fetch_schema import SourceLine
from stoker.record.reach import Reach, functions_of

MAX_LOOP_LINES = 300
#: The type of a function under `functools.cache` or `lru_cache`.
MEMOISED: Any = type(cache(len))
_ADDS = r"\.(?:append|appendleft|add|extend|insert|update|setdefault)\(|\[.*\]\s*=(?!=)|\s*\+="
_REMOVES = r"\.(?:pop|popleft|popitem|clear|remove)\("
#: What follows such a call or assignment, if it keeps a number or a copy and not the batch.
_KEEPS_NO_TENSOR = re.compile(
    r"\.(item|tolist|clone|size|numel)\(|\.shape|\b(float|int|len|time)\(|^\W*\d"
)


def of_container(part: Part, reach: Reach) -> tuple[SourceLine | None, bool]:
    """The line that adds to a container which the dataset uses, and whether its size is capped."""
    if isinstance(part.value, MEMOISED):
        code = getattr(part.value.__wrapped__, "__code__", None)
        return code and _line(code, code.co_firstlineno), bool(part.value.cache_info().maxsize)
    name = re.findall(r"(?:^|\.)(\w+)", part.name)[-1]
    has_limit = isinstance(part.value, deque) and part.value.maxlen is not None
    adds = rf"\b{name}(?:\[.*\])?(?:{_ADDS})"
    removes = rf"\b{name}{_REMOVES}|\bdel .*\b{name}\[|\blen\([\w.]*\b{name}\) *[<>]"
    methods = list(functions_of(part.owner))
    for function in (*methods, *reach.functions):
        if line := _search(adds, function):
            called = [f for f in methods if f.__name__ in function.__code__.co_names]
            return line, has_limit or any(_search(removes, f) for f in (function, *called))
    return None, has_limit


def _search(pattern: str, function: FunctionType) -> SourceLine | None:
    code = function.__code__
    for line in sorted({line for *_, line in code.co_lines() if line}):
        if re.search(pattern, linecache.getline(code.co_filename, line)):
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


def _line(code: CodeType, number: int) -> SourceLine:
    place = f"{short_path(code.co_filename)}:{number} {code.co_qualname.split('<locals>.')[-1]}"
    return place, linecache.getline(code.co_filename, number).strip()


def _indent(source: str) -> int:
    return len(source) - len(source.lstrip())

"""Tells a look at one batch from the start of a loop, by the source of the line that asks."""

import ast
import linecache
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType

#: Functions that take one batch. `first` is MONAI's, and that of more-itertools and toolz.
_TAKERS = ("next", "first")


def is_look(frame: FrameType) -> bool:
    """Whether the frame's statement takes a single batch from the iterator that it makes."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return False
    for statement, following in _statements(tree):
        if isinstance(statement, ast.For):
            if statement.lineno <= frame.f_lineno <= (statement.iter.end_lineno or 0):
                return _runs_once(statement)
        elif not hasattr(statement, "body") and _spans(statement, frame.f_lineno):
            return _takes_one(statement) or _takes_one_next(statement, following)
    return False


def _statements(tree: ast.AST) -> Iterator[tuple[ast.stmt, ast.stmt | None]]:
    """Each statement, with the one that follows it in its block."""
    for node in ast.walk(tree):
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                yield from pairwise([*block, None])


def _spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _runs_once(loop: ast.For) -> bool:
    goes_on = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
    return isinstance(loop.body[-1], ast.Break) and not goes_on


def _takes_one(statement: ast.stmt) -> bool:
    """As in `batch = next(iter(loader))`."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(ast.unparse(call.func).rpartition(".")[2] in _TAKERS for call in calls)


def _takes_one_next(statement: ast.stmt, following: ast.stmt | None) -> bool:
    """As in `batches = iter(loader)`, and then `batch = next(batches)`."""
    if not isinstance(statement, ast.Assign) or following is None or hasattr(following, "body"):
        return False
    return f"next({ast.unparse(statement.targets[0])})" in ast.unparse(following)

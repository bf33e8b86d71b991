"""The syntax tree of a function, checked against the code that really runs."""

import __future__

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from stoker.fallback import NotKnown

Definition = ast.FunctionDef | ast.Lambda


def syntax_of(function: FunctionType) -> Definition:
    code = function.__code__
    definition = _verified(code, code.co_filename)
    if definition is None:
        raise NotKnown(f"the source of {code.co_qualname} is missing, or has changed since import")
    return definition


@lru_cache(maxsize=256)
def _verified(code: CodeType, filename: str) -> Definition | None:
    """The definition that compiles to exactly `code`. The file may have been edited since."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(_text_of(filename))
            # A notebook compiles each statement alone, which can give other bytecode.
            around = [s for s in module.body if (s.end_lineno or 0) >= code.co_firstlineno][:1]
            same = any(
                code in _nested(compile(unit, filename, "exec", flags, dont_inherit=True))
                for unit in (module, ast.Module(around, []))
            )
    except (SyntaxError, ValueError):
        return None
    found = [node for s in around for node in ast.walk(s) if _defines(node, code)]
    return found[0] if same and len(found) == 1 else None  # type: ignore[return-value]


def _text_of(filename: str) -> str:
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)]
    return "".join(linecache.getlines(filename))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _defines(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(part.lineno for part in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    is_lambda = isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    return is_lambda and code.co_name == "<lambda>"

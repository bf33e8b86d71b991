"""Which names a function of the user's reads, from its code."""

import ast
import dis
import inspect
import marshal
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from stoker.inspection.code import is_user_file, package_of

#: A statement that only calls one of these adds to a log or a count.
_ADDING = {"append", "add", "extend", "put", "write"}
#: With these, code can reach attributes that it doesn't name.
_REFLECTION = {"getattr", "vars", "__dict__", "locals"}


class Code(NamedTuple):
    digest: bytes
    #: Globals, attributes and variables of the closure, less those that it only adds to.
    reads: tuple[str, ...]
    #: Whether it uses its first argument only through the attributes that it names.
    names_attributes: bool
    #: The modules that it imports when it runs.
    imports: tuple[str, ...]
    #: Whether it has a `RandomState()`. That is a native class, so its calls can't be watched.
    omits_seed: bool = False


@lru_cache(maxsize=1024)
def read(code: CodeType) -> Code:
    names = dict.fromkeys([*_names(code), *code.co_freevars])
    digest, tree = xxh3_128_digest(marshal.dumps(_without_slices(code), 2)), _parsed(code)
    if tree is None:
        return Code(digest, tuple(names), False, _imports(code))
    counters = [node for statement in ast.walk(tree) for node in _added_to(statement)]
    others = set(ast.walk(tree)) - set(counters)
    only_added = set(map(_name_of, counters)) - set(map(_name_of, others))
    owners = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    first = code.co_varnames[0] if code.co_argcount else None
    is_passed_on = any(isinstance(it, ast.Name) and it.id == first for it in others - owners)
    is_named = first is not None and not is_passed_on and _REFLECTION.isdisjoint(names)
    reads = tuple(name for name in names if name not in only_added)
    return Code(digest, reads, is_named, _imports(code), any(map(_omits_seed, ast.walk(tree))))


def attributes_read(function: Any, kind: type) -> list[str] | None:
    """Those of its first argument, of this class, through its methods too. None if any may be."""
    names: dict[str, None] = {}
    functions = [function]
    for each in functions:
        code = read(each.__code__)
        if not (is_user_file(each.__code__.co_filename) and code.names_attributes):
            return None
        for name in (name for name in code.reads if name not in names):
            names[name] = None
            for member in members(kind, name):
                if type(member) is FunctionType:
                    functions.append(member)
                elif hasattr(member, "__get__") and type(member) is not staticmethod:
                    return None
    return None if hasattr(kind, "__getattr__") else list(names)


def members(kind: type, name: str) -> list[Any]:
    """What the class and its bases have under this name. A property is its getter."""
    found = [vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base)]
    return [unwrapped(each.fget if type(each) is property else each) for each in found]


def unwrapped(value: Any) -> Any:
    """Without the wrappers of stoker's own."""
    while type(value) is FunctionType and package_of(value) == "stoker":
        if not hasattr(value, "__wrapped__"):
            break
        value = value.__wrapped__
    return value


def _without_slices(value: Any) -> Any:
    """Python 3.14 has constant slices. Only version 2 of marshal gives the same bytes each time."""
    if type(value) is CodeType:
        return value.replace(co_consts=_without_slices(value.co_consts))
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    return tuple(map(_without_slices, value)) if type(value) is tuple else value


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if type(part) is CodeType for name in _names(part)]
    return [*code.co_names, *inner]


def _imports(code: CodeType) -> tuple[str, ...]:
    inner = [name for part in code.co_consts if type(part) is CodeType for name in _imports(part)]
    return (*(it.argval for it in dis.get_instructions(code) if it.opname == "IMPORT_NAME"), *inner)


def _parsed(code: CodeType) -> ast.AST | None:
    """None for a lambda, whose line has other code on it."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, IndexError, TokenError):
        return None
    return tree if isinstance(tree, ast.FunctionDef) and tree.name == code.co_name else None


def _omits_seed(node: ast.AST) -> bool:
    is_bare = isinstance(node, ast.Call) and not (node.args or node.keywords)
    return is_bare and _name_of(node.func) == "RandomState"  # type: ignore[attr-defined]


def _added_to(node: ast.AST) -> Iterator[ast.AST]:
    """The names in `a.b += 1`, `a.b.append(c)` and `with a.get_lock()`."""
    match node:
        case ast.AugAssign(target=target):
            yield from _chain(target)
        case ast.Expr(ast.Call(ast.Attribute(value=target, attr=method))) if method in _ADDING:
            yield from _chain(target)
        case ast.withitem(ast.Call(ast.Attribute(value=target, attr="get_lock"))):
            yield from _chain(target)


def _chain(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if isinstance(node, ast.Attribute | ast.Subscript):
        yield from _chain(node.value)


def _name_of(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)

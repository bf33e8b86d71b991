"""Follows a function's syntax with a symbolic index. Whatever is not listed here is not known.

This list is closed: a new library gets an adapter, and no more of Python is followed.
"""

import ast
import inspect
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from torch.utils.data import get_worker_info

from stoker.columns.guards import Guards
from stoker.columns.operations import binary, is_plain
from stoker.columns.values import CONTAINERS, SCALARS, Items, Varying, example_of, varies
from stoker.fallback import Fallback, NotKnown
from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.naming import call_of
from stoker.loader.planning.rows.pictures import Opened, ReaderFailed
from stoker.loader.planning.rows.semantics import Semantics
from stoker.loader.planning.rows.source import syntax_of
from stoker.reading import Rows
from stoker.resources import Resources

MAX_CALL_DEPTH = 12
MAX_STEPS = 5_000

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_STATEMENTS: dict[type, str] = {
    ast.Try: "a try block",
    ast.With: "a with block",
    ast.While: "a while loop",
    ast.Import: "an import",
    ast.ImportFrom: "an import",
    ast.Raise: "a raise statement",
    ast.FunctionDef: "a nested function",
    ast.AugAssign: "an assignment in place",
}


class Located(NotKnown):
    """A reason that already names its line."""


@dataclass(frozen=True)
class Returned:
    value: Any


class Proof:
    """One symbolic run of a dataset's `__getitem__`."""

    def __init__(self, guards: Guards, resources: Resources) -> None:
        self.python = Semantics(guards, resources, self._run)
        #: Every value that differs by sample, even if unused: computing it could have raised.
        self.computed: list[Varying] = []
        self.steps = self._depth = 0

    def __enter__(self) -> "Proof":
        return self

    def __exit__(self, *_: object) -> None:
        """The cycle would keep a dropped loader's dataset and cache until a full collection."""
        del self.python

    def _run(self, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        special = inspect.CO_GENERATOR | inspect.CO_VARKEYWORDS
        if self._depth >= MAX_CALL_DEPTH or function.__code__.co_flags & special:
            raise NotKnown(call_of(function, arguments))
        if function is get_worker_info:
            raise NotKnown("it asks which worker it runs in")
        self._depth += 1
        try:
            definition = syntax_of(function)
            self.python.guards.same(partial(getattr, function, "__code__"))
            frame = Frame(self, function, _parameters(function, arguments, keywords))
            if isinstance(definition, ast.Lambda):
                return frame.value(definition.body)
            return (frame.block(definition.body) or Returned(None)).value
        except NotKnown:
            # The user's own line says more than a line inside a library that it calls.
            if not is_user_file(function.__code__.co_filename) and self._depth > 1:
                raise NotKnown(call_of(function, arguments)) from None
            raise
        finally:
            self._depth -= 1


def _parameters(function: FunctionType, arguments: list[Any], keywords: Any) -> dict[str, Any]:
    if "__signature__" in vars(function):
        raise NotKnown(call_of(function, arguments))
    given = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    given.apply_defaults()
    return dict(given.arguments)


class Frame:
    def __init__(self, proof: Proof, function: FunctionType, names: dict[str, Any]) -> None:
        self.proof, self.python, self.function, self.names = proof, proof.python, function, names

    def block(self, statements: list[ast.stmt]) -> Returned | None:
        for statement in statements:
            if returned := self._located(self._statement, statement):
                return returned
        return None

    def value(self, node: ast.expr | None) -> Any:
        return None if node is None else self._noted(self._located(self._expression, node))

    def _noted(self, value: Any) -> Any:
        if varies(value):
            self.proof.computed.append(value)
            return value
        self.python.watch(value)
        return self.python.kept(value)

    def _located(self, follow: Any, node: ast.stmt | ast.expr) -> Any:
        self.proof.steps += 1
        try:
            if self.proof.steps > MAX_STEPS:
                raise NotKnown("it is too long to follow")
            return follow(node)
        except Located:
            raise
        except ReaderFailed:
            raise
        except Exception as error:  # The first sample fails, and the ordinary path will say how.
            why = str(error) if isinstance(error, NotKnown) else f"it raises {type(error).__name__}"
            file = short_path(self.function.__code__.co_filename)
            code = ast.unparse(node).splitlines()[0]
            code = code if len(code) <= 60 else f"{code[:57]}..."
            raise Located(f"{why} ({file}:{node.lineno}: {code})") from error

    def _statement(self, node: ast.stmt) -> Returned | None:
        match node:
            case ast.Return(value):
                return Returned(self.value(value))
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(ast.Name() as target, _, value):
                if value is not None:
                    self._assign(target, self.value(value))
            case ast.AugAssign(ast.Name(name) as target, op, value) if type(op) in _OPERATORS:
                if type(example_of(self.names[name])) not in SCALARS:
                    raise NotKnown("it changes a value in place")
                result = binary(_OPERATORS[type(op)], self.names[name], self.value(value))
                self._assign(target, self._noted(result))
            case ast.If(test, [ast.Raise()], otherwise):
                self._require(test, False)
                return self.block(otherwise)
            case ast.If(test, body, otherwise):
                return self.block(body if self.python.truth(self.value(test)) else otherwise)
            case ast.Assert(test):
                self._require(test, True)
            case ast.For(target, values, body, []):
                for element in self.python.elements(self.value(values)):
                    self._assign(target, element)
                    if returned := self.block(body):
                        return returned
            case ast.With([ast.withitem(opening, ast.Name() as target)], body):
                return self._with(self.value(opening), target, body)
            case ast.ImportFrom(str(module), aliases, 0) if module in sys.modules:
                for alias in aliases:
                    value = self.python.attribute(sys.modules[module], alias.name)
                    self.names[alias.asname or alias.name] = value
            case ast.Pass():
                pass
            case _:
                raise NotKnown(f"it has {_STATEMENTS.get(type(node), 'another kind of statement')}")
        return None

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self._noted(value)
            case ast.Tuple(parts) | ast.List(parts):
                for part, element in zip(parts, self.python.elements(value), strict=True):
                    self._assign(part, element)
            case ast.Subscript(container, key):
                self.python.store(self.value(container), self.value(key), value)
            case _:
                raise NotKnown("it changes something that the dataset holds")

    def _with(self, opened: Any, target: ast.expr, body: list[ast.stmt]) -> Returned | None:
        if not isinstance(opened, Opened):
            raise NotKnown("it has a with block")
        self._assign(target, opened)
        returned = self.block(body)
        opened.closed.append(True)
        return returned

    def _require(self, test: ast.expr, wanted: bool) -> None:
        """A test that decides whether to raise. It may differ by sample: each batch checks it."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                self._require(inner, not wanted)
            case ast.BoolOp(op, parts) if isinstance(op, ast.And) == wanted:
                for part in parts:
                    self._require(part, wanted)
            case ast.Compare(left, ops, rights) if wanted and len(ops) > 1:
                for a, relation, b in zip([left, *rights], ops, rights, strict=False):
                    self._require(ast.copy_location(ast.Compare(a, [relation], [b]), test), True)
            case _:
                outcome = self.value(test)
                if isinstance(outcome, Items) and outcome.example is wanted:
                    self._noted(_always(outcome))
                elif self.python.truth(outcome) != wanted:
                    raise NotKnown("it raises an error")

    def _expression(self, node: ast.expr) -> Any:
        python = self.python
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(owner, name) if not _is_mangled(name):
                return python.attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return python.subscript(self.value(owner), self.value(key))
            case ast.Slice(lower, upper, step):
                return slice(self.value(lower), self.value(upper), self.value(step))
            case ast.Tuple(parts):
                return tuple(self._values(parts))
            case ast.List(parts):
                return python.made(self._values(parts))
            case ast.Dict(keys, values) if None not in keys:
                return self._dict(zip(map(self.value, keys), map(self.value, values), strict=True))
            case ast.ListComp(element, [loop]):
                return python.made([frame.value(element) for frame in self._turns(loop)])
            case ast.DictComp(key, value, [loop]):
                return self._dict((f.value(key), f.value(value)) for f in self._turns(loop))
            case ast.Call(ast.Name("super"), [], []) if self._named("super") is super:
                owner = self.names[self.function.__code__.co_varnames[0]]
                return python.call(super, [self._named("__class__"), owner], {})
            case ast.Call(
                ast.Name("tuple" | "list") as kind, [ast.GeneratorExp(element, [loop])], []
            ):
                elements = tuple(frame.value(element) for frame in self._turns(loop))
                return python.call(self.value(kind), [elements], {})
            case ast.Call(function, arguments, keywords) if all(k.arg for k in keywords):
                callee, given = self.value(function), self._values(arguments)
                return python.call(callee, given, {k.arg: self.value(k.value) for k in keywords})  # type: ignore[misc]
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return binary(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.Compare(left, [op], [right]):
                return self._compare(op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), inner):
                return not python.truth(self.value(inner))
            case ast.UnaryOp(ast.USub(), inner) if type(number := self.value(inner)) in (
                int,
                float,
            ):
                return -number
            case ast.BoolOp(op, [*firsts, last]):
                for outcome in map(self.value, firsts):
                    if python.truth(outcome) == isinstance(op, ast.Or):
                        return outcome
                return self.value(last)
            case ast.IfExp(test, body, otherwise):
                return self.value(body if python.truth(self.value(test)) else otherwise)
            case ast.JoinedStr(parts):
                pattern = python.attribute("{}" * len(parts), "format")
                return python.call(pattern, self._values(parts), {})
            case ast.FormattedValue(inner, -1, style):
                return python.call(format, [self.value(inner), self.value(style) or ""], {})
        raise NotKnown("it computes something that stoker can't compute for a whole batch")

    def _named(self, name: str) -> Any:
        code = self.function.__code__
        if name in self.names:
            return self.names[name]
        if name in code.co_varnames + code.co_cellvars or _is_mangled(name):
            raise NotKnown(f"{name} is not set")
        return self.python.guards.outer_name(self.function, name)

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += map(self._noted, self.python.elements(self.value(node.value)))
            else:
                values.append(self.value(node))
        return values

    def _dict(self, fields: Any) -> Any:
        made = self.python.made({})
        for key, value in fields:
            self.python.store(made, key, value)
        return made

    def _turns(self, loop: ast.comprehension) -> Iterator["Frame"]:
        inner = Frame(self.proof, self.function, dict(self.names))
        for element in self.python.elements(self.value(loop.iter)):
            inner._assign(loop.target, element)
            if all(self.python.truth(inner.value(test)) for test in loop.ifs):
                yield inner

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if right is not None and (varies(left) or type(right) is not bool):
                raise NotKnown("it compares identities")
            is_none = left is right or (isinstance(left, Items) and left.example is None)
            return is_none == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            members = self.python.elements(right) if type(right) in CONTAINERS else right
            if not is_plain((left, members)):
                raise NotKnown("it searches for a value that differs by sample")
            return (left in members) == isinstance(op, ast.In)
        return binary(_OPERATORS[type(op)], left, right)


def _is_mangled(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _always(outcome: Items) -> Items:
    def check(rows: Rows) -> Any:
        if set(outcomes := outcome.read(rows)) != {outcome.example}:
            raise Fallback("a sample fails the dataset's own check")
        return outcomes

    return Items((outcome,), outcome.example, check)

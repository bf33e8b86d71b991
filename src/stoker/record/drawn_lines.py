"""Which lines of a user's function work on something random, as far as its source shows."""

import ast
import linecache
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache

DRAWS = re.compile(r"\brandom\.|\b(rand\w*|choice|shuffle|uniform|normal|integers)\(|rng\b")
#: The name of a callable that is likely to draw, though its code is elsewhere.
_AUGMENTS = re.compile(r"transform|aug|tfms", re.IGNORECASE)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@lru_cache(maxsize=256)
def drawn_lines(file: str, start: int, sampled: frozenset[int]) -> list[int] | None:
    """For the function that starts at this line, or None if no `def` does.

    `sampled` are its lines that were seen to run. They tell which branches are taken.
    """
    if (function := _functions(file).get(start)) is None:
        return None
    flow = _Flow(sampled, _drawing_names(file))
    flow.through(function.body, set())
    return sorted(flow.lines)


@cache
def _functions(file: str) -> dict[int, _Function]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, SystemError):  # It was edited, or a notebook's magic is in it.
        return {}
    found = (node for node in ast.walk(tree) if isinstance(node, _Function))
    return {min(each.lineno for each in (f, *f.decorator_list)): f for f in found}


@cache
def _drawing_names(file: str) -> set[str]:
    lines = linecache.getlines(file)
    return {
        function.name
        for function in _functions(file).values()
        if any(map(DRAWS.search, lines[function.lineno : function.end_lineno]))
    }


class _Flow:
    """Follows the variables that hold something drawn, from statement to statement."""

    def __init__(self, sampled: Collection[int], drawing: Collection[str]) -> None:
        self._sampled, self._drawing = sampled, drawing
        self.lines: set[int] = set()

    def through(self, block: Iterable[ast.AST], drawn: set[str]) -> set[str]:
        for node in block:
            if isinstance(node, ast.If):
                drawn = self._branches(node, drawn)
            elif isinstance(node, ast.For):
                drawn = self._assign(node.iter, [node.target], drawn)
                drawn |= self.through([*node.body, *node.body, *node.orelse], drawn)
            elif isinstance(node, ast.Assign):
                drawn = self._assign(node.value, node.targets, drawn)
            elif isinstance(node, ast.AnnAssign) and node.value:
                drawn = self._assign(node.value, [node.target], drawn)
            elif isinstance(node, ast.AugAssign):
                drawn = drawn | self._assign(node.value, [node.target], drawn)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                drawn = drawn | self._assign(node, [node.func.value], drawn)  # As in `append`.
            elif isinstance(node, ast.expr):
                drawn = self._assign(node, [], drawn)
            else:
                drawn = self.through(ast.iter_child_nodes(node), drawn)
        return drawn

    def _branches(self, node: ast.If, drawn: set[str]) -> set[str]:
        """One that was never sampled is left out, if it is a matter of chance or the other was."""
        blocks = node.body, node.orelse
        taken = [block for block in blocks if self._was_sampled(block)]
        if not taken and not self._reads_draw(node.test, drawn):
            taken = list(blocks)
        elif not node.orelse or not taken:
            taken.append([])
        return set().union(*(self.through(block, set(drawn)) for block in taken))

    def _was_sampled(self, block: list[ast.stmt]) -> bool:
        return any(line in self._sampled for node in block for line in _lines(node))

    def _assign(self, value: ast.expr, targets: list[ast.expr], drawn: set[str]) -> set[str]:
        called = {_last_name(node.func) for node in ast.walk(value) if isinstance(node, ast.Call)}
        names = {name for target in targets for name in _names(target)}
        places = [target.slice for target in targets if isinstance(target, ast.Subscript)]
        is_drawn = any(self._reads_draw(each, drawn) for each in (value, *places))
        if is_drawn or any(map(_AUGMENTS.search, called)):
            self.lines.update(_lines(value))
        elif called.isdisjoint(self._drawing):
            return drawn if places else drawn - names
        return drawn | names

    @staticmethod
    def _reads_draw(value: ast.expr, drawn: set[str]) -> bool:
        read = (ast.unparse(n) for n in ast.walk(value) if isinstance(n, ast.Name | ast.Attribute))
        return bool(DRAWS.search(ast.unparse(value))) or not drawn.isdisjoint(read)


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _names(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from _names(element)
    elif isinstance(target, ast.Subscript | ast.Starred):
        yield from _names(target.value)
    else:
        yield ast.unparse(target)

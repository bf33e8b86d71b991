"""Reads the user's source for what the training loop does between epochs.

The check never runs the loop, and a loader can't tell whether `set_epoch` will be called on it.
"""

import ast
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.datasets import attributes
from stoker.integrity.pipeline.objects import SpecialTokens, model_classes, tokens_among

MAX_FILES = 300
EPOCH = re.compile(r"epoch|\bep\b", re.IGNORECASE)
#: Calls that hand the loop to a framework, which calls `set_epoch` and shards by itself.
FRAMEWORKS = re.compile(r"(\w*Trainer|Accelerator|Fabric|LightningCLI)$")
_STEP_FUNCTION = re.compile(r"step|loss|forward|criterion|batch_transfer|^masked_", re.IGNORECASE)
_BATCH_LOOP = re.compile(r"loader|dl\b|batch|epoch", re.IGNORECASE)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While)


@dataclass(frozen=True)
class Statement:
    """A call, `receiver.name(value)`, or an assignment, `receiver.name = value`."""

    is_call: bool
    receiver: str
    name: str
    value: str
    where: str
    #: It is in a loop, or in a function that a loop may call.
    repeats: bool
    in_loop: bool
    #: Its value is a literal.
    fixed: bool
    #: The class that it is written in.
    owner: str | None


@dataclass
class UserProgram:
    steps: list[Statement] = field(default_factory=list)
    #: The training loop was found, so a call that is absent here is never made.
    whole: bool = False
    #: Without its comments: all the source, and the parts of it that work on batches.
    source: str = ""
    step_source: str = ""
    #: Of the objects in its variables.
    tokens: SpecialTokens | None = None
    models: set[str] = field(default_factory=set)
    #: The name of each variable and attribute, with the name of its value's class.
    variables: set[tuple[str, str]] = field(default_factory=set)

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.source))

    def step_has(self, pattern: str) -> bool:
        """Whether the training step may finish work that the loader left undone."""
        return bool(re.search(pattern, self.step_source))

    def has_model(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.models)

    def calls(self, pattern: str) -> list[Statement]:
        return [s for s in self.steps if s.is_call and re.fullmatch(pattern, s.name)]

    def assignments(self, pattern: str) -> list[Statement]:
        return [s for s in self.steps if not s.is_call and re.fullmatch(pattern, s.name)]

    @property
    def uses_framework(self) -> bool:
        own = {step.owner for step in self.steps}
        return any(step.name not in own for step in self.calls(FRAMEWORKS.pattern))


def read_program(is_script: bool) -> UserProgram:
    """The source of the user's code on the stack, and of the user's modules that it uses."""
    named = list(_users_variables())
    values = [value for _, value in named]
    program = UserProgram(
        whole=is_script, tokens=tokens_among(values), models=model_classes(values)
    )
    program.variables = {(name, type(value).__name__) for name, value in named}
    for file in _users_files():
        try:
            tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):
            continue
        program.steps += _steps(tree, short_path(file), _Context())
        program.whole |= any(map(_is_epoch_loop, ast.walk(tree)))
        program.source += ast.unparse(tree) + "\n"
        program.step_source += "\n".join(map(ast.unparse, _step_code(tree))) + "\n"
    return program


def _step_code(node: ast.AST) -> Iterator[ast.AST]:
    """Loops over batches, and the functions of a model or a loss. A transform's are left out."""
    for child in ast.iter_child_nodes(node):
        is_loop = isinstance(child, ast.For) and _BATCH_LOOP.search(ast.unparse(child.iter))
        if is_loop or (isinstance(child, _SCOPES) and _STEP_FUNCTION.search(child.name)):
            yield child
        elif not (isinstance(child, _SCOPES) and re.search("collate|^__", child.name)):
            yield from _step_code(child)


def _users_variables() -> Iterator[tuple[str, Any]]:
    """The variables of the user's code on the stack, and what those objects hold."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_user_file(frame.f_code.co_filename):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                yield name, value
                if not issubclass(type(value), type | ModuleType):
                    yield from attributes(value).items()
        frame = frame.f_back


def methods_of(owner: Any) -> dict[str, ast.FunctionDef]:
    """The syntax of each method that the user wrote for this object's class."""
    methods = {}
    for kind in reversed(type(owner).__mro__):
        for name, function in vars(kind).items():
            if inspect.isfunction(function) and is_user_file(function.__code__.co_filename):
                try:
                    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
                except (OSError, SyntaxError):
                    continue
                if isinstance(node, ast.FunctionDef):
                    methods[name] = node
    return methods


def _users_files() -> list[str]:
    pending = []
    frame: FrameType | None = sys._getframe()
    while frame:
        pending.append((frame.f_code.co_filename, frame.f_globals))
        frame = frame.f_back
    files: dict[str, None] = {}
    while pending and len(files) < MAX_FILES:
        file, names = pending.pop(0)
        if file in files or not is_user_file(file):
            continue
        files[file] = None
        for value in list(names.values()):
            if inspect.isfunction(value):
                pending.append((value.__code__.co_filename, value.__globals__))
            elif (module := _home(value)) and vars(module).get("__file__"):
                pending.append((vars(module)["__file__"], vars(module)))
    return list(files)


def _home(value: Any) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return value
    return sys.modules.get((value if isinstance(value, type) else type(value)).__module__)


@dataclass(frozen=True)
class _Context:
    repeats: bool = False
    in_loop: bool = False
    owner: str | None = None


def _steps(node: ast.AST, file: str, context: _Context) -> Iterator[Statement]:
    if isinstance(node, ast.ClassDef):
        context = _Context(owner=node.name)
    elif isinstance(node, _SCOPES):
        runs_once = node.name == "__init__" or any(map(_is_epoch_loop, ast.walk(node)))
        context = _Context(not runs_once, False, context.owner)
    elif isinstance(node, _LOOPS):
        context = _Context(True, True, context.owner)
    elif isinstance(node, ast.Call):
        yield from _step(node.func, [*node.args, *node.keywords], True, file, context)
    elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield from _step(target, [node.value], False, file, context)
    for child in ast.iter_child_nodes(node):
        yield from _steps(child, file, context)


def _step(
    target: ast.expr, values: list[Any], is_call: bool, file: str, context: _Context
) -> Iterator[Statement]:
    if not isinstance(target, ast.Attribute | ast.Name):
        return
    dotted = isinstance(target, ast.Attribute)
    literals = (isinstance(v.value if type(v) is ast.keyword else v, ast.Constant) for v in values)
    yield Statement(
        is_call=is_call,
        receiver=ast.unparse(target.value) if isinstance(target, ast.Attribute) else "",
        name=getattr(target, "attr" if dotted else "id"),
        value=", ".join(map(ast.unparse, values)),
        where=f"{file}:{target.lineno}",
        repeats=context.repeats,
        in_loop=context.in_loop,
        fixed=bool(values) and all(literals),
        owner=context.owner,
    )


def _is_epoch_loop(node: ast.AST) -> bool:
    if isinstance(node, ast.For):
        return bool(EPOCH.search(f"{ast.unparse(node.target)} {ast.unparse(node.iter)}"))
    return isinstance(node, ast.While) and bool(EPOCH.search(ast.unparse(node.test)))

"""Turns the words of a TARGET (a script, `module:name` or a data path) into a `Target`."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from stoker import overlay
from stoker.api.launchers import launcher_of
from stoker.api.set_up import run_set_up
from stoker.api.target import Target, TargetData, sources_at, sources_in
from stoker.errors import StokerError
from stoker.script import Script
from stoker.splits import role_of

T = TypeVar("T")
KINDS = "a training script, module:name, or a data path"


def on_target(words: Sequence[str], work: Callable[[Target], T]) -> T:
    """Call `work` with the target that `words` name, and return its result.

    A script runs in a child process, and `work` is called there while the script is paused at its
    first iteration. So its files are still open, and none of its later code ever runs.
    """
    columns: list[str] = []
    while words and words[0] == "--columns":
        if not (
            names := [name.strip() for name in ",".join(words[1:2]).split(",") if name.strip()]
        ):
            raise StokerError("--columns names no column. Give it some, such as image,label.")
        columns, words = columns + names, words[2:]
    if not words:
        raise StokerError(f"no TARGET was given. Name {KINDS}.")
    text, *arguments = words
    is_script = text == "-m" or launcher_of([text]) or _is_script(Path(text))
    named = re.fullmatch(r"(.+):([^\W\d][\w.]*)", text)
    if columns and (is_script or (named and not os.path.exists(text))):
        raise StokerError(f"--columns is for a data path, and {text} is code. Omit it.")
    if is_script:
        return _on_script(list(words), work)
    if not named and not os.path.exists(text):
        raise StokerError(f"{text} does not exist. A TARGET is {KINDS}.")
    if arguments:
        raise StokerError(
            f"only a script takes arguments, but {text} is followed by {' '.join(arguments)}. "
            "Put stoker's options before the target."
        )
    if named and not os.path.exists(text):
        return run_set_up(text, lambda: work(_named(text, *named.groups())))
    with redirect_stdout(sys.stderr):
        if columns:
            return work(Target(text, lambda: sources_at(Path(text), columns), columns=columns))
        return work(Target(text, lambda: sources_at(Path(text)), path=Path(text)))


def _is_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".py" or file.read(2) == b"#!"


def _on_script(words: list[str], work: Callable[[Target], T]) -> T:
    def pause() -> T:
        from stoker.api.paused_script import run_until_iteration

        return run_until_iteration(words, work)

    return run_set_up(launcher_of(words) or Script.parse(words).name, pause)


def _named(text: str, module: str, name: str) -> Target:
    value = _import(module, name)
    takes_workers = inspect.isroutine(value) or inspect.isclass(value) or hasattr(value, "func")
    factory = value if takes_workers and _accepts_workers(value) else None

    def find() -> list[TargetData]:
        found = sources_in(_call(value, text) if takes_workers else value, text, role_of(name))
        if not found:
            raise StokerError(f"{text} is not a loader, a dataset or a function that returns one.")
        overlay.end_set_up()
        return found

    return Target(text, find, factory=factory)


def _import(module: str, name: str) -> Any:
    """Import from the current folder, as `python -m` would, or from a named file's own."""
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        imported = import_module(module)
    except (Exception, SystemExit) as error:
        raise StokerError(f"can't import {module}: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, name.split("."), imported)
    except AttributeError:
        raise StokerError(f"{module} has nothing called {name}.") from None


def _accepts_workers(function: Callable[..., Any]) -> bool:
    return "num_workers" in inspect.signature(function).parameters


def _call(function: Callable[..., Any], text: str) -> Any:
    workers = inspect.signature(function).parameters.get("num_workers")
    try:
        return function(
            **({"num_workers": 0} if workers and workers.default is workers.empty else {})
        )
    except Exception as error:
        raise StokerError(f"calling {text} failed: {type(error).__name__}: {error}") from error

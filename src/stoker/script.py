"""Runs a script or a module exactly as `python` would."""

import builtins
import os
import runpy
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import ModuleType

from stoker.errors import StokerError


@dataclass(frozen=True)
class Script:
    #: A file's path, or a module's name.
    target: str
    args: tuple[str, ...] = ()
    is_module: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Script":
        """Take what follows `python`: `train.py ARGS` or `-m pkg ARGS`."""
        if list(words) in ([], ["-m"]):
            raise StokerError("nothing to run: name a script, or a module after -m")
        if words[0] == "-m":
            return cls(words[1], tuple(words[2:]), is_module=True)
        if not os.path.exists(words[0]):
            raise StokerError(f"the script {words[0]} does not exist")
        return cls(words[0], tuple(words[1:]))

    @property
    def name(self) -> str:
        """As it is typed, but without its arguments, which may hold secrets."""
        return shlex.join([*(["-m"] if self.is_module else []), self.target])

    def command(self) -> list[str]:
        """The command line that runs it in an interpreter of its own."""
        return [sys.executable, *(["-m"] if self.is_module else []), self.target, *self.args]

    def run(self) -> None:
        """Run it in this process. Whatever it raises, SystemExit included, passes through.

        `sys.argv`, `sys.path[0]` and `sys.modules["__main__"]` stay the script's afterwards,
        because workers that are spawned later find the script's classes through them.
        """
        main = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        # What a spawned worker sends back names the script by the second.
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main
        sys.argv = ["-m" if self.is_module else self.target, *self.args]
        path = os.path.abspath(self.target)
        # Unlike run_module, which puts `__main__` back, this is what the interpreter itself calls.
        run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
        if self.is_module:
            _search_first(os.getcwd())
            run_as_main(self.target)
        elif os.path.isdir(path):
            _search_first(path)
            run_as_main("__main__", alter_argv=False)
        else:
            _search_first(os.path.dirname(os.path.realpath(path)))
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(loader.source_to_code(loader.get_data(path), path), vars(main))


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def startup_path() -> str:
    """A value for PYTHONPATH, under which each Python starts in `startup/sitecustomize.py`."""
    folder = os.path.join(os.path.dirname(__file__), "startup")
    return os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))

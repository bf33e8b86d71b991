"""Whether a loader's workers can start, where they are not forked."""

import ast
import linecache
import os
import sys
import traceback
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader

from stoker.integrity.pipeline.pickling import unpicklable_part
from stoker.processes.start_methods import can_fork, method_of


@dataclass(frozen=True)
class WorkerStart:
    #: Why its workers can't start as they are set to.
    obstacle: str | None = None
    #: The arguments with which they can. Empty if there are none.
    remedy: dict[str, Any] = field(default_factory=dict)
    #: Whether each worker is a fresh interpreter, which imports the script.
    imports: bool = False

    @property
    def is_possible(self) -> bool:
        return not self.obstacle or bool(self.remedy)

    @property
    def notes(self) -> list[str]:
        return [f"{self.obstacle}, so they were forked."] if self.remedy else []


def start_of(loader: DataLoader[Any]) -> WorkerStart:
    if (method := method_of(loader)) == "fork":
        return WorkerStart()
    if not (cause := _unguarded_script() or unpicklable_part(loader)):
        return WorkerStart(imports=True)
    may_fork = can_fork() and loader.multiprocessing_context is None
    remedy = {"multiprocessing_context": "fork"} if may_fork else {}
    return WorkerStart(f"Workers can't start by {method}, as {cause}", remedy)


def _unguarded_script() -> str | None:
    """Each worker imports the script. It must not get as far as this process has."""
    main = vars(sys.modules["__main__"])
    name = getattr(main.get("__spec__"), "name", "")
    if not (file := main.get("__file__")) or name.rpartition(".")[2] == "__main__":
        return None
    try:
        body = ast.parse("".join(linecache.getlines(file))).body
    except (SyntaxError, ValueError):
        return None
    tests = [n for n in body if isinstance(n, ast.If) and "__name__" in ast.unparse(n.test)]
    lines = [
        line
        for frame, line in traceback.walk_stack(sys._getframe())
        if frame.f_globals is main and frame.f_code.co_name == "<module>"
    ]
    # A script may end in `if __name__ != "__main__": sys.exit()`, or have run to its end.
    if any(not lines or test.lineno <= lines[-1] for test in tests):
        return None
    return f'each would run {os.path.basename(file)} again: it lacks `if __name__ == "__main__":`'

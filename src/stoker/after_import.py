"""Calls a function once a module is imported, without importing it."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """At once, if the module is there already."""
    if module := sys.modules.get(name):
        hook(module)
    else:
        sys.meta_path.insert(0, _Finder(name, hook))


class _Finder:
    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name, self._hook = name, hook

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                # OpenCV imports itself a second time, from within its own import.
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._hook(sys.modules[name])

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec

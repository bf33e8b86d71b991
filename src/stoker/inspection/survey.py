"""What a dataset's code can reach: its names, its modules and its torchvision pipelines."""

import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from stoker.inspection.datasets import MAX_ITEMS, walk

PIPELINE_HOMES = ("torchvision.transforms", "torchvision.transforms.v2")
MAX_FUNCTIONS = 500
#: Further ones are fused when they are first called.
MAX_PIPELINES = 16
_WRAPPERS = (staticmethod, classmethod)
#: Their code is not searched.
_LIBRARIES = ("torch.", "numpy", "pandas", "builtins", "typing", "abc", "collections", "pathlib")


def pipeline_classes() -> list[type]:
    return [sys.modules[home].Compose for home in PIPELINE_HOMES if home in sys.modules]


class Survey:
    def __init__(self, dataset: Any) -> None:
        self.names: set[str] = set()
        self.namespaces: list[ModuleType] = []
        #: By the name that the user would spell.
        self.pipelines: dict[str, Any] = {}
        #: Whether it holds a transform of torchvision's outside any pipeline.
        self.has_transforms = False
        self._classes = pipeline_classes()
        self._seen: set[Any] = set()
        self._note("dataset", dataset)
        for part in walk(dataset):
            self._note(part.name, part.value)

    def _note(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind.__module__.startswith(PIPELINE_HOMES):
            if any(name.startswith(f"{outer}.") for outer in self.pipelines):
                return
            if kind in self._classes and len(self.pipelines) < MAX_PIPELINES:
                self.pipelines[name] = value
            else:
                self.has_transforms |= callable(value)
        elif kind is FunctionType:
            self._search(value)
        elif kind not in self._seen:
            self._seen.add(kind)
            for base in kind.__mro__:
                for method, member in vars(base).items():
                    function = member.__func__ if type(member) in _WRAPPERS else member
                    if type(function) is FunctionType and method != "__init__":
                        self._search(function)

    def _search(self, function: FunctionType) -> None:
        home = function.__globals__.get("__name__", "builtins")
        if function in self._seen or len(self._seen) > MAX_FUNCTIONS or home.startswith(_LIBRARIES):
            return
        self._seen.add(function)
        if (module := sys.modules.get(home)) and module not in self.namespaces:
            self.namespaces.append(module)
        for name in _names(function.__code__):
            self.names.add(name)
            value: Any = function.__globals__.get(name)
            members: Any = [value]
            if type(value) in (dict, list, tuple) and len(value) <= MAX_ITEMS:
                members = value.values() if type(value) is dict else value
            for member in members:
                if _is_users(member, function) or type(member).__module__.startswith(
                    PIPELINE_HOMES
                ):
                    self._note(name, member)


def _is_users(value: Any, caller: FunctionType) -> bool:
    if type(value) is not FunctionType:
        return False
    is_installed = "site-packages" in value.__code__.co_filename
    return value.__globals__ is caller.__globals__ or not is_installed


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if type(part) is CodeType for name in _names(part)]
    return [*code.co_names, *inner]

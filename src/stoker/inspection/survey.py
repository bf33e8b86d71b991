"""What a dataset's code can reach: its names, its modules, and the objects that it calls."""

import sys
from itertools import count
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch.utils.data import ConcatDataset

from stoker.inspection.code import is_user_file, module_of
from stoker.inspection.datasets import MAX_ITEMS, walk
from stoker.inspection.wrappers import exact_type, strip_subsets

MAX_FUNCTIONS = 500
#: Of a ConcatDataset, this many first parts are searched, and one more of each class.
MAX_PARTS = 8
_WRAPPERS = (staticmethod, classmethod)
_CALLING = ("__init__", "__call__", "forward")
#: Their code is not searched.
_LIBRARIES = (
    "torch.",
    "transformers.",
    "numpy",
    "pandas",
    "builtins",
    "typing",
    "abc",
    "collections",
    "pathlib",
)


class Survey:
    """It only tells which stand-ins are worth their cost, so what it misses runs as written."""

    def __init__(self, dataset: Any, collate_fn: Any = None) -> None:
        self.names: set[str] = set()
        #: Those that the user's own code has.
        self.own_names: set[str] = set()
        #: The packages that the user's own code names, also by an alias.
        self.packages: set[str] = set()
        self.namespaces: list[ModuleType] = []
        self.own_code: list[CodeType] = []
        #: The user's modules and classes that a function names, with all the names that it has.
        self._named: list[tuple[Any, list[str]]] = []
        #: Objects that are called like functions, by the name that the user would spell.
        self._callables: dict[str, Any] = {}
        self._seen: set[Any] = set()
        self._seen_members: set[tuple[Any, int]] = set()
        roots = [("dataset", inner) for inner in _some_of_each_class(dataset)]
        for name, root in roots if collate_fn is None else [*roots, ("collate_fn", collate_fn)]:
            self._note_all(name, root)
        for owner, names in self._named:  # Last, lest they use up MAX_FUNCTIONS. The list grows.
            self._search_members(owner, names)

    def callables_of(self, package: str) -> dict[str, Any]:
        """Those whose classes are from this package, and that no other such object holds."""
        found: dict[str, Any] = {}
        for name, value in self._callables.items():
            is_its = module_of(type(value)).startswith(package)
            if (
                is_its
                and len(found) < MAX_ITEMS
                and not name.startswith(tuple(f"{n}." for n in found))
            ):
                found[name] = value
        return found

    def _note_all(self, name: str, root: Any) -> None:
        self._note(name, root)
        for part in walk(root, name):
            self._note(part.name, part.value)

    def _note(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            return self._search(value)
        if kind is MethodType and type(value.__func__) is FunctionType:
            self._search(value.__func__)
        is_step = callable(value) and not isinstance(value, type)
        if is_step:  # The parts of a ConcatDataset may use one name.
            is_taken = self._callables.setdefault(name, value) is not value
            self._callables[f"{name} ({len(self._callables)})" if is_taken else name] = value
        # A library's step names all that it could do, and not what this dataset has it do.
        if kind not in self._seen and not module_of(kind).startswith("torchvision.transforms"):
            self._seen.add(kind)
            overridden: set[str] = set()
            for base in kind.__mro__:
                for method, member in vars(base).items():
                    function = member.__func__ if type(member) in _WRAPPERS else member
                    may_run = method not in overridden or method in self.names
                    if type(function) is FunctionType and method != "__init__" and may_run:
                        self._search(function)
                overridden.update(vars(base))

    def _search(self, function: FunctionType) -> None:
        home = function.__globals__.get("__name__", "builtins")
        if (
            home.startswith("stoker.")
            and type(inner := vars(function).get("__wrapped__")) is FunctionType
        ):
            return self._search(inner)
        if function in self._seen or len(self._seen) > MAX_FUNCTIONS or home.startswith(_LIBRARIES):
            return
        self._seen.add(function)
        if (module := sys.modules.get(home)) and module not in self.namespaces:
            self.namespaces.append(module)
        is_users = is_user_file(function.__code__.co_filename)
        names = _names(function.__code__)
        if is_users:
            self.own_code += _with_inner(function.__code__)
            # A function may import a module itself.
            named = (function.__globals__.get(name, sys.modules.get(name)) for name in names)
            self._named += [(each, names) for each in named if _is_users(each)]
        for name in names:
            self.names.add(name)
            value: Any = function.__globals__.get(name)
            if is_users:
                self.own_names.add(name)
                module_name = value.__name__ if isinstance(value, ModuleType) else name
                self.packages.add(module_name.partition(".")[0])
            members: Any = [value]
            if type(value) in (dict, list, tuple) and len(value) <= MAX_ITEMS:
                members = value.values() if type(value) is dict else value
            for number, member in enumerate(members):
                if type(member) is not FunctionType:
                    if callable(member) and not isinstance(member, type):
                        spelling = name if member is value else f"{name}[{number}]"
                        self._callables[spelling] = member
                        if is_users and id(member) not in self._seen:
                            self._seen.add(id(member))
                            self._note_all(spelling, member)
                elif member.__globals__ is function.__globals__ or is_user_file(
                    member.__code__.co_filename
                ):
                    self._search(member)

    def _search_members(self, owner: Any, names: list[str]) -> None:
        """As in `augment.noisy(image)` and `Noise()(image)`."""
        if owner in self._seen or (key := (owner, id(names))) in self._seen_members:
            return
        self._seen_members.add(key)
        is_class = type(owner) is not ModuleType
        for space in map(vars, owner.__mro__ if is_class else [owner]):
            for name in (*names, *_CALLING) if is_class else names:
                member: Any = space.get(name)
                member = member.__func__ if type(member) in _WRAPPERS else member
                if type(member) is FunctionType and is_user_file(member.__code__.co_filename):
                    self._search(member)
                elif _is_users(member):
                    self._search_members(member, names)


def _is_users(value: Any) -> bool:
    """Whether it is a module or a class of the user's. A folder of modules has no file."""
    module = sys.modules.get(value.__module__) if issubclass(type(value), type) else value
    if type(module) is not ModuleType:
        return False
    if (file := vars(module).get("__file__")) is None:
        return "__path__" in vars(module) or module.__name__ == "__main__"
    return is_user_file(file)


def _some_of_each_class(dataset: Any) -> list[Any]:
    outer, _ = strip_subsets(dataset, exact_type)
    if type(outer) is not ConcatDataset:
        return [outer]
    some = {*range(MAX_PARTS), *dict(zip(map(type, outer.datasets), count())).values()}
    parts = [outer.datasets[number] for number in sorted(some) if number < len(outer.datasets)]
    return [inner for part in parts for inner in _some_of_each_class(part)]


def _names(code: CodeType) -> list[str]:
    return [name for each in _with_inner(code) for name in each.co_names]


def _with_inner(code: CodeType) -> list[CodeType]:
    parts = (part for part in code.co_consts if type(part) is CodeType)
    return [code, *(each for part in parts for each in _with_inner(part))]

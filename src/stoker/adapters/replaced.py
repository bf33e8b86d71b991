"""Notices when a program has put a function of its own in a library's place."""

import sys
from collections.abc import Mapping
from functools import cache, reduce

from stoker.adapters.registry import adapter_for
from stoker.inspection.code import package_of

#: Libraries import each other's functions. Of the standard library, only mocks are not theirs.
_TRUSTED = {"numpy", "stoker", "torch", *sys.stdlib_module_names} - {"unittest"}
#: Their namespaces are too large to compare for each batch, so they are looked at with the others.
_NOT_COMPARED = ("torch", "torch.nn.functional")


class _Library:
    def __init__(self, modules: Mapping[str, str], trusted: set[str]) -> None:
        self._modules, self._trusted = modules, trusted
        self._scan()

    def replaced(self) -> str | None:
        try:
            same = self._live == self._copied and not any(map(sys.modules.get, self._absent))
        except (RuntimeError, ValueError):  # An array has been replaced by another.
            same = False
        if not same:
            self._scan()
        return self._found

    def _scan(self) -> None:
        found, namespaces = [], {}
        absent = [name for name in self._modules if name not in sys.modules]
        for name in self._modules.keys() - absent:
            module = sys.modules[name]
            for path in self._modules[name].split() or list(vars(module)):
                *outer, last = path.split(".")
                owner = reduce(lambda at, part: getattr(at, part, module), outer, module)
                if name not in _NOT_COMPARED:
                    namespaces[id(owner)] = vars(owner)
                value = vars(owner).get(last)
                if callable(value) and package_of(value) not in self._trusted:
                    found.append(f"{name}.{path}")
        live = list(namespaces.values())
        self._found = min(found, default=None)
        self._live, self._copied, self._absent = live, list(map(dict, live)), absent


@cache
def _watched(library: str) -> _Library:
    names = {library, *getattr(adapter_for(library), "relies_on", ())}
    adapters = filter(None, map(adapter_for, names))
    modules = {name: paths for adapter in adapters for name, paths in adapter.bypassed.items()}
    return _Library(modules, _TRUSTED | names)


def replaced_in(library: str) -> str | None:
    """The name of a function that stoker would bypass, and that is no longer the library's own."""
    return _watched(library).replaced()

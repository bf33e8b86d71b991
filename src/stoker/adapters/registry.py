"""Finds each library's adapter, and imports it when it is first needed."""

import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Adapter
from stoker.inspection.code import module_of

if TYPE_CHECKING:
    from stoker.transforms.builder import Translator

GROUP = "stoker.adapters"
#: The import names that are not in lower case.
_SPELLINGS = {"pil": "PIL"}


@cache
def _sources() -> dict[str, Callable[[], Any]]:
    """By library, a function that gives its adapter's class. Another package's comes first."""
    modules = {module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)])}
    built_in = {
        _SPELLINGS.get(name, name): _built_in(name)
        for name in sorted(modules - {"base", "fusing", "registry"})
    }
    return built_in | {entry.name: entry.load for entry in metadata.entry_points(group=GROUP)}


def _built_in(name: str) -> Callable[[], Any]:
    return lambda: import_module(f"{__package__}.{name}").ADAPTER


@cache
def adapter_for(library: str) -> Adapter | None:
    """By the library's import name. It need not be installed, as when a saved run is read."""
    if (source := _sources().get(library)) is None:
        return None
    try:
        adapter = source()()
        if not isinstance(adapter, Adapter):
            raise TypeError("it is not a subclass of stoker.adapters.Adapter")
    except Exception as error:  # Another package's code.
        warnings.warn(f"stoker: the adapter for {library} is not used: {error!r}", stacklevel=2)
        return None
    adapter.library = library
    return adapter


def loaded() -> list[Adapter]:
    """The adapters of the libraries that have been imported."""
    return list(filter(None, map(adapter_for, filter(sys.modules.__contains__, _sources()))))


def translator_of(transform: Any) -> "Translator | None":
    """From the adapter of the library that the transform's class belongs to."""
    adapter = adapter_for(module_of(type(transform)).partition(".")[0])
    return adapter.translator(transform) if adapter else None

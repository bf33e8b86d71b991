"""Notices when a transform is edited after it was fused, as in multi-scale training."""

from collections.abc import Callable, Iterable
from enum import Enum
from inspect import isroutine
from typing import Any

import numpy as np
import torch

from stoker.inspection.code import module_of


class Watch:
    """A snapshot of the known transforms among some steps: their attributes and their classes.

    It follows attributes into containers, arrays, nested transforms and the library's own helper
    objects. `is_patched` tells the classes whose methods stoker itself replaces during a fetch.
    """

    def __init__(
        self,
        lookup: Callable[[Any], object],
        steps: Iterable[Any],
        is_patched: Callable[[type], bool],
    ) -> None:
        self._lookup, self._is_patched = lookup, is_patched
        self._seen: set[int] = set()
        self._live: list[Any] = []
        self._copies: list[Any] = []
        #: A module has a dozen empty tables of hooks, and a truth test is the quickest check.
        self._empty: list[Any] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._dtype = torch.get_default_dtype()
        for step in filter(lookup, steps):
            self._add(step, library="")

    def is_current(self) -> bool:
        if torch.get_default_dtype() is not self._dtype:
            return False
        try:
            if self._live != self._copies or any(self._empty):
                return False
        except (RuntimeError, ValueError):  # An array has been replaced by another.
            return False
        return not self._arrays or all(array.tolist() == old for array, old in self._arrays)

    def _add(self, value: Any, library: str) -> None:
        """`library` is that of the transform that holds the value."""
        if isinstance(value, int | float | str | Enum | type | None) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, np.ndarray | torch.Tensor):
            self._arrays.append((value, value.tolist()))
        elif isinstance(value, dict | list | set | tuple):
            self._add_container(value, library)
        elif type(value) is torch.nn.ModuleList:
            self._add_container(vars(value), library)
        elif hasattr(value, "__dict__") and not isroutine(value):
            own = module_of(type(value)).partition(".")[0]
            if own == library or self._lookup(value):
                self._add_container(vars(value), own)
                self._add_class(type(value), own)

    def _add_container(self, container: Any, library: str) -> None:
        if container and not isinstance(container, tuple):
            self._live.append(container)
            self._copies.append(container.copy())
        elif not isinstance(container, tuple):
            self._empty.append(container)
        for member in container.values() if isinstance(container, dict) else container:
            self._add(member, library)

    def _add_class(self, kind: type, library: str) -> None:
        if id(kind) in self._seen or self._is_patched(kind):
            return
        self._seen.add(id(kind))
        self._live.append(vars(kind))
        self._copies.append(dict(vars(kind)))
        for name, member in vars(kind).items():
            if not name.startswith("__"):
                self._add(member, library)

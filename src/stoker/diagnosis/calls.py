"""Matches sampled stacks with what the adapters say of calls. See Note [Call patterns]."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from stoker.adapters import Adapter, adapter_for
from stoker.diagnosis.libraries import library_of, path_of
from stoker.record.frames import SavedFrame, Stack


class CallMatcher:
    def __init__(self, sources: Mapping[str, str], imported: Sequence[str]) -> None:
        self._sources, self._imported = sources, imported
        self._text = cache(self._text_of)

    def source(self, frame: SavedFrame) -> str:
        return self._sources.get(f"{frame.file}:{frame.line}", "")

    def find(self, calls: str, frames: Iterable[SavedFrame]) -> SavedFrame | None:
        pattern = re.compile(calls)
        return next((frame for frame in frames if pattern.search(self._text(frame))), None)

    def libraries(self, stacks: Iterable[Stack]) -> list[str]:
        """Those on these stacks, outermost first."""
        return list(dict.fromkeys(library_of(frame) for stack in stacks for frame in stack))

    def adapters(self, stacks: Iterable[Stack]) -> list[Adapter]:
        """Of those, and then of the other libraries that were imported."""
        names = dict.fromkeys([*self.libraries(stacks), *self._imported])
        return list(filter(None, map(adapter_for, names)))

    def _text_of(self, frame: SavedFrame) -> str:
        if not (path := path_of(frame)):
            return f"line:{self.source(frame)} {frame.note}".rstrip()
        method = frame.function.rpartition(".")[2]
        function = f"{frame.owner}.{method}" if frame.owner else frame.function
        return f"{path}:{function} {frame.note}".rstrip()

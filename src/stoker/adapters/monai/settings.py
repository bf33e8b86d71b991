"""A known step's settings, read once and then watched, as they rarely change between samples."""

import math
import operator
import weakref
from typing import Any

import numpy as np
import torch
from monai.transforms import TraceableTransform

from stoker.adapters.monai import steps
from stoker.patching.pure_calls import Unsure, fingerprint
from stoker.transforms.watch import Watch

#: A larger array, such as a mask, is quicker to hash for each sample than to watch.
MAX_WATCHED_VALUES = 64


class Settings:
    """It has no strong reference to its step, so that both go when the user drops the step."""

    def __init__(self, members: list[Any]) -> None:
        self.ids, self._step = list(map(id, members)), weakref.ref(members[0])
        self._traced = [weakref.ref(it) for it in members if isinstance(it, TraceableTransform)]
        self._digest: bytes | None = None
        self._fields = [(vars(it), list(vars(it).keys() - steps.NOT_SETTINGS)) for it in members]
        self._classes = list(map(vars, set(map(type, members))))
        self._copies, self._before = list(map(dict, self._classes)), self._values()
        self._watch, self._arrays = None, list[tuple[np.ndarray, bytes]]()
        if not any(map(_is_large, self._before)):
            # By their bytes, as Spacing's hold NaN, which a watch takes for a change.
            self._arrays = [(it, it.tobytes()) for it in self._before if type(it) is np.ndarray]
            others = [it for it in self._before if type(it) is not np.ndarray]
            self._watch = Watch(lambda it: it is others, [others], lambda kind: False)

    def is_current(self) -> bool:
        """The watch sees edits inside an attribute, such as a list."""
        return (
            self._watch is not None
            and all(map(operator.is_, self._before, self._values()))
            and all(array.tobytes() == old for array, old in self._arrays)
            and self._classes == self._copies
            and self._watch.is_current()
        )

    def state(self) -> Any:
        """For `fingerprint`. Whether a transform is traced may differ by thread."""
        self._digest = self._digest or fingerprint(self._step(), steps.settings_of)
        if self._digest is None:
            raise Unsure
        return self._digest, [getattr(each(), "tracing", None) for each in self._traced]

    def _values(self) -> list[Any]:
        values: list[Any] = []
        for own, names in self._fields:
            values += len(own), *map(own.get, names)
        return values


def _is_large(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | torch.Tensor)
    return is_array and math.prod(value.shape) > MAX_WATCHED_VALUES


_read: weakref.WeakKeyDictionary[Any, Settings] = weakref.WeakKeyDictionary()


def of(step: Any) -> Settings | None:
    """None unless the step, and all that it holds, is known."""
    if type(step) not in steps.KNOWN:
        return None
    if (settings := _read.get(step)) is None or not settings.is_current():
        if (members := steps.members_of(step)) is None:
            return None
        settings = _read[step] = Settings(members)
    return settings

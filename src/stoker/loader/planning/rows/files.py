"""Files that `__getitem__` maps anew for each sample. One mapping serves for them all."""

import os
from functools import partial
from typing import Any

import numpy as np

from stoker.columns.guards import Guards
from stoker.columns.operations import is_plain
from stoker.columns.values import PATHS
from stoker.fallback import need


def memmap(
    guards: Guards, filename: Any, dtype: Any = np.uint8, mode: Any = "r+", **more: Any
) -> Any:
    need(is_plain([dtype, *more.values()]), "it maps another part of a file for each sample")
    _guard(guards, filename, mode)
    return np.memmap(filename, dtype, mode, **more)


def load(guards: Guards, file: Any, mmap_mode: Any = None, *rest: Any, **more: Any) -> Any:
    need(mmap_mode is not None, "it reads a file for each sample")
    _guard(guards, file, mmap_mode)
    need(not (rest or more), "it gives further options to np.load")
    need(os.fspath(file).endswith(".npy"), "it opens an archive for each sample")
    return np.load(file, mmap_mode)


def _guard(guards: Guards, path: Any, mode: Any) -> None:
    need(type(mode) is str and mode == "r", 'it maps a file without mode "r"')
    need(type(path) in PATHS, "it maps another file for each sample")
    need(guards.is_live, "workers would see a file that takes the place of this one")
    guards.equal(partial(_identity, path))


def _identity(path: Any) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns

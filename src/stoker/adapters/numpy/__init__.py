"""NumPy."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import PureCall
from stoker.adapters.numpy.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class NumPy(Profiling):
    pure_calls = (PureCall("numpy.loadtxt"), PureCall("numpy.genfromtxt"))

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from numpy.lib.npyio import NpzFile

        from stoker.patching.patches import on_method

        return on_method(NpzFile, "__getitem__", _member) if "load" in survey.names else ()


def _member(read: Callable[..., Any], archive: Any, name: Any) -> Any:
    """An array of a compressed `.npz` file."""
    from stoker.cache.keys import key_of_file
    from stoker.patching.pure_calls import once

    key = None
    if archive.fid and type(name) is str and not archive.allow_pickle:
        key = key_of_file(os.fstat(archive.fid.fileno()))
    return once(key and key + f"npz {name}".encode(), partial(read, archive, name), "numpy")


ADAPTER = NumPy

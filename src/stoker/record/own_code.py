"""Marks stoker's own decoders and kernels in a record, so the diagnosis need not know their paths.

The modules are imported and not named, so one can't be moved without this list following.
"""

from collections.abc import Iterable
from types import ModuleType

from stoker import columns, decoding, transforms
from stoker.loader.planning import rows
from stoker.patching import pure_calls
from stoker.record.schema import OwnRole

#: A package stands for all its modules. `decoding` runs the kernels too, in the same call.
_ROLES: dict[ModuleType, OwnRole] = {
    pure_calls: "cache",
    columns: "kernel",
    decoding: "kernel",
    rows: "kernel",
    transforms: "kernel",
}


def own_roles(files: Iterable[str]) -> dict[str, OwnRole]:
    """The role of each of these files that has one."""
    starts = {
        str(module.__file__).removesuffix("__init__.py"): role for module, role in _ROLES.items()
    }
    return {
        file: role for file in files for start, role in starts.items() if file.startswith(start)
    }

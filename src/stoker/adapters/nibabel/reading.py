"""The voxels of compressed images, cached as the file stores them.

`get_fdata()` and `dataobj` both read through these two functions. nibabel then scales the values
itself, so an int16 scan takes a quarter of the memory of its float64 form.
"""

import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from nibabel import arrayproxy
from nibabel.openers import ImageOpener

from stoker.adapters.nibabel import inflating
from stoker.cache.keys import BY_CONTENT, key_of_file
from stoker.patching.patches import Patch, by_name
from stoker.patching.pure_calls import kept


def patches() -> list[Patch]:
    """Only where an image's proxy calls them. Other callers may read on from the same file."""
    home = arrayproxy.__name__
    found = by_name({f"{home}.array_from_file": _whole, f"{home}.fileslice": _part}, ())
    return [patch for patch in found if patch.owner is arrayproxy]


def _whole(
    read: Callable[..., Any],
    shape: Any,
    dtype: Any,
    file: Any,
    offset: int = 0,
    order: str = "F",
    **options: Any,
) -> Any:
    if (key := _key_of(file)) is None:
        return read(shape, dtype, file, offset, order, **options)
    layout = shape, dtype, offset, order
    compute = partial(inflating.read, partial(read, **options), file, *layout)
    return kept("nibabel.load", layout, compute, None, key)


def _part(read: Callable[..., Any], file: Any, *where: Any, lock: Any = None, **order: Any) -> Any:
    """Slices come back in each epoch and random patches don't, so they are on trial."""
    compute = partial(read, file, *where, lock=lock, **order)
    if _is_one_voxel(*where[:2]) or (key := _key_of(file)) is None:
        return compute()
    # A key on disk outlasts the mount, and FUSE or SMB may then give that inode to another file.
    inputs = key, os.path.abspath(str(file.name)), where, order
    return kept("nibabel.dataobj[...]", inputs, compute, source=BY_CONTENT)


def _is_one_voxel(index: Any, shape: Any) -> bool:
    """`get_fdata` reads the first, to learn the dtype."""
    return type(index) is tuple and list(map(type, index)) == [int] * len(shape)


def _key_of(file: Any) -> bytes | None:
    """None for an uncompressed file, which nibabel maps, and for one that the user opened."""
    if type(file) is not ImageOpener or not file.me_opened or type(file.fobj) is io.BufferedReader:
        return None
    try:
        return key_of_file(os.fstat(file.fileno()))
    except (OSError, ValueError):  # indexed_gzip keeps no descriptor between reads.
        path = str(file.name)
        return key_of_file(os.stat(path)) if os.path.exists(path) else None

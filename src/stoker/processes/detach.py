"""Stops a forked child from sharing a dataset's state with its parent.

A fork copies most things. File offsets, shared memory and writable mappings are the exceptions.
"""

import warnings
from typing import Any

import numpy as np
import torch

from stoker.inspection import handles
from stoker.inspection.datasets import attributes, walk


def detach(*datasets: Any) -> None:
    """In a child: from here on, no read or write reaches the parent's objects or mapped files."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    handles.unshare(datasets, handles.offsets())
    for part in walk(datasets):
        value = part.value
        if isinstance(value, torch.Tensor) and value.device.type == "cpu":
            if value.layout == torch.strided and not value.is_nested and value.is_shared():
                _unshare(value)
        elif isinstance(value, np.ndarray):
            _map_privately(value)


def _unshare(tensor: torch.Tensor) -> None:
    tensor.data = tensor.data.clone()
    if tensor.numel() <= 1:  # An epoch counter, which this child's own workers must see.
        tensor.share_memory_()


def _map_privately(array: Any) -> None:
    """Make a writable memory map copy-on-write where it lies, so that its views follow."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if attributes(array).get("mode") not in ("r+", "w+") or not array.filename:
        return
    import ctypes
    import mmap

    map_fixed, lead = 0x10, array.offset % mmap.ALLOCATIONGRANULARITY
    with open(array.filename, "rb") as file:
        ctypes.CDLL(None).mmap(
            ctypes.c_void_p(array.ctypes.data - lead),
            ctypes.c_size_t(array.nbytes + lead),
            mmap.PROT_READ | mmap.PROT_WRITE,
            mmap.MAP_PRIVATE | map_fixed | getattr(mmap, "MAP_NORESERVE", 0),
            file.fileno(),
            ctypes.c_int64(array.offset - lead),
        )

"""Sets a worker process up for speed: its threads, its heap and its garbage collector."""

import ctypes
import gc
import os
import platform
import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from stoker import adapters
from stoker.compat.openblas import use_one_thread
from stoker.loader import limits

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
#: A user who sets one of these has chosen how many threads BLAS and OpenMP get.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def keep_freed_memory() -> None:
    """glibc gives a sample's large arrays back to the system, and the next pays for fresh pages."""
    is_set = any(
        name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUN")) for name in os.environ
    )
    if sys.platform == "linux" and not is_set and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, limits.HEAP_BLOCK_BYTES)
        mallopt(M_TRIM_THRESHOLD, limits.HEAP_SPARE_BYTES)


def leave_inherited_objects() -> None:
    """A full collection would write to each inherited object, and so copy its page."""
    gc.freeze()


def find_thread_pools() -> ThreadpoolController:
    """Call before a fork too, so that the workers don't each search."""
    return _thread_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    return ThreadpoolController()


def limit_threads() -> None:
    """Workers fill the cores, so each library's own pool would only compete with them."""
    if os.environ.keys().isdisjoint(THREAD_VARIABLES):
        for pool in find_thread_pools().select(user_api="blas").lib_controllers:
            use_one_thread(pool)
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # For those that are loaded later.
    for adapter in adapters.loaded():
        adapter.limit_threads()

"""OpenBLAS's count of threads, which is not in its interface."""

import ctypes
from contextlib import suppress
from typing import Any


def use_one_thread(pool: Any) -> None:
    """For one of threadpoolctl's controllers.

    After a fork, OpenBLAS's own setter first starts all its threads, and each spins for 0.1 s.
    """
    if pool.internal_api == "openblas" and pool.threading_layer == "pthreads":
        with suppress(ValueError):  # This build doesn't export it.
            ctypes.c_int.in_dll(pool.dynlib, "blas_cpu_number").value = 1
    if pool.num_threads != 1:
        pool.set_num_threads(1)

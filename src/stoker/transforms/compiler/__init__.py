"""Turns kernels into machine code, and keeps that on disk.

Note [No Numba after the first run]. Importing Numba and loading its own cache takes a fifth of a
second in each process. So kernels name its types and intrinsics only as `Deferred` values, and the
modules here that import it are imported only when a kernel is not on disk yet.
"""

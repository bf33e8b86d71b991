"""Numba code that works on pixels and files without the GIL."""

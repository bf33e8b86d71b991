"""Kernels that give the bytes of OpenCV's own functions.

They write LLVM's instructions themselves, through `code`. Their speed comes from vectors of bytes
and of 16-bit numbers, in shuffles that depend on the count of channels, which Numba can't express.
"""

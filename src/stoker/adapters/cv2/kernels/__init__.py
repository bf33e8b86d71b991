"""Kernels that give the bytes of OpenCV's own functions.

They are written for LLVM through llvmlite, which Numba uses too. Importing Numba itself takes
longer than these kernels save in a short first epoch.
"""

"""Kernels that give the bytes of OpenCV's own functions.

They are written for LLVM through llvmlite, which Numba uses too. That takes a few milliseconds for
each, where importing Numba takes longer than these kernels save in a short first epoch.
"""

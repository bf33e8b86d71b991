"""Vectors of `LANES` numbers for kernels. `compiler.vectors` has their operations."""

from stoker.transforms.compiler.deferred import names_of
from stoker.transforms.compiler.layout import LANES, TILE

__all__ = ["LANES", "TILE"]
__getattr__ = names_of("vectors")

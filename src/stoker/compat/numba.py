"""The private names of Numba: functions that are called by address, and its cache on disk."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba


def obstacle() -> str:
    """Why no kernel can run, if none can. It is the self-check for `by_address`."""
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT is set"
    try:
        by_address(lambda: None, (), {})
    except Exception:
        return f"Numba {numba.__version__} builds its functions in a way that stoker doesn't know"
    return ""


def by_address(function: Callable[..., Any], parameters: Any, options: dict[str, Any]) -> Any:
    """Unlike `numba.cfunc`, it is not compiled yet, so it can be given a cache first."""
    from numba.core.ccallback import CFunc

    return CFunc(function, (parameters, numba.types.void), {}, dict(options))


def kept_on_disk(compiled: Any, function: Callable[..., Any]) -> Any:
    with suppress(Exception):  # There is no folder to write to, or Numba's cache has changed.
        compiled._cache = _quick_cache()(function)
    return compiled


@cache
def _quick_cache() -> Any:
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class QuickCache(FunctionCache):
        """Numba's own first sets up all of its compiler, which takes half a second.

        To load these kernels, the symbols of its runtime are enough. A kernel that can't be loaded
        is compiled, and one that can't be saved is compiled again in the next run.
        """

        def load_overload(self, signature: Any, context: Any) -> Any:
            with suppress(Exception):
                rtsys.initialize(context)
                return self._load_overload(signature, context)

        def save_overload(self, signature: Any, data: Any) -> None:
            with suppress(Exception):
                try:
                    super().save_overload(signature, data)
                except (EOFError, pickle.UnpicklingError):  # Its index is damaged.
                    self.flush()
                    super().save_overload(signature, data)

    return QuickCache

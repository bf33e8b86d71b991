"""Find out why PyTorch training waits for data, and remove the wait."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoker.api.bench import bench as bench
    from stoker.api.check import check as check
    from stoker.api.formats import compare_formats as compare_formats
    from stoker.api.load import load as load
    from stoker.api.pack import pack as pack
    from stoker.api.profile import profile as profile
    from stoker.api.profile import watch as watch
    from stoker.api.tune import tune as tune
    from stoker.api.verify import verify as verify
    from stoker.errors import StokerError as StokerError
    from stoker.loader.cached import cached as cached
    from stoker.loader.dataloader import DataLoader as DataLoader
    from stoker.loader.pure import pure as pure
    from stoker.loader.swap import enable as enable
    from stoker.storage.dataset import PackedDataset as PackedDataset

__version__ = "0.1.0"

# Each name is imported on first use, because importing torch takes seconds.
_HOMES = {
    "DataLoader": "loader.dataloader",
    "PackedDataset": "storage.dataset",
    "StokerError": "errors",
    "bench": "api.bench",
    "cached": "loader.cached",
    "check": "api.check",
    "compare_formats": "api.formats",
    "enable": "loader.swap",
    "load": "api.load",
    "pack": "api.pack",
    "profile": "api.profile",
    "pure": "loader.pure",
    "tune": "api.tune",
    "verify": "api.verify",
    "watch": "api.profile",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stoker' has no attribute {name!r}")
    state = random.getstate()  # rich draws from it when it is imported.
    try:
        return getattr(import_module(f"stoker.{_HOMES[name]}"), name)
    finally:
        random.setstate(state)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext stoker`."""
    import_module("stoker.integrations.notebook").register(shell)


def __dir__() -> list[str]:
    return __all__

"""A target's loaders and datasets, and how they are found in an object or at a data path."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stoker.splits import ROLES, Role, role_of


@dataclass(frozen=True)
class TargetData:
    """One of a target's loaders, or a dataset that has no loader."""

    #: Where it came from: `train.py:41`, `data:train_set` or `photos/train`.
    name: str
    dataset: Any
    loader: Any = None
    role: Role | None = None
    #: What a script calls it.
    variable: str | None = None
    #: Whether a script was stopped at this loader.
    iterated: bool = False


@dataclass(frozen=True)
class Target:
    text: str
    #: Called on first use, as opening a large folder takes time that a caller may not need.
    find: Callable[[], list[TargetData]]
    #: The data path, if the target is one.
    path: Path | None = None
    script: Path | None = None
    #: The target's function, if it takes `num_workers=`.
    factory: Callable[..., Any] | None = None
    #: From `--columns`. The text is then a data path, but `path` is None: alone it is other data.
    columns: list[str] | None = None

    @cached_property
    def sources(self) -> list[TargetData]:
        """Training data first, then what has no known role, then evaluation data."""
        order = ("train", None, "val", "test")
        return sorted(self.find(), key=lambda s: (order.index(s.role), not s.iterated))

    @property
    def main(self) -> TargetData:
        return self.sources[0]


def sources_in(value: Any, name: str, role: Role | None = None) -> list[TargetData]:
    """The loaders or datasets that `value` is, or holds for each split."""
    from torch.utils.data import DataLoader, Dataset

    if isinstance(value, str | os.PathLike):
        return [replace(source, role=source.role or role) for source in sources_at(Path(value))]
    if isinstance(value, DataLoader):
        return [TargetData(name, value.dataset, value, role)]
    if isinstance(value, Dataset):
        return [TargetData(name, value, None, role)]
    if parts := _parts(value):
        found = [
            sources_in(part, f"{name}{key}", role_of(key) or guess) for key, guess, part in parts
        ]
        return [source for sources in found for source in sources]
    indexed = hasattr(type(value), "__getitem__") and hasattr(type(value), "__len__")
    if indexed and not isinstance(value, str | bytes | Mapping):
        return [TargetData(name, value, None, role)]
    return []


def _parts(value: Any) -> list[tuple[str, Role | None, Any]]:
    """For a holder of splits: each one's spelling, the role that its place implies, and itself."""
    from torch.utils.data import DataLoader, Dataset

    if isinstance(value, Mapping):
        return [
            (f"[{key!r}]", None, part)
            for key, part in value.items()
            if role_of(str(key)) or isinstance(part, DataLoader | Dataset)
        ]
    if hasattr(value, "train_dataloader"):
        return _data_module_parts(value)
    spellings = [
        key for key in ("train", "val", "valid", "validation", "test") if hasattr(value, key)
    ]
    if held := [
        (f".{k}", None, getattr(value, k))
        for k in spellings
        if not isinstance(getattr(value, k), bool)
    ]:
        return held  # type: ignore[return-value]
    if isinstance(value, tuple | list):
        parts = [part for part in value[: len(ROLES) + 2] if isinstance(part, DataLoader | Dataset)]
        return [
            (f"[{n}]", role, part) for n, (role, part) in enumerate(zip(ROLES, parts, strict=False))
        ]
    return []


def _data_module_parts(module: Any) -> list[tuple[str, Role | None, Any]]:
    """The loaders of a Lightning data module, set up as for `Trainer.fit`."""
    if hasattr(module, "setup"):
        module.setup("fit")
    methods = [getattr(module, f"{role}_dataloader", None) for role in ("train", "val")]
    return [
        (f".{method.__name__}()", None, method())
        for method in methods
        if method and not method.__module__.startswith(("lightning.", "pytorch_lightning."))
    ]


def sources_at(path: Path, columns: list[str] | None = None) -> list[TargetData]:
    from stoker.storage.paths import datasets_at

    return [
        TargetData(name, dataset, role=role) for name, dataset, role in datasets_at(path, columns)
    ]

"""Turns a TARGET (a script, `module:name` or a data path) into loaders and datasets."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from stoker import overlay
from stoker.api.set_up import run_set_up
from stoker.errors import StokerError
from stoker.script import Script
from stoker.splits import ROLES, Role, role_of

T = TypeVar("T")
KINDS = "a training script, module:name, or a data path"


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


def on_target(words: Sequence[str], work: Callable[[Target], T]) -> T:
    """Call `work` with the target that `words` name, and return its result.

    A script runs in a child process, and `work` is called there while the script is paused at its
    first iteration. So its files are still open, and none of its later code ever runs.
    """
    columns: list[str] = []
    while words and words[0] == "--columns":
        if not (
            names := [name.strip() for name in ",".join(words[1:2]).split(",") if name.strip()]
        ):
            raise StokerError("--columns names no column. Give it some, such as image,label.")
        columns, words = columns + names, words[2:]
    if not words:
        raise StokerError(f"no TARGET was given. Name {KINDS}.")
    text, *arguments = words
    is_script = text == "-m" or _is_script(Path(text))
    named = re.fullmatch(r"(.+):([^\W\d][\w.]*)", text)
    if columns and (is_script or (named and not os.path.exists(text))):
        raise StokerError(f"--columns is for a data path, and {text} is code. Omit it.")
    if is_script:
        return _on_script(list(words), work)
    if not named and not os.path.exists(text):
        raise StokerError(f"{text} does not exist. A TARGET is {KINDS}.")
    if arguments:
        raise StokerError(
            f"only a script takes arguments, but {text} is followed by {' '.join(arguments)}. "
            "Put stoker's options before the target."
        )
    if named and not os.path.exists(text):
        return run_set_up(text, lambda: work(_named(text, *named.groups())))
    with redirect_stdout(sys.stderr):
        if columns:
            return work(Target(text, lambda: _open_path(Path(text), columns), columns=columns))
        return work(Target(text, lambda: _open_path(Path(text)), path=Path(text)))


def sources_in(value: Any, name: str, role: Role | None = None) -> list[TargetData]:
    """The loaders or datasets that `value` is, or holds for each split."""
    from torch.utils.data import DataLoader, Dataset

    if isinstance(value, str | os.PathLike):
        return [replace(source, role=source.role or role) for source in _open_path(Path(value))]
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


def _is_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".py" or file.read(2) == b"#!"


def _on_script(words: list[str], work: Callable[[Target], T]) -> T:
    def pause() -> T:
        from stoker.api.paused_script import run_until_iteration

        return run_until_iteration(words, work)

    return run_set_up(Script.parse(words).name, pause)


def _named(text: str, module: str, name: str) -> Target:
    value = _import(module, name)
    takes_workers = inspect.isroutine(value) or inspect.isclass(value) or hasattr(value, "func")
    factory = value if takes_workers and _accepts_workers(value) else None

    def find() -> list[TargetData]:
        found = sources_in(_call(value, text) if takes_workers else value, text, role_of(name))
        if not found:
            raise StokerError(f"{text} is not a loader, a dataset or a function that returns one.")
        overlay.end_set_up()
        return found

    return Target(text, find, factory=factory)


def _import(module: str, name: str) -> Any:
    """Import from the current folder, as `python -m` would, or from a named file's own."""
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        imported = import_module(module)
    except (Exception, SystemExit) as error:
        raise StokerError(f"can't import {module}: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, name.split("."), imported)
    except AttributeError:
        raise StokerError(f"{module} has nothing called {name}.") from None


def _accepts_workers(function: Callable[..., Any]) -> bool:
    return "num_workers" in inspect.signature(function).parameters


def _call(function: Callable[..., Any], text: str) -> Any:
    workers = inspect.signature(function).parameters.get("num_workers")
    try:
        return function(
            **({"num_workers": 0} if workers and workers.default is workers.empty else {})
        )
    except Exception as error:
        raise StokerError(f"calling {text} failed: {type(error).__name__}: {error}") from error


def _open_path(path: Path, columns: list[str] | None = None) -> list[TargetData]:
    from stoker.storage.paths import datasets_at

    return [
        TargetData(name, dataset, role=role) for name, dataset, role in datasets_at(path, columns)
    ]

"""A loader's arguments, checked and read once for each epoch."""

import multiprocessing
import operator
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader

from stoker.cache.budget import parse_size
from stoker.cache.client import Cache, make_cache
from stoker.compat import loading
from stoker.errors import StokerError
from stoker.inspection.datasets import attributes, walk
from stoker.loader import limits
from stoker.loader.execution.device import check_device
from stoker.processes.start_methods import method_in


class Auto(int):
    """`loader.num_workers` under "auto". Frameworks read it as a count, and pass it on."""


@dataclass(frozen=True)
class Options:
    """What stoker adds to torch's arguments."""

    threads: int | Literal["auto"] | None = None
    cache: bool | int | float | str = True
    device: torch.device | str | int | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_skipped: float = limits.SKIPPED_SHARE
    cache_dir: str | os.PathLike[str] | None = None
    cache_dir_size: int | float | str | None = None
    #: From `stoker.enable`, in place of the loader's own.
    num_workers: int | Literal["auto"] | None = None

    def __post_init__(self) -> None:
        counted = type(self.threads) is int and 0 <= self.threads <= limits.MAX_THREADS
        if not counted and self.threads not in (None, "auto"):
            raise StokerError(
                f'threads={self.threads!r} is no count of threads: give "auto", '
                f"or a whole number from 0 to {limits.MAX_THREADS}"
            )
        is_count = type(self.num_workers) is int and self.num_workers >= 0
        if not is_count and self.num_workers not in (None, "auto"):
            raise StokerError(
                f'num_workers={self.num_workers!r} is unknown: give a count, or "auto"'
            )
        if self.on_error not in ("raise", "skip"):
            raise StokerError(f'on_error={self.on_error!r} is unknown: give "raise" or "skip"')
        if not isinstance(self.max_skipped, int | float) or not 0 <= self.max_skipped <= 1:
            raise StokerError(
                f"max_skipped={self.max_skipped!r} is no share: give a number from 0 to 1"
            )
        if self.cache is not True:
            parse_size(self.cache or 0)
        self._check_cache_dir()
        self.target()

    def _check_cache_dir(self) -> None:
        folder, size = self.cache_dir, self.cache_dir_size
        if folder is not None:
            path = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
            if not isinstance(path, str) or not path or "\0" in path or os.path.isfile(path):
                raise StokerError(f"cache_dir={folder!r} is no folder: give a folder's path")
            # The program may change directory before it iterates.
            object.__setattr__(self, "cache_dir", os.path.abspath(os.path.expanduser(path)))
        try:
            is_size = size is None or (size is not True and parse_size(size) > 0)
        except StokerError:
            is_size = False
        if not is_size:
            raise StokerError(
                f'cache_dir_size={size!r} is not a size. Give bytes, or text such as "200GB".'
            )

    def check_against(self, dataset: Any) -> None:
        """An ImageFolder would take the cache's folder for a class, and shift its labels."""
        for part in walk([dataset]) if self.cache_dir else ():
            own = attributes(part.value)
            if {"root", "class_to_idx", "extensions"} <= own.keys():
                root = Path(own["root"]).expanduser().resolve()
                if Path(self.cache_dir or "").resolve().is_relative_to(root):
                    raise StokerError(
                        f"cache_dir={self.cache_dir!r} is inside {root}, where the dataset would "
                        "take it for a class: give a folder outside it"
                    )

    def new_cache(self) -> Cache | None:
        return make_cache(self.cache, self.cache_dir, self.cache_dir_size)

    def target(self) -> torch.device | None:
        return None if self.device is None else check_device(self.device)


@dataclass(frozen=True)
class Settings:
    """How the main process runs an epoch."""

    auto: bool
    #: The count that the user gave; under "auto" it only says that there may be workers.
    workers: int
    prefetch: int
    in_order: bool
    persistent: bool
    timeout: float
    context: Any
    pin: bool
    device: torch.device | None
    #: A `worker_init_fn` must run, and only a process can be timed out.
    needs_processes: bool

    @classmethod
    def of(cls, loader: DataLoader[Any], options: Options) -> "Settings":
        asked = loader.num_workers if options.num_workers is None else options.num_workers
        auto = isinstance(asked, Auto | str)
        workers = 1 if auto else operator.index(asked)  # type: ignore[arg-type]
        # The same errors as torch's, at the same moment.
        if loader.timeout and not loader.num_workers:
            raise AssertionError("timeout needs workers: set num_workers, or timeout=0")
        if workers and loader.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be greater than 0 when there are workers")
        # A daemon, such as a Pool's or another loader's worker, may have no children.
        needs_processes = loader.worker_init_fn is not None or loader.timeout
        if auto and multiprocessing.current_process().daemon and not needs_processes:
            auto, workers = False, 0
        target = options.target()
        to_cuda = target is not None and target.type == "cuda"
        return cls(
            auto=auto,
            workers=workers,
            prefetch=loader.prefetch_factor or 2,
            in_order=loader.in_order,
            persistent=loader.persistent_workers and workers > 0,
            timeout=loader.timeout,
            context=loader.multiprocessing_context,
            pin=to_cuda or (loader.pin_memory and loading.can_pin()),
            device=target,
            needs_processes=bool(needs_processes and workers),
        )

    @property
    def to_cuda(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    @property
    def forks(self) -> bool:
        """Whether workers inherit this process's state."""
        return method_in(self.context) == "fork"

    @property
    def lookahead(self) -> int:
        """How many batches of keys are drawn before they are needed."""
        return limits.AUTO_LOOKAHEAD if self.auto else self.prefetch * self.workers

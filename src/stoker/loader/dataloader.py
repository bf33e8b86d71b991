"""`stoker.DataLoader`."""

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator
from types import GenericAlias
from typing import Any, Literal, Self, TypeVar

import torch
from torch.utils.data import Dataset

from stoker import machine
from stoker.compat import loading
from stoker.errors import StokerError
from stoker.loader import accelerate, limits
from stoker.loader.engine import Engine
from stoker.loader.execution.jobs import Skipped
from stoker.loader.execution.settings import Auto, Options
from stoker.loader.iterator import Batches
from stoker.loader.swap import engine_of

T_co = TypeVar("T_co", covariant=True)


class _Skipped:
    """What `on_error="skip"` left out of the latest epoch: each index, path and error."""

    # Not a property, which would forbid a subclass an attribute of that name.
    def __get__(self, loader: Any, kind: type | None = None) -> list[Skipped]:
        return self if loader is None else engine_of(loader).skipped  # type: ignore[return-value]


class DataLoader(loading.LoaderBase[T_co]):
    """torch's DataLoader, faster. All of torch's arguments keep their meaning.

    Args:
        num_workers: A count, or "auto" to follow the machine and the measured work.
        threads: Concurrent fetches in each worker, for slow storage: a count, or "auto". The
            dataset must then be thread-safe.
        cache: False, or the most memory for decoded images, such as "8GB". By default, a share
            of what is free.
        cache_dir: A folder in which decoded data is also kept, for later runs and for sets that
            are larger than memory.
        cache_dir_size: The most for that folder, such as "200GB". By default, half of the room
            on its disk, up to 100 GB.
        device: Where to deliver batches.
        on_error: "skip" leaves out the samples that raise, and lists them in `skipped`.
        max_skipped: The share of an epoch that may be skipped before the loader stops.
    """

    threads: int | Literal["auto"] | None
    cache: bool | int | float | str
    cache_dir: str | os.PathLike[str] | None
    cache_dir_size: int | float | str | None
    device: torch.device | str | int | None
    on_error: Literal["raise", "skip"]
    max_skipped: float
    skipped = _Skipped()

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        threads: int | Literal["auto"] | None = None,
        cache: bool | int | float | str = True,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_size: int | float | str | None = None,
        device: torch.device | str | int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float = limits.SKIPPED_SHARE,
    ) -> None:
        if isinstance(num_workers, str) and num_workers != "auto":
            raise StokerError(f'num_workers={num_workers!r} is unknown: give a count, or "auto"')
        # Public, because Lightning rebuilds a loader from its public attributes.
        options = Options(threads, cache, device, on_error, max_skipped, cache_dir, cache_dir_size)
        for name, value in vars(options).items():
            if name != "num_workers" and not hasattr(
                type(self), name
            ):  # A subclass's own meaning of a name comes first.
                vars(self).setdefault(name, value)
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            Auto(machine.own_cores()) if num_workers == "auto" else num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        # Kept apart, as a subclass may use such names as `device` and `cache` for its own ends.
        self._stoker_options = options
        accelerate.keep_engines()

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def __copy__(self) -> Self:
        """The copy keeps its own place."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _iterator=None)
        vars(other).pop(Engine.KEPT_AS, None)
        return other

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate reads this just before it rebuilds a loader, however late it was imported."""
        accelerate.keep_engines()
        return False

    def _new_iterator(self) -> Iterator[Any]:
        return Batches(engine_of(self), self)

    def explain(self) -> str:
        """Print and return how batches are made, and why any piece stayed slow."""
        lines = engine_of(self).explain(self)
        text = "\n".join(textwrap.fill(f"- {line}", 80, subsequent_indent="  ") for line in lines)
        print(text)
        return _Printed(text)

    def state_dict(self) -> dict[str, Any]:
        """How far the latest epoch has got. It loads under `torch.load(weights_only=True)`."""
        return engine_of(self).state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next `iter()` give the batches that were left, or the next epoch."""
        engine_of(self).load(self, state_dict)


class _Printed(str):
    def _ipython_display_(self) -> None:
        """A notebook would show it a second time."""

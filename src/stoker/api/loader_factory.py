"""Builds loaders with given settings, from the user's loader, dataset or factory function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.api.target import Target, TargetData, sources_in
from stoker.errors import StokerError
from stoker.inspection.generators import preserved
from stoker.inspection.loaders import arguments_of, rebuild
from stoker.loader.dataloader import DataLoader as StokersLoader
from stoker.processes.isolate import isolated
from stoker.processes.start_methods import can_fork
from stoker.report.schema import Arguments
from stoker.splits import with_usual_recipe
from stoker.tuning.starting import WorkerStart, start_of
from stoker.tuning.trial import STUCK_SECONDS, Trial, TrialLimits, run_trial

DEFAULT_BATCH_SIZE = 32
#: The start-up timeout for workers that must each import torch and the script.
IMPORT_SECONDS = 120.0


@dataclass(frozen=True)
class LoaderFactory:
    name: str
    loader: DataLoader[Any] | None = None
    factory: Callable[..., Any] | None = None
    keywords: Arguments = field(default_factory=dict)
    _starts: dict[Any, WorkerStart] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any, keywords: Arguments) -> "LoaderFactory":
        if isinstance(given, Target):
            if given.factory:
                return cls(given.text, factory=given.factory, keywords=keywords)
            return cls(given.main.name, _loader_of(given.main), None, keywords)
        if (
            inspect.isroutine(given)
            or inspect.isclass(given)
            or (callable(given) and not sources_in(given, ""))
        ):
            return cls(getattr(given, "__name__", "the factory"), factory=given, keywords=keywords)
        loader = _loader_in(given)
        return cls(type(loader.dataset).__name__, loader, None, keywords)

    def built(self) -> DataLoader[Any]:
        """The loader as the user has it."""
        if self.loader is not None:
            return rebuild(self.loader, **self.keywords) if self.keywords else self.loader
        with preserved():
            return self.make({"num_workers": 0})

    def start(self, settings: Arguments) -> WorkerStart:
        """How workers would start under these settings."""
        if not settings["num_workers"]:
            return WorkerStart()
        context = settings.get("multiprocessing_context")
        if context not in self._starts:
            self._starts[context] = self._find_start(settings | {"num_workers": 1})
        return self._starts[context]

    def _find_start(self, settings: Arguments) -> WorkerStart:
        def find() -> WorkerStart:
            loader = self.make(settings)
            return start_of(loader) if isinstance(loader, DataLoader) else WorkerStart()

        with suppress(Exception):  # The trial will report it.
            if can_fork():
                return isolated(find, STUCK_SECONDS)
            with preserved():  # A spawned child has a copy, which says nothing of the original.
                return find()
        return WorkerStart()

    def trial(self, settings: Arguments, effort: TrialLimits) -> Trial:
        if not (start := self.start(settings)).is_possible:
            return Trial(settings, error=start.obstacle)
        if start.imports:
            effort = replace(effort, timeout=max(effort.timeout, IMPORT_SECONDS))

        def make() -> Any:
            if settings["num_workers"] == "auto" and self.loader is not None:
                loader = self.make(settings | {"num_workers": 1})
                loader = rebuild(loader, StokersLoader, num_workers="auto")
            else:
                loader = self.make(settings)
            return rebuild(loader, **start.remedy) if start.remedy else loader

        return run_trial(make, settings, effort)

    def make(self, settings: Arguments) -> Any:
        """Build the loader. Call it in a trial's process.

        CUDA doesn't survive the fork, so nothing is pinned there.
        """
        loader: Any
        if self.factory is not None:
            made = self.factory(**self.keywords | settings)
            loader = made if isinstance(made, DataLoader) else getattr(made, "train", made)
            if not isinstance(loader, DataLoader):
                return loader if hasattr(loader, "__iter__") else _loader_in(loader)
            settings = {}
        else:
            loader, settings = self.loader, self.keywords | settings
        if torch.accelerator.is_available():
            on_device = {"device": None} if arguments_of(loader).get("device") else {}
            settings = settings | {"pin_memory": False} | on_device
        return rebuild(loader, **settings) if settings else loader


def _loader_in(value: Any) -> DataLoader[Any]:
    sources = sources_in(value, "")
    if not sources:
        raise StokerError(
            f"a {type(value).__name__} is not a loader, a dataset or a function that returns one"
        )
    return _loader_of(next((source for source in sources if source.role == "train"), sources[0]))


def _loader_of(source: TargetData) -> DataLoader[Any]:
    if source.loader is not None:
        return source.loader
    shuffle = not isinstance(source.dataset, IterableDataset)
    return DataLoader(with_usual_recipe(source.dataset), DEFAULT_BATCH_SIZE, shuffle)

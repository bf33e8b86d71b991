"""All that a loader keeps from one epoch to the next."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from stoker import machine
from stoker.adapters import Consumer
from stoker.compat import loading
from stoker.loader import limits
from stoker.loader.execution import buffers, observers
from stoker.loader.execution.explanation import RunReport
from stoker.loader.execution.index_queue import is_random
from stoker.loader.execution.jobs import FetchSpec, Skipped
from stoker.loader.execution.local import LocalExecutor
from stoker.loader.execution.settings import Options, Settings
from stoker.loader.state import consumers
from stoker.loader.state.loading import Loaded
from stoker.loader.state.position import Position
from stoker.loader.state.progress import Progress
from stoker.loader.workers.autoscaler import Autoscaler
from stoker.resources import Resources


class Engine:
    KEPT_AS = "_stoker_engine"

    def __init__(self, options: Options) -> None:
        self.options = options
        self.cache = options.new_cache()
        self.progress: Progress | None = None
        #: A loaded state. It stays until a batch is delivered, as frameworks call `iter()` twice.
        self.resuming: Position | None = None
        self._loaded: Loaded | None = None
        self.skipped: list[Skipped] = []
        self.report = RunReport()

    @classmethod
    def of(cls, loader: DataLoader[Any], options: Options) -> "Engine":
        """The engine that is kept on this loader."""
        engine = vars(loader).get(cls.KEPT_AS)
        if engine is None:
            engine = vars(loader)[cls.KEPT_AS] = cls(options)
        elif engine.options != options:  # `stoker.enable` has been called since.
            engine.options, engine.cache = options, options.new_cache()
        return engine

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.options,), {"resuming": self.resuming}

    @cached_property
    def scaler(self) -> Autoscaler:
        return Autoscaler(bool(self.options.threads))

    def executor(self, loader: DataLoader[Any]) -> LocalExecutor:
        """Read the loader's arguments as they are now, and plan for them."""
        settings = Settings.of(loader, self.options)
        self.options.check_against(loader.dataset)
        stream = isinstance(loader.dataset, IterableDataset)
        spec = FetchSpec(
            dataset=loader.dataset,
            collate_fn=loader.collate_fn,
            batched=loading.is_batched(loader),
            stream=stream,
            batch_size=loader.batch_size,
            drop_last=loader.drop_last,
            for_workers=settings.workers > 0,
            shuffled=not stream and is_random(loading.index_sampler(loader)),
            worker_init_fn=loader.worker_init_fn,
            threads=self.options.threads or 0,
            skip=self.options.on_error == "skip",
            cache=self.cache,
            observer=observers.current.get(),
            finish_on_device=settings.to_cuda,
        )
        threads = max(min(machine.own_cores(), limits.KNOWN_CODE_CORES), spec.reading_threads)
        ahead = max(2, min(threads, limits.KNOWN_CODE_CORES) // limits.THREADS_A_READ)
        resources = Resources(
            allocate=buffers.pinned
            if settings.pin and (settings.auto or not settings.workers)
            else buffers.allocate,
            threads=threads,
            cache=self.cache,
            finish_on_device=settings.to_cuda,
            ahead=ahead if settings.workers else 0,
            tally=self.report.tally,
        )
        return LocalExecutor(spec, settings, resources, self.report)

    def explain(self, loader: DataLoader[Any]) -> list[str]:
        """The plan of the latest epoch, or else of the first, and then what has really run."""
        if reason := loading.needs_torchs_iterator(loader):
            return [f"It runs on torch's own iterator: {reason}."]
        if self.progress is None:
            executor = self.executor(loader)
            self.report.start_epoch(executor.spec, executor.settings, executor.known.plan)
        return self.report.lines()

    def load(self, loader: DataLoader[Any], state: dict[str, Any]) -> None:
        asked = loader.num_workers if self.options.num_workers is None else self.options.num_workers
        self._loaded = Loaded(Position.loaded(state), loader, has_workers=bool(asked))
        self.resuming = self._loaded.position

    def begin(self, loader: DataLoader[Any]) -> Consumer:
        """Find who takes the next epoch, and bring a loaded state up to date for it."""
        consumer = consumers.calling()
        with suppress(AttributeError):  # A framework's private names have changed.
            is_new = self.progress is None and self.resuming is None
            if is_new and (state := consumer.unloaded_state(loader)) and state.get("between"):
                self.load(loader, state)
        if self._loaded:
            self.resuming, self._loaded = self._loaded.at_first_iter(loader, consumer), None
        return consumer

    def state(self) -> dict[str, Any]:
        if self.resuming is None and self.progress:
            return self.progress.saved()
        return (self.resuming or Position(between=True)).saved()

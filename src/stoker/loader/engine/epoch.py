"""Sets one epoch up: its order, its seed, and who makes its batches."""

from collections.abc import Sized
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from stoker.loader.device import OnDevice
from stoker.loader.engine import resuming
from stoker.loader.engine.crew import Crew
from stoker.loader.engine.feed import Feed
from stoker.loader.engine.known_code import KnownCode
from stoker.loader.engine.local import Kitchen, OnDemand, OneStream
from stoker.loader.engine.order import Order
from stoker.loader.engine.position import Position
from stoker.loader.engine.readers import Readers
from stoker.loader.engine.scheduled import Paced, Scheduled
from stoker.loader.engine.seeding import draw_base_seed, rank
from stoker.loader.engine.skips import Skips
from stoker.loader.engine.snapshot import Sources
from stoker.loader.engine.work import Source
from stoker.randomness import mixed
from stoker.torch_private import loading

if TYPE_CHECKING:
    from stoker.loader.engine.core import Engine


class Epoch:
    def __init__(self, engine: "Engine", loader: DataLoader[Any], before: "Epoch | None") -> None:
        """`before` is the last epoch, if its workers persist."""
        self._engine, self._generator = engine, loader.generator
        self.kitchen: Kitchen = engine.kitchen(loader)
        self.recipe, self.settings = self.kitchen.recipe, self.kitchen.settings
        self.sampler = loading.index_sampler(loader)
        length = None if self.recipe.stream else _length(self.sampler, self._generator)
        self.position = Position(rank=rank(), length=length, batch_size=self.recipe.batch_size)
        if before:
            self.position.base_seed = before.position.base_seed
            self.position.round = before.position.round + 1
        samples = length * self.recipe.batch_size if length and self.recipe.batch_size else None
        self.skips = Skips(engine.options.max_skipped, samples)
        engine.skipped = self.skips.listed

    def open(self, crew: Crew | None) -> tuple[Source, Crew | None]:
        source, crew = self._stream(crew) if self.recipe.stream else self._map(crew)
        if (device := self._engine.options.target()) is not None:
            source = OnDevice(source, device, look_ahead=self.settings.workers > 0)
        return source, crew

    def _map(self, crew: Crew | None) -> tuple[Source, Crew | None]:
        kitchen, settings = self.kitchen, self.settings
        order = Order(
            self.sampler, self._generator, settings, kitchen.reads_here, self.recipe.batched
        )
        self.position, feed = resuming.open_order(order, self.position, self._engine.resuming)
        self._engine.bookmark = resuming.Bookmark(self.position, settings, order.sources, feed)
        position = self.position
        assert position.base_seed is not None and position.at_iter is not None
        seed = mixed(position.base_seed, rank(), position.round, position.at_iter["epoch"] or 0)
        if settings.workers:
            crew = crew or self._new_crew()
        ordinary = partial(self._with_user_code, feed, crew, seed)
        if kitchen.reads_here:
            return KnownCode(feed, kitchen, seed, order.as_arrays, ordinary), crew
        return ordinary(), crew

    def _with_user_code(self, feed: Feed, crew: Crew | None, seed: int) -> Source:
        if crew is None or not self.settings.workers:
            return OnDemand(feed, self.kitchen)
        if not self.settings.auto:
            return Scheduled(feed, crew, seed)
        kitchen = None if self.kitchen.needs_processes else self.kitchen
        return Paced(feed, crew, seed, self._engine.pace, kitchen)

    def _stream(self, crew: Crew | None) -> tuple[Source, Crew | None]:
        readers = max(1, self.settings.workers)
        self.position = position = resuming.open_stream(
            self.position, readers, self._engine.resuming
        )
        self._engine.bookmark = resuming.Bookmark(position, self.settings)
        source = None if self.settings.workers else OneStream(self.kitchen, *position.readers[0])
        if position.base_seed is None:
            position.base_seed = draw_base_seed(self._generator)
        if source:
            return source, crew
        crew = crew or self._new_crew()
        return Readers(crew, position.readers, position.turn), crew

    def _new_crew(self) -> Crew:
        """It starts no process until it is given a job."""
        recipe, settings = self.recipe, self.settings
        most = self._engine.pace.most if settings.auto and not recipe.stream else settings.workers
        assert self.position.base_seed is not None
        return Crew(recipe, settings, self.position.base_seed, most, self._engine.arenas)


def _length(sampler: Any, generator: Any) -> int | None:
    """torch doesn't ask, so a `__len__` may raise anything, or count by drawing an epoch."""
    with Sources(sampler, generator).undisturbed(), suppress(Exception):
        if isinstance(sampler, Sized):
            return len(sampler)
    return None

"""What happens between `load_state_dict()` and the first `iter()`.

A state from between two epochs is put in place at once. What the program then does to start its
epoch, such as `set_epoch` or seeding a generator, counts as it would in an unbroken run.
"""

from typing import Any
from weakref import WeakSet

import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.adapters import Consumer
from stoker.compat import loading
from stoker.inspection.generators import (
    GLOBALS,
    comparable,
    reachable_generators,
    restore,
    same_state,
    state_of,
)
from stoker.loader.execution.stream import described, is_stateful, loads
from stoker.loader.state.position import Position
from stoker.loader.state.resuming import for_this_rank
from stoker.loader.state.snapshot import OrderState

_waiting: "WeakSet[Loaded]" = WeakSet()


class Loaded:
    """A state that no iterator has used yet."""

    def __init__(self, position: Position, loader: DataLoader[Any], has_workers: bool) -> None:
        self._is_stream = isinstance(loader.dataset, IterableDataset)
        self._has_workers = has_workers
        self.position = saved = for_this_rank(position, self._order(loader), loader.worker_init_fn)
        self._torch_state = torch.get_rng_state()
        #: Whether the program has put the global generators where the state has them.
        self._is_restored = False
        if saved.between:
            self._put_in_place(loader)
            self._described = {name: described(part) for name, part in self._parts(loader).items()}
            _waiting.add(self)

    def _order(self, loader: DataLoader[Any]) -> OrderState:
        return OrderState(
            () if self._is_stream else loading.index_sampler(loader), loader.generator
        )

    def _held(self, loader: DataLoader[Any]) -> dict[str, Any]:
        return reachable_generators(
            None if self._has_workers else (loader.dataset, loader.collate_fn)
        )

    def _parts(self, loader: DataLoader[Any]) -> dict[str, Any]:
        """The stream or the samplers, where they have a state of their own."""
        if not self._is_stream:
            return self._order(loader).stateful()
        state = self.position.readers[0][1] if self.position.readers else None
        is_here = not self._has_workers and is_stateful(loader.dataset)
        return {"dataset": loader.dataset} if is_here and "dataset" in (state or ()) else {}

    def _put_in_place(self, loader: DataLoader[Any]) -> None:
        saved, order = self.position, self._order(loader)
        for name, generator in self._held(loader).items():
            if name in saved.generators:
                restore(generator, saved.generators[name])
        if saved.at_iter:
            epochs = [e for e in (order.epoch(), saved.at_iter["epoch"]) if e is not None]
            order.put_back(saved.at_iter | {"epoch": max(epochs, default=None)})
        if "dataset" in self._parts(loader):
            loads(loader.dataset, saved.readers[0][1]["dataset"])

    def at_first_iter(self, loader: DataLoader[Any], consumer: Consumer) -> Position:
        saved = self.position
        consumer.resume_at(saved.consumer_epoch)
        if not consumer.restores_generators:
            for name in GLOBALS.keys() & saved.generators.keys():
                restore(GLOBALS[name], saved.generators[name])
        if saved.between:
            _waiting.discard(self)
            self._take_changes(loader)
            self._follow_global_generators()
        return saved

    def _take_changes(self, loader: DataLoader[Any]) -> None:
        saved, order = self.position, self._order(loader)
        saved.generators |= {name: state_of(each) for name, each in self._held(loader).items()}
        for name, part in self._parts(loader).items():
            if described(part) != self._described.get(name):
                own = saved.at_iter["samplers"] if saved.at_iter else saved.readers[0][1]
                own[name] = part.state_dict()
        if saved.at_iter:
            saved.at_iter["own"] = order.generators()["own"]

    def _follow_global_generators(self) -> None:
        """Draw from the program's own, if it has restored or seeded them."""
        saved, generator = self.position, torch.default_generator
        if "torch" not in saved.generators:
            return
        if same_state(generator, saved.generators["torch"]):
            for other in _waiting:  # By their turn, this loader will have drawn.
                theirs = comparable(other.position.generators.get("torch"))
                other._is_restored |= theirs == comparable(saved.generators["torch"])
        just_seeded = torch.Generator().manual_seed(torch.initial_seed()).get_state()
        is_seeded = same_state(generator, just_seeded) and not self._torch_state.equal(just_seeded)
        if is_seeded or self._is_restored:
            now = {name: state_of(each) for name, each in GLOBALS.items()}
            saved.generators |= now
            if saved.at_iter:
                saved.at_iter["shared"] = {name: now[name] for name in saved.at_iter["shared"]}

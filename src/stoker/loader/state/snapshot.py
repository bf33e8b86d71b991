"""All that decides a sampler's order, so that the order can be drawn again."""

import copy
from contextlib import suppress
from typing import Any

import torch

from stoker.inspection.datasets import attributes
from stoker.inspection.generators import GENERATOR_TYPES, GLOBALS, restore, state_of
from stoker.loader.execution.index_queue import chain_of, is_settled
from stoker.loader.execution.stream import is_stateful

Snapshot = dict[str, Any]


class OrderState:
    """The generators that a loader's sampler may draw from, and the samplers' own states."""

    def __init__(self, sampler: Any, generator: torch.Generator | None) -> None:
        self._chain = chain_of(sampler)
        self._shared = {"torch": GLOBALS["torch"]} if is_settled(sampler) else GLOBALS
        self._own = {"generator": generator} | {
            f"{depth}.{name}": value
            for depth, link in enumerate(self._chain)
            for name, value in attributes(link).items()
            if isinstance(value, GENERATOR_TYPES)
        }
        self._own = {n: g for n, g in self._own.items() if g not in (None, torch.default_generator)}

    def epoch(self) -> int | None:
        """What `set_epoch` was last given."""
        epochs = (attributes(link).get("epoch") for link in reversed(self._chain))
        return next((epoch for epoch in epochs if type(epoch) is int), None)

    @property
    def sharded(self) -> bool:
        """Whether each rank has another order."""
        names = {"num_replicas", "num_processes", "world_size"}
        return any(names & attributes(link).keys() for link in self._chain)

    def seeded_as_in(self, snapshot: Snapshot) -> dict[str, Any]:
        """The states of the sampler's own generators whose seeds are known to be these ones'."""
        return {
            name: state
            for name, state in snapshot["own"].items()
            if isinstance(own := self._own.get(name), torch.Generator)
            and torch.Generator().set_state(torch.as_tensor(state)).initial_seed()
            == own.initial_seed()
        }

    def stateful(self) -> dict[str, Any]:
        return {str(depth): link for depth, link in enumerate(self._chain) if is_stateful(link)}

    @property
    def has_own(self) -> bool:
        return bool(self._own)

    def owns(self, generator: Any) -> bool:
        return any(generator is own for own in self._own.values())

    def generators(self) -> Snapshot:
        return {"shared": _states(self._shared), "own": _states(self._own)}

    def take(self) -> Snapshot:
        samplers = {}
        for name, link in self.stateful().items():
            with suppress(Exception):  # Nobody may ever ask for it.
                samplers[name] = copy.deepcopy(link.state_dict())
        return self.generators() | {"samplers": samplers, "epoch": self.epoch()}

    def put_back(self, snapshot: Snapshot) -> None:
        """Restore all but the global generators, which are the caller's."""
        _restore(self._own, snapshot["own"])
        for depth, link in enumerate(self._chain):
            if str(depth) in snapshot.get("samplers", ()) and is_stateful(link):
                link.load_state_dict(copy.deepcopy(snapshot["samplers"][str(depth)]))
            if snapshot.get("epoch") is not None and type(attributes(link).get("epoch")) is int:
                link.epoch = snapshot["epoch"]


def _states(generators: dict[str, Any]) -> dict[str, Any]:
    states = {}
    for name, generator in generators.items():
        with suppress(NotImplementedError):  # SystemRandom has none.
            states[name] = state_of(generator)
    return states


def _restore(generators: dict[str, Any], states: dict[str, Any]) -> None:
    for name in generators.keys() & states.keys():
        restore(generators[name], states[name])

"""How far the user has got in an epoch: the content of `state_dict()`."""

import pickle
import warnings
from dataclasses import dataclass, field, fields
from typing import Any

from stoker.errors import StokerError
from stoker.loader.execution.plain import from_plain, to_plain
from stoker.loader.execution.seeding import States
from stoker.loader.state.snapshot import Snapshot

FORMAT = 2
#: The fields that format 1 lacks. Their defaults say that nothing is known.
ADDED_IN_2 = {"workers", "generators", "seed", "next_epoch", "consumer_epoch"}


@dataclass
class Position:
    #: None until one is drawn. Persistent workers keep theirs, and count epochs in `round`.
    base_seed: int | None = None
    round: int = 0
    rank: int = 0
    #: Batches in an epoch, where known, and samples in a batch.
    length: int | None = None
    batch_size: int | None = None
    #: The user has had all batches before number `done`, and, out of order, those in `also`.
    done: int = 0
    also: set[int] = field(default_factory=set)
    #: Whether this lies between two epochs.
    between: bool = False
    #: What decided the order, before `iter(sampler)` and before its first `next()`.
    at_iter: Snapshot | None = None
    at_first: Snapshot | None = None
    #: A batch's number and a checksum of its keys, to tell if the order was drawn again rightly.
    witness: tuple[int, int] | None = None
    #: For each reader of a stream, its count of batches and its state; and whose turn is next.
    readers: list[tuple[int, Any]] = field(default_factory=list)
    turn: int = 0
    #: For each worker, the states of the generators that it has drawn from.
    workers: list[States] = field(default_factory=list)
    #: The main process's generators at the checkpoint, and the seed of torch's.
    generators: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    #: What to give the sampler's `set_epoch`, where a framework would do so too late.
    next_epoch: int | None = None
    #: A framework's own count of epochs.
    consumer_epoch: int | None = None

    @property
    def delivered(self) -> int:
        return self.done + len(self.also)

    def mark(self, number: int) -> None:
        self.also.add(number)
        while self.done in self.also:
            self.also.remove(self.done)
            self.done += 1

    def saved(self) -> dict[str, Any]:
        """Never raises, as frameworks call it for every checkpoint."""
        state: dict[str, Any] = {"format": FORMAT}
        workers = [{name: pickle.loads(raw) for name, raw in own.items()} for own in self.workers]
        for name, value in (vars(self) | {"workers": workers}).items():
            try:
                state[name] = to_plain(value)
            except TypeError as error:
                warnings.warn(
                    f"The state of the sampler or stream is left out of state_dict(), as {error}. "
                    "A resumed run will start the epoch again. Use numbers, strings, tensors, "
                    "arrays, lists and dicts.",
                    stacklevel=4,
                )
                return Position(between=True).saved()
        return state

    @classmethod
    def loaded(cls, state: Any) -> "Position":
        names = {own.name for own in fields(cls)}
        version = state.get("format") if isinstance(state, dict) else None
        names -= ADDED_IN_2 if version == 1 else set()
        if version not in (1, FORMAT) or names - state.keys():
            found = f"the keys {list(state)[:6]}" if isinstance(state, dict) else repr(type(state))
            raise StokerError(
                f"a state with {found} is not a stoker.DataLoader's, so nothing was resumed: "
                "pass what its state_dict() returned"
            )
        position = cls(**{name: from_plain(state[name]) for name in names})
        position.workers = [
            {n: pickle.dumps(s) for n, s in own.items()} for own in position.workers
        ]
        return position

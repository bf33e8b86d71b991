"""Consecutive deterministic steps of a pipeline, as one pure call."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

from stoker.adapters.monai import files, grids, steps
from stoker.adapters.monai.samples import Record, Sample
from stoker.cache.keys import BY_CONTENT
from stoker.fallback import Fallback
from stoker.patching import pure_calls
from stoker.patching.patches import fetch, suspended


class Run:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        #: The steps, with those of a nested Compose in its place.
        self._flat: list[Any] = []
        self._members: list[Any] = []

    def take(self, step: Any, members: Sequence[Any]) -> bool:
        """False if it would load a file whose name earlier steps could have changed."""
        flat = [*self._flat, *steps.flattened(step)]
        loads = [type(each) in files.LOADERS for each in flat]
        if not flat or loads != sorted(loads, reverse=True):
            return False
        self._flat = flat
        self._members += members
        self.steps.append(step)
        return True

    def call(self, data: Any, options: Any, compute: Callable[[], Any], is_first: bool) -> Any:
        """What `compute` makes of `data`. After unknown steps, an input may never come back."""
        if steps.TRIVIAL.issuperset(map(type, self._flat)):
            return compute()
        compute = partial(self._computed, compute)
        first, last = (type(self._flat[end]).__name__ for end in (0, -1))
        name = f"monai.transforms.{first}" + (f" to {last}" if len(self._flat) > 1 else "")
        try:
            keys = files.keys_of(paths := files.paths_of(self._flat, data))
        except Fallback as reason:
            fetch.resources.tally.fell_back(f"{name} is not cached, as {reason}")
            keys = None
        if keys is None:
            return compute()
        call = _Call(data, self._members, compute, files.has_pictures(paths))
        return pure_calls.kept(
            name,
            (self.steps, options, keys, steps.global_settings(), call),
            call.compute,
            _described,
            keys[0] if keys and is_first else BY_CONTENT,
            pack=call.pack,
            unpack=call.unpack,
        )

    def _computed(self, compute: Callable[[], Any]) -> Any:
        with grids.shared(self._flat):
            return compute()


class _Call:
    """Its input is looked at only if the call is looked up."""

    def __init__(
        self, data: Any, members: list[Any], run: Callable[[], Any], has_pictures: bool
    ) -> None:
        self._data, self._members, self._run, self._has_pictures = data, members, run, has_pictures

    @cached_property
    def sample(self) -> Sample:
        return Sample(self._data, list(map(id, self._members)))

    def compute(self) -> Any:
        """If the call has been looked up, Pillow's stand-ins would store a picture again."""
        with suspended() if self._has_pictures and "sample" in vars(self) else nullcontext():
            return self._run()

    def pack(self, result: Any) -> Record:
        return self.sample.record(result)

    def unpack(self, record: Record) -> Any:
        return self.sample.replay(record)


def _described(value: Any) -> Any:
    try:
        return value.sample.key if type(value) is _Call else steps.settings_of(value)
    except Fallback as reason:
        raise pure_calls.Unsure from reason

"""Consecutive deterministic steps of a pipeline, as one pure call."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from stoker.adapters.monai import files, grids, steps
from stoker.adapters.monai.samples import Record, Sample
from stoker.adapters.monai.settings import Settings
from stoker.cache.keys import BY_CONTENT
from stoker.computed_once import computed_once
from stoker.fallback import Fallback
from stoker.patching import pure_calls
from stoker.patching.patches import fetch, suspended


class Run:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        #: The steps, with those of a nested Compose in its place.
        self._flat: list[Any] = []
        self._settings: list[Settings] = []

    def take(self, step: Any, settings: Settings) -> bool:
        """False if it would load a file whose name earlier steps could have changed."""
        flat = [*self._flat, *steps.flattened(step)]
        loads = [type(each) in files.LOADERS for each in flat]
        if not flat or loads != sorted(loads, reverse=True):
            return False
        self._flat = flat
        self._settings.append(settings)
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
        call = _Call(data, self._settings, compute, files.has_pictures(paths))
        pure_calls.kept(
            name,
            (options, keys, steps.global_settings(), call),
            call.compute,
            _described,
            keys[0] if keys and is_first else BY_CONTENT,
            pack=call.pack,
            unpack=call.unpack,
        )
        return call.result

    def _computed(self, compute: Callable[[], Any]) -> Any:
        with grids.shared(self._flat):
            return compute()


class _Call:
    """Its input is looked at only if the call is looked up.

    It keeps the result itself, as `Sample.record` already finds the views that `kept` looks for.
    """

    result: Any

    def __init__(
        self, data: Any, settings: list[Settings], run: Callable[[], Any], has_pictures: bool
    ) -> None:
        self._data, self._settings, self._run = data, settings, run
        self._has_pictures = has_pictures

    @computed_once
    def sample(self) -> Sample:
        return Sample(self._data, [each for own in self._settings for each in own.ids])

    def state(self) -> Any:
        return self.sample.key, [own.state() for own in self._settings]

    def compute(self) -> None:
        """If the call has been looked up, Pillow's stand-ins would store a picture again."""
        with suspended() if self._has_pictures and "sample" in vars(self) else nullcontext():
            self.result = self._run()

    def pack(self, _: None) -> Record:
        return self.sample.record(self.result)

    def unpack(self, record: Record) -> None:
        self.result = self.sample.replay(record)


def _described(value: Any) -> Any:
    try:
        return value.state() if type(value) is _Call else NotImplemented
    except Fallback as reason:
        raise pure_calls.Unsure from reason
